"""The console in headless Chromium, against the real process."""

import asyncio
import base64
import re

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from playwright.async_api import expect

from tests.support.bridge import merged
from tests.support.console import CONSOLE_CONFIG, Console, assert_prompt_holds, login_path
from tests.support.pictures import picture

expect.set_options(timeout=30_000)
# A preview keeps its picture's shape, which tells them apart.
PICTURES = [picture("JPEG" if n % 2 else "PNG", 960, 120 * n, seed=n) for n in range(1, 6)]
HAND_OVER = """([type, files]) => {
    const data = new DataTransfer();
    for (const [name, encoded] of files) {
        data.items.add(new File([Uint8Array.from(atob(encoded), (c) => c.charCodeAt(0))], name, {type: "image/png"}));
    }
    const options = {bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data};
    document.querySelector("textarea").dispatchEvent(new (type == "paste" ? ClipboardEvent : DragEvent)(type, options));
}"""


@pytest.fixture
async def bridge(start_bridge, request):
    return await start_bridge(merged(CONSOLE_CONFIG, getattr(request, "param", {})))


@pytest.fixture
def has_touch():
    return False


@pytest.fixture
async def page(browser, bridge, has_touch):
    """Logged in. An error in a script, or anything that the security policy has to block, fails the test."""
    context = await browser.new_context(permissions=["clipboard-read", "clipboard-write"], has_touch=has_touch)
    page, faults = await context.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    await page.goto(bridge.http_url + await login_path(bridge))
    yield page
    assert not faults


@pytest.fixture
async def box(page, has_touch):
    """The text box of a new conversation."""
    await page.get_by_role("button", name="New conversation").click()
    await page.wait_for_url("**/conversations/*")
    if not has_touch:
        await expect(page.get_by_role("textbox")).to_be_focused()
    return page.get_by_role("textbox")


@pytest.fixture
async def other_site():
    """Another origin, on loopback. `asked` holds the paths that were requested of it."""

    async def serve(request):
        server.asked.append(request.path)
        return web.Response(text="<!doctype html><body>", content_type="text/html")

    app = web.Application()
    app.router.add_get("/{path:.*}", serve)
    async with TestServer(app, host="127.0.0.1") as server:
        server.asked = []
        yield server


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def hand_over(page, how, *pictures):
    files = [(f"picture{n}.png", base64.b64encode(data).decode()) for n, data in enumerate(pictures)]
    await page.evaluate(HAND_OVER, [how, files])


async def send(box, text):
    await box.fill(text)
    await expect(button(box.page, "Send")).to_be_enabled()
    await box.press("ControlOrMeta+Enter")
    await expect(box).to_have_value("")


async def assert_five_previews(page):
    previews = page.locator(".bubble img")
    await expect(previews).to_have_count(5)
    sizes = "all => Promise.all(all.map(async (img) => (await img.decode(), [img.naturalWidth, img.naturalHeight])))"
    assert await previews.evaluate_all(sizes) == [[480, 60 * n] for n in range(1, 6)]
    shown = await page.locator(".bubble > *").evaluate_all("all => all.map((each) => each.innerText)")
    assert shown == ["before", "1", "2", "after", "3", "4", "5"]


async def test_five_pictures_from_dingtalk_show_in_order_live_and_after_a_restart(page, bridge, dingtalk):
    chat, slowest = dingtalk.dm(), dingtalk.host(PICTURES[0], first_byte=0.5)
    await chat.rich_text("before", slowest, PICTURES[1], "after", *PICTURES[2:])
    await page.get_by_role("link", name="before").click()
    await assert_five_previews(page)
    await expect(page.locator(".answer")).to_contain_text("Got 5 images")
    assert ".dingbridge" not in await page.content()

    path = page.url.removeprefix(bridge.http_url)
    await bridge.restart()
    await page.goto(bridge.http_url + path)

    await assert_five_previews(page)
    async with page.expect_popup() as opened:
        await page.get_by_alt_text("Image 3").click()
    await expect((await opened.value).locator("img")).to_have_js_property("naturalWidth", 960)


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


@pytest.mark.parametrize("ending", ["Escape", "Enter"])
async def test_a_draft_comes_back_after_an_earlier_message_was_edited(page, box, bridge, ending):
    await send(box, "earlier")
    await hand_over(page, "paste", PICTURES[0])
    await box.fill("half written")
    await button(page, "Edit and resend").click()
    await expect(box).to_have_value("earlier")
    await expect(page.locator(".chip")).to_have_count(0)

    await box.press(ending)

    await expect(box).to_have_value("half written")
    await button(page, "Send").click()
    assert_prompt_holds(await bridge.agent.wait("prompt", 3 if ending == "Enter" else 2), PICTURES[:1])


