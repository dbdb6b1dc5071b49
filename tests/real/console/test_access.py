"""Logging in and out, share links, and other sites."""

import re

import pytest
from playwright.async_api import expect

from tests.support.browsing import (
    PICTURES,
    button,
    conversation_of,
    hand_over,
    second_tab,
    send,
    shares_browser,
)
from tests.support.console import Console, login_link

pytestmark = shares_browser


async def test_a_login_link_works_once_and_logging_out_ends_the_session(browser, page, bridge):
    link, second = login_link(bridge), await browser.new_page()
    await page.goto(link)
    assert await page.evaluate("document.cookie") == ""
    assert (await second.goto(link)).status == 403
    assert (await second.goto(bridge.http_url)).status == 401

    await button(page, "Log out").click()
    await expect(page.get_by_text("Log in first")).to_be_visible()


async def test_a_page_that_comes_back_to_an_expired_login_says_so(page):
    await page.context.clear_cookies()
    await page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    await expect(page.locator("main")).to_contain_text("Log in first")


async def test_a_share_link_shows_one_conversation_live_and_read_only(browser, page, box):
    await hand_over(page, "paste", PICTURES[0])
    await send(box, "<<say one>>")
    await button(page, "Copy a read-only link").click()
    await expect(page.locator("#toast")).to_contain_text("opens only on this machine")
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


async def test_what_people_and_agents_wrote_stays_text_and_loads_nothing(page, box, other_site):
    remote = other_site.make_url("/pixel.png")
    hostile = f'<img src="{remote}" onerror="document.title=1" /> ![chart]({remote})'
    await send(box, hostile)
    await expect(page.locator(".answer a")).to_have_text("chart")
    await page.reload()
    await expect(page.locator(".bubble")).to_have_text(hostile)
    await expect(page.locator("main img")).to_have_count(0)
    assert other_site.asked == []


@pytest.mark.parametrize("config", [{"http": {"public_url": "https://bridge.example.com"}}])
async def test_the_link_button_copies_the_public_address(page, box):
    await button(page, "Copy a read-only link").click()
    await expect(page.locator("#toast")).to_contain_text("lasts 24 hours")
    assert (await page.evaluate("navigator.clipboard.readText()")).startswith("https://bridge.example.com/shared/")


async def test_logging_out_empties_every_other_tab(page, bridge, console):
    conversation = await console.open()
    await console.ask(conversation, "private words")
    paths = [f"/conversations/{conversation}", "/?q=private", "/status", "/usage"]
    for path in paths:
        await page.goto(login_link(bridge))
        tab = await second_tab(page, bridge.http_url + path)
        await expect(tab.locator("#blocks")).to_be_visible()
        await page.bring_to_front()
        await button(page, "Log out").click()
        await tab.bring_to_front()
        await expect(tab.locator("body")).to_have_text(re.compile(r"^dingbridgeLog in first[^<]*$"), timeout=8000)
        assert await tab.title() == "dingbridge"
        await tab.close()


async def test_deleting_empties_other_tabs_and_those_of_guests(browser, page, box, bridge, console):
    await send(box, "private words")
    tab, guest = await second_tab(page), await browser.new_page()
    await guest.goto(
        bridge.http_url + (await console.post(f"/api/conversations/{conversation_of(page)}/share")).json["url"]
    )
    await expect(guest.locator(".bubble")).to_have_text("private words")

    page.once("dialog", lambda dialog: dialog.accept())
    await button(page, "Delete conversation").click()

    for other in (tab, guest):
        await expect(other.locator("main")).to_contain_text("may have been deleted")
        assert "private words" not in await other.content()


async def test_a_guest_sees_no_path_of_the_server(browser, page, box, bridge, console):
    address = f"[Image 1] {bridge.workspace}/.dingbridge/c1/a.png"
    in_bold = f"1. **{address.replace('] ', ']** `')}`"
    answer = f"Files:\n- {address}\n{in_bold}\n\nSee {bridge.state_dir}/src/app.py and /api/users"
    await send(box, f"<<tool cat /srv/secret/notes.txt>><<say {answer}>>")
    await send(box, f"<<ask rm {bridge.state_dir}/media/old>>")
    guest = await browser.new_page()
    await guest.goto(
        bridge.http_url + (await console.post(f"/api/conversations/{conversation_of(page)}/share")).json["url"]
    )

    await expect(guest.locator(".ask")).to_contain_text("rm …/old")
    await expect(guest.locator(".answer")).to_have_text("Files: See …/app.py and /api/users")
    await expect(guest.locator(".steps").first).to_contain_text("cat …/notes.txt")
    assert str(bridge.folder) not in await guest.content()
    await expect(page.locator(".steps").first).to_contain_text("/srv/secret/notes.txt")
