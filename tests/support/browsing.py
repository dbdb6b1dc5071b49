"""What tests of the console's pages do in a browser."""

import asyncio
import base64

import pytest
from playwright.async_api import expect

from tests.support.pictures import picture

expect.set_options(timeout=20_000)
# The browsers outlive a test, so every test that uses one runs on their event loop.
shares_browser = pytest.mark.asyncio(loop_scope="session")
PHONE = {"width": 360, "height": 700}
# A preview keeps its picture's shape, which tells them apart.
PICTURES = [picture("JPEG" if n % 2 else "PNG", 960, 120 * n, seed=n) for n in range(1, 6)]
HAND_OVER = """([type, files]) => {
    const data = new DataTransfer();
    for (const [name, encoded] of files) {
        data.items.add(new File([Uint8Array.from(atob(encoded), (c) => c.charCodeAt(0))], name, {type: "image/png"}));
    }
    const event = new Event(type, {bubbles: true, cancelable: true});
    Object.assign(event, {clipboardData: data, dataTransfer: data});
    document.querySelector("textarea").dispatchEvent(event);
}"""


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


async def centre_of(control):
    """Waits until the control takes presses."""
    await control.click(trial=True)
    place = await control.bounding_box()
    return place["x"] + place["width"] / 2, place["y"] + place["height"] / 2


async def as_soon_as(page, condition):
    """Checks a JavaScript expression on every frame, since Playwright's own waits can be half a second late."""
    wait = f"async () => {{ while (!({condition})) await new Promise(requestAnimationFrame); }}"
    await asyncio.wait_for(page.evaluate(wait), 10)


async def until_uploaded(page, count):
    await expect(page.locator(".chip[data-state=ready]")).to_have_count(count)


async def second_tab(page, path=None):
    tab = await page.context.new_page()
    await tab.goto(path or page.url)
    return tab


def conversation_of(page):
    return page.url.rpartition("/")[2]


async def fits_the_window(page):
    return await page.evaluate("document.documentElement.scrollWidth <= innerWidth")
