"""The main flows, in Firefox."""

import pytest_asyncio

from tests.support.browsing import PICTURES, shares_browser
from tests.support.console import assert_prompt_holds, login_link
from tests.support.firefox import ENTER, headless_firefox

pytestmark = shares_browser


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def started(tmp_path_factory):
    async with headless_firefox(tmp_path_factory.mktemp("firefox")) as firefox:
        yield firefox


@pytest_asyncio.fixture(loop_scope="session")
async def firefox(started, bridge):
    await started.goto(login_link(bridge))
    return started


async def test_a_draft_with_pictures_survives_a_reload_and_back_and_is_sent(firefox, bridge, tmp_path):
    paths = [tmp_path / name for name in ("a.jpg", "b.png")]
    for path, data in zip(paths, PICTURES, strict=False):
        path.write_bytes(data)
    both_are_ready = "document.querySelectorAll('.chip[data-state=ready] img:not([hidden])').length == 2"
    await firefox.click("button", "New conversation")
    await firefox.type("textarea", "what are these?")
    await firefox.pick(*paths)
    await firefox.until(both_are_ready)

    await firefox.reload()
    await firefox.click(".top a")
    await firefox.find("input[type=search]")
    await firefox.run("history.back()")
    await firefox.until(both_are_ready)
    await firefox.find("#send")
    await firefox.type("textarea", ENTER)

    prompt = await bridge.agent.wait("prompt")
    assert "what are these?" in prompt["text"]
    assert_prompt_holds(prompt, PICTURES[:2])
    await firefox.find(".answer", "Got 2 images")
    await firefox.until("[...document.querySelectorAll('.bubble img')].map((img) => img.naturalHeight) == '60,120'")


async def test_approving_answering_and_stopping(firefox):
    await firefox.click("button", "New conversation")
    await firefox.type("textarea", f"<<ask make>><<question Which?|red|green>><<hold>>{ENTER}")

    await firefox.find(".ask", " left")
    await firefox.click("button.primary", "Approve")
    await firefox.find(".own button", "Answer")
    await firefox.type(".own input", f"teal{ENTER}")
    await firefox.find(".answer", "make: once")
    await firefox.find(".answer", "answers: teal")
    await firefox.click("button", "Stop")

    await firefox.find(".ending", "Stopped by a person")


async def test_a_reference_opens_its_turn_and_logging_out_empties_the_page(firefox, dingtalk):
    await dingtalk.dm().text("melted <<error no>>")
    await firefox.find(".row", "Failed")

    await firefox.type("input[type=search]", f"T1{ENTER}")
    await firefox.find("pre.trouble", "-32603")
    await firefox.run("fetch('/logout', {method: 'POST'})")

    await firefox.find("main", "Log in first")
    assert "melted" not in (await firefox.run("document.documentElement.outerHTML"))["value"]


async def test_the_status_page_notices_that_the_bridge_has_stopped(firefox, bridge):
    await firefox.click("nav a", "Status")
    await firefox.find("h1", "All is well")
    await bridge.stop()
    await firefox.find("h1", "Cannot reach dingbridge")
    await bridge.start()
    await firefox.find("h1", "All is well")