async def test_a_page_that_comes_back_to_an_expired_login_says_so(page):
    await page.context.clear_cookies()
    await page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    await expect(page.locator("#toast")).to_contain_text("Log in first")


async def test_streaming_queueing_stopping_and_approving(page, box, bridge):
    await send(box, "<<stream So |**far**>><<hold>>")
    await expect(page.locator(".answer strong")).to_have_text("far")
    await send(box, "<<say later>>")
    await send(box, "<<ask rm -r build>>")
    await expect(button(page, "Move to front")).to_have_count(2)
    await button(page, "Move to front").last.click()
    await expect(page.locator(".bubble").last).to_have_text("<<say later>>")

    await button(page, "Stop").click()
    await expect(page.locator(".ask")).to_contain_text("rm -r build")
    await button(page, "Approve").click()

    await expect(page.locator(".ending .badge")).to_have_text(["Cancelled", "Answered", "Answered"])
    assert (await bridge.agent.wait("permission"))["outcome"] == "once"
    await expect(page.locator(".steps .badge.approved")).to_be_hidden()
    await page.get_by_text("Approvals: 1").click()
    await expect(page.locator(".steps .badge.approved")).to_be_visible()


async def test_a_question_with_several_answers(page, box):
    await send(box, "<<question *Which?|red|green|blue>>")
    await page.get_by_label("red").check()
    await page.get_by_label("blue").check()
    await button(page, "Answer").click()
    await expect(page.locator(".answer")).to_contain_text("red, blue")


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


async def test_what_people_and_agents_wrote_stays_text_and_loads_nothing(page, box, other_site):
    remote = other_site.make_url("/pixel.png")
    hostile = f'<img src="{remote}" onerror="document.title=1" /> ![chart]({remote})'
    await send(box, hostile)
    await expect(page.locator(".answer a")).to_have_text("chart")
    await page.reload()
    await expect(page.locator(".bubble")).to_have_text(hostile)
    await expect(page.locator("main img")).to_have_count(0)
    assert other_site.asked == []


async def test_a_login_link_works_once_and_logging_out_ends_the_session(browser, page, bridge):
    link, second = bridge.http_url + await login_path(bridge), await browser.new_page()
    await page.goto(link)
    assert await page.evaluate("document.cookie") == ""
    assert (await second.goto(link)).status == 403
    assert (await second.goto(bridge.http_url)).status == 401

    await button(page, "Log out").click()
    await expect(page.get_by_text("Log in first")).to_be_visible()


async def test_a_share_link_shows_one_conversation_live_and_read_only(browser, page, box):
    await hand_over(page, "paste", PICTURES[0])
    await send(box, "<<say one>>")
    await button(page, "Copy a read-only link").click()
    await expect(page.locator("#toast")).to_contain_text("read-only link")
    guest = await browser.new_page(viewport={"width": 360, "height": 700})
    await guest.goto(await page.evaluate("navigator.clipboard.readText()"))

    await send(box, f"<<say two {'wide' * 100}>>")

    await expect(guest.locator(".answer")).to_have_text(["one", re.compile("two")])
    await expect(guest.locator(".bubble img")).to_have_js_property("naturalWidth", 480)
    assert set(await guest.get_by_role("button").all_inner_texts()) == {"Copy"}
    assert await guest.evaluate("document.documentElement.scrollWidth") == 360
    assert (await guest.goto(page.url)).status == 401


async def test_another_site_cannot_use_the_session(page, bridge, other_site):
    """A neighbouring port is the hard case: the browser sends it our cookie."""
    await page.goto(str(other_site.make_url("/")))
    submit = """(action) => {
        document.body.append(Object.assign(document.createElement("form"), {action, method: "post"}));
        document.forms[0].submit();
    }"""
    async with page.expect_response("**/api/conversations") as response:
        await page.evaluate(submit, f"{bridge.http_url}/api/conversations")
    assert (await response.value).status == 403
    assert (await Console(bridge).get("/api/conversations")).json["conversations"] == []


async def centre_of(control):
    """Waits until the control takes presses."""
    await control.click(trial=True)
    place = await control.bounding_box()
    return place["x"] + place["width"] / 2, place["y"] + place["height"] / 2


async def as_soon_as(page, condition):
    """Checks a JavaScript expression on every frame, since Playwright's own waits can be half a second late."""
    wait = f"async () => {{ while (!({condition})) await new Promise(requestAnimationFrame); }}"
    await asyncio.wait_for(page.evaluate(wait), 10)


async def press_twice(page, control, change, press=None):
    """Presses a control, and the same spot again as soon as the JavaScript expression `change` holds."""
    spot, press = await centre_of(control), press or page.mouse.click
    await press(*spot)
    await as_soon_as(page, change)
    await press(*spot)


