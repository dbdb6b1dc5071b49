"""A draft with its uploads survives whatever happens to its page."""

import asyncio
import shutil

import pytest
from playwright.async_api import expect

from tests.support.browsing import (
    PICTURES,
    button,
    hand_over,
    second_tab,
    send,
    shares_browser,
    until_uploaded,
)
from tests.support.console import assert_prompt_holds

pytestmark = shares_browser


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


async def write_draft(page, box, text="half written", pictures=PICTURES[:2]):
    await hand_over(page, "paste", *pictures)
    await box.fill(text)
    await until_uploaded(page, len(pictures))


async def assert_draft_arrives(page, box, bridge, as_prompt):
    await expect(box).to_have_value("half written")
    await expect(page.locator(".chip img:visible")).to_have_count(2)
    await button(page, "Send").click()
    prompt = await bridge.agent.wait("prompt", as_prompt)
    assert "half written" in prompt["text"]
    assert_prompt_holds(prompt, PICTURES[:2])


async def test_a_draft_survives_a_reload_and_back_and_is_gone_once_sent(page, box, bridge):
    await write_draft(page, box)
    await page.reload()
    await page.get_by_role("link", name="Back to conversations").click()
    await expect(page.get_by_role("searchbox")).to_be_visible()
    await page.evaluate("history.back()")

    await assert_draft_arrives(page, box, bridge, 1)

    await expect(box).to_have_value("")
    await page.reload()
    await expect(box).to_be_focused()
    await expect(box).to_have_value("")
    await expect(page.locator(".chip")).to_have_count(0)


async def test_a_draft_survives_an_aside_that_is_sent_while_editing(page, box, bridge):
    await send(box, "earlier")
    await write_draft(page, box)
    await button(page, "Edit and resend").click()
    await box.fill("aside")
    await button(page, "Send in a side conversation").click()
    await expect(page.get_by_role("heading")).to_have_text("aside")
    await expect(box).to_have_value("")
    await bridge.agent.wait("prompt", 2)

    await page.go_back()

    await assert_draft_arrives(page, box, bridge, 3)


async def test_an_edit_and_the_draft_beneath_it_survive_a_second_edit_and_a_reload(page, box, bridge):
    for text in ("first", "second"):
        await send(box, text)
    await expect(page.locator(".badge.answered")).to_have_count(2)
    await write_draft(page, box)
    await button(page, "Edit and resend").first.click()
    await write_draft(page, box, "first, reworded", PICTURES[2:3])

    await button(page, "Edit and resend").last.click()
    await expect(box).to_have_value("second")
    await page.reload()
    await expect(box).to_have_value("second")

    await box.press("Escape")
    await expect(box).to_have_value("first, reworded")
    await until_uploaded(page, 1)
    await box.press("Escape")
    await assert_draft_arrives(page, box, bridge, 3)


@pytest.mark.parametrize("follows_the_link", [False, True])
async def test_a_draft_survives_new_in_another_tab(page, box, bridge, follows_the_link):
    await write_draft(page, box)
    tab, old = await second_tab(page), page.url
    await tab.get_by_role("textbox").fill("/new")
    await button(tab, "Send").click()
    await expect(tab).not_to_have_url(old)
    link = page.get_by_role("link", name="Open the one that follows")
    await expect(link).to_be_visible()

    if follows_the_link:
        await link.click()
        await expect(page).to_have_url(tab.url)

    await assert_draft_arrives(page, box, bridge, 1)
    await expect(page).to_have_url(tab.url)
    await expect(tab.locator(".bubble img")).to_have_count(2)


async def test_an_upload_that_was_cut_off_or_has_expired_is_named_after_a_reload(page, box, bridge):
    await write_draft(page, box, pictures=PICTURES[:1])
    shutil.rmtree(bridge.state_dir / "uploads")
    await page.route("**/uploads?*", asyncio.Queue().put)
    await hand_over(page, "paste", PICTURES[1])
    await box.click()
    warnings = []
    page.once("dialog", lambda dialog: warnings.append(dialog.type) or dialog.accept())

    await page.reload()

    assert warnings == ["beforeunload"]
    await expect(page.locator(".chip .reason")).to_contain_text(["has expired", "left during this upload"])
    await expect(box).to_have_value("half written")
    await expect(button(page, "Send")).to_be_disabled()
