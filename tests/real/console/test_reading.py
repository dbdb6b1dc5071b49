"""Transcripts, as they are replayed and as they grow."""

import hashlib
import re

import pytest
from playwright.async_api import expect

from tests.support.browsing import PICTURES, button, conversation_of, hand_over, send, shares_browser
from tests.support.hooks import call_hook, hook_to
from tests.support.pictures import picture

pytestmark = shares_browser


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
    async with page.context.expect_page() as opened:
        await page.get_by_alt_text("Image 3", exact=True).click()
    await expect((await opened.value).locator("img")).to_have_js_property("naturalWidth", 960)


async def ask_many(console, conversation, numbers):
    for number in numbers:
        await console.ask(conversation, f"<<say answer {number}>>")


def answers(numbers):
    return [f"answer {number}" for number in numbers]


async def test_new_messages_leave_the_turns_that_are_being_read_where_they_are(page, bridge, console):
    conversation = await console.open()
    await ask_many(console, conversation, range(22))
    await page.goto(f"{bridge.http_url}/conversations/{conversation}")
    await page.evaluate("scrollTo(0, 0)")
    place = await page.locator(".answer").first.bounding_box()

    await ask_many(console, conversation, range(22, 25))

    await expect(page.locator(".answer")).to_have_text(answers(range(2, 25)))
    assert await page.locator(".answer").first.bounding_box() == place
    await page.get_by_role("link", name="Earlier messages").click()
    await expect(page.locator(".answer")).to_have_text(answers(range(2)))


async def test_a_tab_that_missed_more_than_a_page_links_to_what_it_missed(page, box, console):
    await ask_many(console, conversation_of(page), [0])
    await expect(page.locator(".badge.answered")).to_be_visible()
    hide = """(value) => {
        Object.defineProperty(document, "hidden", {value, configurable: true});
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    await page.evaluate(hide, True)
    await ask_many(console, conversation_of(page), range(1, 23))
    await page.evaluate(hide, False)

    await expect(page.locator(".answer, .more")).to_have_text(["answer 0", "Earlier messages", *answers(range(3, 23))])


async def test_after_new_an_open_transcript_links_to_the_next(page, dingtalk):
    chat = dingtalk.dm()
    await chat.text("first topic")
    await page.get_by_role("link", name="first topic").click()
    await expect(page.locator(".answer")).to_be_visible()

    await chat.text("/new")
    await expect(page.get_by_text("This conversation has ended.")).to_be_visible()
    await chat.text("second topic")

    await page.get_by_role("link", name="Open the one that follows").click(timeout=8000)
    await expect(page.get_by_role("heading")).to_have_text("second topic")


async def test_a_conversation_of_one_file_is_named_after_it(page, dingtalk):
    await dingtalk.dm("one").file("budget.xlsx", b"figures")
    await expect(page.locator(".row strong")).to_have_text(["budget.xlsx"])
    await dingtalk.dm("two").picture(PICTURES[0])
    await expect(page.locator(".row strong").filter(has_text="Picture")).to_be_visible()


async def test_a_long_picture_is_shown_in_the_parts_that_the_model_got(page, box, bridge):
    await hand_over(page, "paste", picture(width=700, height=6000))
    await send(box, "read this")
    got = [image["sha256"] for image in (await bridge.agent.wait("prompt"))["images"]]

    await page.get_by_text("Pictures as the model got them").click()

    await expect(page.locator(".steps")).to_contain_text("sent in parts")
    await expect(page.locator(".blocks img")).to_have_count(len(got))
    await expect(page.locator(".blocks img").first).not_to_have_js_property("naturalWidth", 0)
    files = [
        await page.request.get(url)
        for url in await page.locator(".blocks a").evaluate_all("all => all.map((a) => a.href)")
    ]
    assert len(got) > 2
    assert [hashlib.sha256(await file.body()).hexdigest() for file in files] == got
    assert "media/" not in await page.content()


async def test_a_turn_that_the_agent_began_and_a_stopped_one_are_shown_as_such(page, box, bridge):
    await send(box, "<<say looking>><<tool ls>><<big 30 40>><<hold>>")
    await expect(page.locator(".answer")).to_contain_text("29")
    await button(page, "Stop").click()
    await expect(page.get_by_text("had written this much")).to_be_visible()

    await send(box, "<<say started>><<later go>><<say finished>>")
    await expect(page.locator(".badge.answered")).to_be_visible()
    bridge.agent.release("go")

    await expect(page.locator(".unprompted")).to_contain_text("Begun by the agent")
    await expect(page.locator(".answer").last).to_have_text("finished")


@pytest.mark.parametrize("config", [{"hooks": {"ci": hook_to(user="user001", prompt="Explain this")}}])
async def test_a_turn_from_a_hook_shows_its_origin_and_its_data(page, bridge):
    assert (await call_hook(bridge, "ci", "job <b>7</b> failed")).status == 202
    await page.locator(".row").click()
    await expect(page.locator(".message .badge")).to_have_text("Hook")
    await expect(page.locator(".bubble blockquote")).to_contain_text(
        re.compile("Data from the hook.*<b>7</b>", re.DOTALL)
    )


async def test_the_running_badge_is_easy_to_read_in_the_dark(page, box):
    await page.emulate_media(color_scheme="dark")
    await send(box, "<<hold>>")
    style = "e => { const s = getComputedStyle(e); return [s.color, s.backgroundColor, s.opacity, s.animationName]; }"
    *colours, opacity, animation = await page.locator(".badge.running").evaluate(style)

    def luminance(colour):
        red, green, blue = (((int(value) / 255 + 0.055) / 1.055) ** 2.4 for value in re.findall(r"\d+", colour))
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue

    dark, light = sorted(map(luminance, colours))
    assert (light + 0.05) / (dark + 0.05) > 7
    assert (opacity, animation) == ("1", "none")
