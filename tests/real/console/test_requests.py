"""Approvals and questions."""

import re
import time
from dataclasses import asdict

import pytest
from playwright.async_api import expect

from tests.support.browsing import PHONE, button, send, shares_browser
from tests.support.fake_model import Call, Shell

pytestmark = shares_browser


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
    await page.get_by_text("Requests: 1").click()
    await expect(page.locator(".steps .badge.approved")).to_be_visible()


async def test_a_question_with_several_answers(page, box):
    await send(box, "<<question *Which?|red|green|blue>>")
    await page.get_by_label("red").check()
    await page.get_by_label("blue").check()
    await button(page, "Answer").click()
    await expect(page.locator(".answer")).to_contain_text("red, blue")


async def test_a_long_choice_is_shown_in_full_on_a_phone(page, box):
    label = "Always allow " + "python3_" * 20
    await page.set_viewport_size({"width": 360, "height": 700})
    await send(box, f"<<question Which?|{label}|no>>")
    fits = "e => e.scrollWidth <= e.clientWidth && e.scrollHeight <= e.clientHeight && e.offsetWidth < innerWidth"
    assert await button(page, label).evaluate(fits)


async def test_a_question_has_its_own_field_and_the_composer_does_not_answer_it(page, box, bridge):
    await send(box, "earlier")
    await send(box, "<<question Which?|red|green>>")
    await page.get_by_label("Own words").fill("teal")

    await button(page, "Edit and resend").first.click()
    await button(page, "Send").click()
    await expect(page.locator("#declined")).to_contain_text("Answer or skip its question first")
    await page.get_by_label("Own words").press("Enter")

    await expect(page.locator(".answer").last).to_have_text("answers: teal")
    await button(page, "Send").click()
    assert (await bridge.agent.wait("prompt", 3))["text"] == "earlier"


async def test_the_chosen_answer_is_shown_afterwards(page, box):
    await send(box, "<<question Which?|red|green>>")
    await button(page, "green").click()
    await expect(page.locator(".ending .answered")).to_be_visible()
    await page.reload()
    await expect(page.locator(".chosen")).to_have_text("Which? green")


async def test_a_question_can_be_skipped(page, box):
    await send(box, "<<question Which?|red|green>>")
    await button(page, "Skip").click()
    await expect(page.locator(".answer")).to_have_text(re.compile("answers: (reject|cancelled)"))


@pytest.mark.parametrize("has_touch", [True])
@pytest.mark.parametrize("config", [{"channels": {"desk": {"approval_timeout": 200}}}])
async def test_a_request_that_is_out_of_sight_is_announced_with_its_time_left(page, box, bridge):
    await page.set_viewport_size(PHONE)
    await page.clock.set_system_time(time.time() + 3600)
    await page.reload()
    await send(box, "<<big 60 20>><<hold>><<ask make>>")
    await expect(page.locator(".answer")).to_be_visible()
    await page.evaluate("scrollTo(0, 0)")
    bridge.agent.release()

    banner = page.locator("#waiting")
    await expect(banner).to_have_text(re.compile(r"A request is waiting 3:[01]\d left"))
    await expect(banner).not_to_have_text(await banner.text_content())
    await banner.tap()

    await expect(banner).to_be_hidden()
    await expect(button(page, "Approve")).to_be_in_viewport()
    await expect(page.locator(".ask")).to_contain_text(" left")


class TestWithQwenCode:
    @pytest.fixture
    def config(self, qwen_acp):
        return {"agents": {"main": asdict(qwen_acp)}}

    async def test_an_approval_and_a_question_reach_the_model(self, page, box, model, qwen_acp):
        options = [{"label": label, "description": label} for label in ("Red", "Blue")]
        question = {"question": "Which colour?", "header": "Colour", "options": options, "multiSelect": False}
        model.script(Shell("touch made"), Call("ask_user_question", {"questions": [question]}), "painted")
        await send(box, "paint it")

        await expect(page.locator(".ask")).to_contain_text("touch made", timeout=90_000)
        assert not (qwen_acp.cwd / "made").exists()
        await button(page, "Approve").click()
        await expect(page.locator(".ask")).to_contain_text("Which colour?")
        await button(page, "Blue").click()

        await expect(page.locator(".answer")).to_contain_text("painted")
        assert (qwen_acp.cwd / "made").exists()
        assert "Blue" in model.requests[-1].tool_results[0]
