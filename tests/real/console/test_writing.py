"""The composer: attaching, sending, and being refused."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.support.browsing import (
    PHONE,
    PICTURES,
    button,
    centre_of,
    hand_over,
    send,
    shares_browser,
)
from tests.support.console import assert_prompt_holds

pytestmark = shares_browser


async def test_picked_pasted_and_dropped_pictures_are_sent_in_order(page, box, bridge):
    async with page.expect_file_chooser() as chooser:
        await button(page, "Attach pictures or files").click()
    await (await chooser.value).set_files({"name": "a.jpg", "mimeType": "image/jpeg", "buffer": PICTURES[0]})
    await hand_over(page, "paste", *PICTURES[1:3])
    await hand_over(page, "drop", *PICTURES[3:])
    await expect(page.locator(".chip[data-state=ready] img:visible")).to_have_count(5)
    await button(page, "Remove").nth(1).click()

    await send(box, "what are these?")

    assert_prompt_holds(await bridge.agent.wait("prompt"), [PICTURES[0], *PICTURES[2:]])
    await expect(page.locator(".bubble img")).to_have_count(4)
    await expect(page.locator(".chip")).to_have_count(0)
    await expect(page).to_have_title("what are these? · dingbridge")


async def test_a_bitmap_on_the_real_clipboard_is_pasted(page, box, bridge):
    await page.evaluate(
        """async () => {
            const canvas = new OffscreenCanvas(300, 200);
            canvas.getContext("2d").fillRect(0, 0, 100, 100);
            await navigator.clipboard.write([new ClipboardItem({"image/png": await canvas.convertToBlob()})]);
        }"""
    )
    await box.press("ControlOrMeta+V")
    await expect(page.locator(".chip[data-state=ready]")).to_contain_text("screenshot.png")
    await button(page, "Send").click()
    assert [image["mime_type"] for image in (await bridge.agent.wait("prompt"))["images"]] == ["image/png"]


async def test_a_slow_or_failed_upload_blocks_sending_until_it_is_retried(page, box, bridge):
    held = asyncio.Queue()
    await page.route("**/uploads?*", held.put, times=1)
    await box.fill("look")
    await hand_over(page, "paste", PICTURES[0])
    upload = await held.get()
    await hand_over(page, "paste", PICTURES[1])
    await expect(page.locator(".chip progress:visible")).to_have_count(1)
    await expect(button(page, "Send")).to_be_disabled()

    await upload.abort()
    await expect(page.locator(".chip").first).to_contain_text("Cannot reach dingbridge")
    await box.press("Enter")
    await expect(button(page, "Send")).to_be_disabled()

    await button(page, "Retry").click()
    await button(page, "Send").click()
    assert_prompt_holds(await bridge.agent.wait("prompt"), PICTURES[:2])


async def test_a_refused_upload_says_why_and_can_be_removed(page, box):
    await box.fill("look")
    await hand_over(page, "drop", b"<html>")
    await expect(page.locator(".chip")).to_contain_text("not a picture")
    await expect(button(page, "Retry")).to_be_hidden()
    await button(page, "Remove").click()
    await expect(button(page, "Send")).to_be_enabled()


async def test_edit_and_resend_keeps_the_pictures_and_shows_no_address(page, box, bridge):
    await hand_over(page, "paste", *PICTURES[:2])
    await send(box, "first 'try' \"here\"")
    await expect(page.locator(".badge.answered")).to_be_visible()
    await page.locator(".ending").get_by_role("button", name="Copy").click()
    await expect(page.locator("#toast")).to_have_text("Copied")
    assert ".dingbridge" not in await page.evaluate("navigator.clipboard.readText()")

    await button(page, "Edit and resend").click()
    await expect(box).to_have_value("first 'try' \"here\"")
    await expect(page.locator(".chip img:visible")).to_have_count(2)
    await send(box, "second try")

    prompt = await bridge.agent.wait("prompt", 2)
    assert_prompt_holds(prompt, PICTURES[:2])
    assert "first" not in prompt["text"]
    await expect(page.locator(".bubble img")).to_have_count(4)
    await expect(page.locator(".badge.answered")).to_have_count(2)
    assert ".dingbridge" not in await page.content()


async def test_enter_sends_nothing_while_an_input_method_is_composing(page, box, bridge):
    devtools = await page.context.new_cdp_session(page)
    await devtools.send("Input.imeSetComposition", {"text": "nihao", "selectionStart": 5, "selectionEnd": 5})
    await devtools.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 13})
    await devtools.send("Input.insertText", {"text": "你好"})
    await box.press("Shift+Enter")
    await box.press_sequentially("x")
    await box.press("Enter")
    assert (await bridge.agent.wait("prompt"))["text"] == "你好\nx"


async def test_side_conversation_new_and_delete(page, box, bridge):
    await hand_over(page, "paste", PICTURES[0])
    await box.fill("aside")
    await button(page, "Send in a side conversation").click()
    await expect(page.get_by_role("heading")).to_have_text("aside")
    assert_prompt_holds(await bridge.agent.wait("prompt"), PICTURES[:1])
    await page.wait_for_load_state()
    side = page.url

    await send(box, "/new")
    await expect(page).not_to_have_url(side)
    await page.goto(side)
    await expect(page.get_by_text("This conversation has ended.")).to_be_visible()

    page.once("dialog", lambda dialog: dialog.accept())
    await button(page, "Delete conversation").click()
    await expect(page.locator(".row strong")).to_have_text(["Untitled conversation"] * 2)


@pytest.mark.parametrize("config", [{"channels": {"desk": {"daily_limit": 1}}}])
async def test_a_declined_message_stays_in_the_composer_with_the_reason(page, box):
    await send(box, "first")
    await hand_over(page, "paste", PICTURES[0])
    await box.fill("second")

    for attempts in (1, 2):
        await button(page, "Send").click()
        await expect(page.locator(".bubble .missing")).to_have_count(attempts, timeout=10_000)
        await expect(page.locator("#composer")).to_contain_text("today's message limit")
        await expect(box).to_have_value("second")
        await expect(page.locator(".chip[data-state=ready]")).to_have_count(1)


async def test_a_dropped_folder_is_called_a_folder(page, box, tmp_path):
    (tmp_path / "holiday").mkdir()
    (tmp_path / "holiday/beach.png").write_bytes(PICTURES[0])
    devtools = await page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(tmp_path / "holiday")], "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        await devtools.send("Input.dispatchDragEvent", {"type": step, "x": 300, "y": 300, "data": data})

    await expect(page.locator(".chip")).to_contain_text("This is a folder")
    await expect(button(page, "Retry")).to_be_hidden()


@pytest.mark.parametrize("config", [{"limits": {"download_bytes": 1_500_000, "picture_pixels": 200_000}}])
async def test_refusals_name_their_limit_and_offer_no_retry(page, box):
    await hand_over(page, "drop", bytes(1_500_001), PICTURES[2])
    await expect(page.locator(".chip .reason")).to_contain_text(["limit of 1.5 MB", "limit of 200,000 pixels"])
    await expect(button(page, "Retry")).to_have_count(0)
    for _ in range(2):
        await button(page, "Remove").first.click()

    await box.fill("long " * 40_001)
    await button(page, "Send").click()

    await expect(page.locator("#declined")).to_contain_text("longer than 200,000 characters")
    assert len(await box.input_value()) == 200_005


@pytest.mark.parametrize("has_touch", [True])
async def test_a_finger_gets_large_buttons(page, box):
    await page.set_viewport_size(PHONE)
    await send(box, "<<hold>>")
    await hand_over(page, "paste", PICTURES[0])
    for name in ("Stop", "Remove", "Send", "Edit and resend"):
        await centre_of(button(page, name))
        place = await button(page, name).bounding_box()
        assert min(place["width"], place["height"]) >= 44, name
