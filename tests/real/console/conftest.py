"""A bridge for each test, and a browser that all tests share."""

import pytest
import pytest_asyncio
from aiohttp import web
from aiohttp.test_utils import TestServer
from playwright.async_api import expect

from adapters.dingtalk.simulator import Simulator
from tests.support.bridge import Bridge, merged
from tests.support.console import CONSOLE_CONFIG, Console, login_link
from tests.support.fake_model import FakeModel
from tests.support.programs import headless_chromium

fixture = pytest_asyncio.fixture(loop_scope="session")


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def chromium():
    async with headless_chromium() as browser:
        yield browser


@pytest.fixture
def has_touch():
    return False


@pytest.fixture
def config():
    """A test's own overrides."""
    return {}


@fixture
async def browser(chromium):
    yield chromium
    for context in chromium.contexts:
        await context.close()


@fixture
async def dingtalk():
    async with Simulator() as simulator:
        yield simulator


@fixture
async def model():
    async with FakeModel() as model:
        yield model


@fixture
async def bridge(dingtalk, config):
    bridge = Bridge(dingtalk, merged(CONSOLE_CONFIG, config))
    try:
        await bridge.start()
        # Open pages look for it on the same port after a restart.
        bridge.configure({"http": {"listen": bridge.http_url.removeprefix("http://")}})
        yield bridge
    finally:
        await bridge.close()


@pytest.fixture
def console(bridge):
    return Console(bridge)


@fixture
async def page(browser, bridge, has_touch):
    """Logged in. An error in a script, or anything that the security policy has to block, fails the test."""
    context = await browser.new_context(permissions=["clipboard-read", "clipboard-write"], has_touch=has_touch)
    page, faults = await context.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    await page.goto(login_link(bridge))
    yield page
    assert not faults


@fixture
async def box(page, has_touch):
    """The text box of a new conversation."""
    await page.get_by_role("button", name="New conversation").click()
    await page.wait_for_url("**/conversations/*")
    if not has_touch:
        await expect(page.get_by_role("textbox", name="Write a message")).to_be_focused()
    return page.get_by_role("textbox", name="Write a message")


@fixture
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
