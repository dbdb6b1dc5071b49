"""A control takes no press that was meant for another."""

import pytest
from playwright.async_api import expect

from tests.support.browsing import PICTURES, as_soon_as, button, centre_of, hand_over, second_tab, send, shares_browser
from tests.support.console import Console

pytestmark = shares_browser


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


async def lock_for_long(control):
    """As when the control has just come to lie where another was."""
    await control.evaluate("async (control) => (await import('/static/presses.js')).lock(control, 60_000)")
    await expect(control).to_be_disabled()


async def test_enter_in_a_field_counts_although_its_button_has_just_moved(page, box):
    await box.fill("<<question Which?|red|green>>")
    await lock_for_long(button(page, "Send"))
    await box.press("Enter")

    await page.get_by_label("Own words").fill("teal")
    await lock_for_long(button(page, "Answer"))
    await page.get_by_label("Own words").press("Enter")

    await expect(page.locator(".answer")).to_have_text("answers: teal")


async def test_a_press_counts_although_the_turn_changes_before_it_ends(page, box, bridge):
    await send(box, "<<stream So>><<hold more>><<big 3 20>><<hold>>")
    await expect(page.locator(".answer")).to_have_text("So")
    tab = await second_tab(page)
    await page.bring_to_front()
    await page.mouse.move(*await centre_of(button(page, "Stop")))

    await page.mouse.down()
    bridge.agent.release("more")
    await expect(tab.locator(".answer")).to_contain_text("2 x")
    await page.mouse.up()

    await expect(page.locator(".badge.cancelled")).to_be_visible()