async def fill_the_window(box):
    """On a long page the end of the transcript stays in place, so each control appears where the last one was."""
    await send(box, "<<big 60 20>>")
    await expect(box.page.locator(".badge.answered")).to_be_visible()


@pytest.mark.parametrize("has_touch", [False, True], ids=["mouse", "finger"])
async def test_a_second_press_on_approve_does_not_approve_the_next_request(page, box, bridge, has_touch):
    await fill_the_window(box)
    await send(box, "<<ask ls>><<ask rm -rf important>>")
    has_changed = "document.querySelector('.ask')?.innerText.includes('important')"

    await press_twice(page, button(page, "Approve"), has_changed, page.touchscreen.tap if has_touch else None)

    await button(page, "Deny").click(timeout=5000)
    assert [(await bridge.agent.wait("permission", n))["outcome"] for n in (1, 2)] == ["once", "reject"]


async def test_a_press_that_began_too_early_counts_for_nothing_however_long_it_lasts(page, box, bridge):
    await fill_the_window(box)
    await send(box, "<<ask ls>><<ask rm -rf important>>")
    await page.mouse.click(*await centre_of(button(page, "Approve")))
    await as_soon_as(page, "document.querySelector('.ask')?.innerText.includes('important')")

    await page.mouse.down()
    await expect(button(page, "Approve")).to_be_enabled()
    await page.mouse.up()

    await button(page, "Deny").click(timeout=5000)
    assert (await bridge.agent.wait("permission", 2))["outcome"] == "reject"


async def test_a_second_click_on_cancel_leaves_the_message_that_moved_there(page, box):
    await fill_the_window(box)
    await send(box, "<<hold>>")
    for _ in range(3):
        await send(box, "<<say waiting>>")
    await expect(button(page, "Cancel")).to_have_count(3)

    await press_twice(page, button(page, "Cancel").last, "document.querySelector('.badge.cancelled')")

    await button(page, "Stop").click()
    await expect(page.locator(".badge.answered")).to_have_count(3, timeout=10_000)


async def test_a_second_click_on_remove_leaves_the_next_attachment(page, box):
    await hand_over(page, "paste", *PICTURES[:3])
    await expect(page.locator(".chip[data-state=ready]")).to_have_count(3)
    await page.mouse.dblclick(*await centre_of(button(page, "Remove").first))
    assert await page.locator(".chip .name").all_inner_texts() == ["picture1.png", "picture2.png"]


async def test_a_row_that_has_just_taken_anothers_place_is_not_opened(page, bridge):
    console = Console(bridge)
    await console.ask(await console.open(), "first")
    spot = await centre_of(page.get_by_role("link", name="first"))
    await console.open()
    await as_soon_as(page, "document.querySelectorAll('.row').length == 2")

    await page.mouse.click(*spot)

    await page.get_by_role("link", name="first").click(timeout=5000)
    await expect(page.get_by_role("heading")).to_have_text("first")


async def test_a_second_enter_does_not_send_what_the_first_put_in_the_box(page, box, bridge):
    await send(box, "earlier")
    await expect(page.locator(".badge.answered")).to_be_visible()
    await box.fill("half written")
    await centre_of(button(page, "Edit and resend"))

    await button(page, "Edit and resend").press("Enter")
    await page.keyboard.press("Enter")
    await box.press_sequentially("!")
    await page.keyboard.press("Enter")
    await as_soon_as(page, "document.querySelector('textarea').value == 'half written'")
    await page.keyboard.press("Enter")
    await send(box, "last")

    await bridge.agent.wait("prompt", 3)
    assert [prompt["text"] for prompt in bridge.agent.prompts] == ["earlier", "earlier!", "last"]


async def test_stop_can_be_pressed_while_the_answer_pushes_it_down_the_page(page, box):
    await send(box, "<<hold>>")
    await centre_of(button(page, "Stop"))
    push = """() => {
        document.querySelector(".ending").before(Object.assign(document.createElement("p"), {textContent: "more"}));
    }"""
    await page.evaluate(push)
    assert await button(page, "Stop").is_enabled()


async def test_a_long_choice_is_shown_in_full_on_a_phone(page, box):
    label = "Always allow " + "python3_" * 20
    await page.set_viewport_size({"width": 360, "height": 700})
    await send(box, f"<<question Which?|{label}|no>>")
    fits = "e => e.scrollWidth <= e.clientWidth && e.scrollHeight <= e.clientHeight && e.offsetWidth < innerWidth"
    assert await button(page, label).evaluate(fits)


@pytest.mark.parametrize("bridge", [{"channels": {"desk": {"daily_limit": 1}}}], indirect=True)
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
