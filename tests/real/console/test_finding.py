"""Finding out what happened: references, filters and search."""

import re

from playwright.async_api import expect

from tests.support.browsing import PICTURES, shares_browser

pytestmark = shares_browser


async def search(page, words):
    await page.get_by_role("searchbox").fill(words)
    await page.get_by_role("searchbox").press("Enter")
    await page.wait_for_url(lambda url: "q=" in url or "#T" in url)


async def exchange(chat, text, **fields):
    await chat.text(text, **fields)
    return (await chat.next_message()).text


async def test_the_reference_that_a_person_was_given_opens_its_turn_with_the_cause(page, dingtalk):
    chat = dingtalk.dm()
    await exchange(chat, "fine")
    reference = re.search(r"T\d+", await exchange(chat, "<<crash>>"))[0]
    await exchange(chat, "fine again")

    await search(page, reference)

    await expect(page.locator(":target")).to_contain_text("<<crash")
    await expect(page.locator(f"#{reference}-ending pre")).to_contain_text("3")
    await expect(page.locator(f"#{reference}-ending")).to_be_in_viewport()


async def test_filters_lead_to_the_turns_that_failed_and_that_wait(page, dingtalk):
    failing = dingtalk.dm("failing")
    await exchange(dingtalk.dm("fine"), "all is well")
    await exchange(failing, "broken <<error no>>")
    await exchange(failing, "recovered")

    await page.get_by_role("link", name="Failed", exact=True).click()
    await expect(page.locator(".row .badge")).to_have_text(["Failed"])
    await page.locator(".row").click()
    await expect(page.locator(":target")).to_contain_text("broken")

    await page.get_by_role("link", name="Back to conversations").click()
    await page.get_by_role("link", name="Waiting for approval", exact=True).click()
    await expect(page.get_by_text("Nothing matches.")).to_be_visible()
    await exchange(failing, "<<ask make>>")
    await expect(page.locator(".row .badge")).to_have_text(["Waiting for approval"])
    await failing.text("/approve")
    await expect(page.get_by_text("Nothing matches.")).to_be_visible()


async def test_the_count_of_undeliverable_replies_leads_to_their_turn(page, bridge, dingtalk):
    group = dingtalk.group()
    await group.text("report <<hold>><<say too late>>")
    await bridge.agent.wait("held")
    dingtalk.disband(group)
    bridge.agent.release()

    await page.get_by_role("link", name="Status").click()
    await page.get_by_role("link", name="Undeliverable").click()
    await expect(page.locator("a.row .badge")).to_have_text(["Not delivered"])
    await page.locator("a.row").click()

    await expect(page.locator(".ending .badge")).to_have_text(["Not delivered"])


async def test_search_finds_quotes_and_sent_files_shows_the_match_and_skips_address_lines(page, bridge, dingtalk):
    chat = dingtalk.dm()
    await exchange(chat, "opening", quote={"msgType": "text", "content": {"text": "the <b>pelican</b> build is red"}})
    (bridge.workspace / "forecast-q3.csv").write_text("1,2")
    await exchange(chat, r"""<<mcp send_file {"path": "forecast-q\u0033.csv"}>><<say sent>>""")
    await dingtalk.dm("pictured").rich_text("look", PICTURES[0])
    await bridge.wait_log("turn.ended", 3)

    await search(page, "pelican")
    await expect(page.locator(".match")).to_have_text("the <b>pelican</b> build is red")
    await expect(page.locator("mark")).to_have_text("pelican")
    await search(page, "q3.csv")
    await expect(page.locator(".match")).to_have_text("forecast-q3.csv")
    await search(page, "dingbridge")
    await expect(page.get_by_text("Nothing matches.")).to_be_visible()


async def test_a_word_of_the_groups_name_opens_the_turn_that_has_it(page, dingtalk):
    group = dingtalk.group(title="Payments team")
    for text in ("opening", "why do payments fail?", "closing"):
        await exchange(group, text)

    await search(page, "payments")
    await page.locator(".row").click()

    await expect(page.locator(":target")).to_contain_text("why do payments fail?")


async def test_an_old_hit_leads_on_to_the_turns_after_it(page, console):
    conversation = await console.open()
    for number in range(43):
        await console.ask(conversation, f"<<say answer {number}>>" + " wombat" * (number == 1))

    await search(page, "wombat")
    await page.locator(".row").click()
    await expect(page.locator(".answer").last).to_have_text("answer 1")

    await page.get_by_role("link", name="Later messages").click()
    await expect(page.locator(".answer")).to_have_text([f"answer {number}" for number in range(2, 22)])
    await expect(page.locator(".answer").first).to_be_in_viewport()
    for first in (22, 23):
        await page.get_by_role("link", name="Later messages").click()
        await expect(page.locator(".answer").first).to_have_text(f"answer {first}")
    await expect(page.locator(".answer").last).to_have_text("answer 42")
    await expect(page.get_by_role("textbox")).to_be_visible()
