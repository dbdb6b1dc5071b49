"""The system's Firefox, driven over WebDriver BiDi. Playwright needs commands that only its own build has."""

import asyncio
import itertools
import json
import shutil
from contextlib import asynccontextmanager, suppress

import aiohttp
import pytest

from tests.support.bridge import clean_environment

ENTER = "\ue007"
PATIENCE = 30
# It resolves no name, uses no proxy, and starts none of its own services.
_OFFLINE = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
}
_FIND = """(selector, text) => [...document.querySelectorAll(selector)].find(
    (each) => document.readyState == 'complete' && each.checkVisibility() && !each.ariaDisabled && !each.disabled
        && `${each.value ?? ''} ${each.innerText}`.includes(text)
)"""


class Refused(Exception):
    """Firefox could not carry out a command, as during a navigation."""


class Firefox:
    """One tab. An element is named by a selector and some of its text or value, and is waited for."""

    def __init__(self, socket):
        self._socket = socket
        self._ids = itertools.count()
        self._tab = None

    async def start(self):
        await self._call("session.new", capabilities={})
        self._tab = (await self._call("browsingContext.create", type="tab"))["context"]

    async def goto(self, url):
        await self._call("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    async def reload(self):
        await self._call("browsingContext.reload", context=self._tab, wait="complete")

    async def run(self, expression):
        target = {"context": self._tab}
        done = await self._call("script.evaluate", expression=expression, target=target, awaitPromise=True)
        assert done["type"] == "success", done
        return done["result"]

    async def until(self, expression):
        """Polls, since a wait inside the page would not outlast a navigation."""
        async with asyncio.timeout(PATIENCE):
            while True:
                with suppress(Refused):
                    if (found := await self.run(f"({expression}) || null"))["type"] != "null":
                        return found
                await asyncio.sleep(0.1)

    async def find(self, selector, text=""):
        found = await self.until(f"({_FIND})({json.dumps(selector)}, {json.dumps(text)})")
        return {"sharedId": found["sharedId"]}

    async def click(self, selector, text=""):
        await self.find(selector, text)
        await self.run(f"({_FIND})({json.dumps(selector)}, {json.dumps(text)})?.scrollIntoView({{block: 'center'}})")
        origin = {"type": "element", "element": await self.find(selector, text)}
        press = [{"type": step, "button": 0} for step in ("pointerDown", "pointerUp")]
        await self._act("pointer", [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}, *press])

    async def type(self, selector, keys):
        await self.click(selector)
        await self._act("key", [{"type": step, "value": key} for key in keys for step in ("keyDown", "keyUp")])

    async def pick(self, *paths):
        picker = {"sharedId": (await self.until("document.querySelector('input[type=file]')"))["sharedId"]}
        await self._call("input.setFiles", context=self._tab, element=picker, files=list(map(str, paths)))

    async def _act(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        await self._call("input.performActions", context=self._tab, actions=[source])

    async def _call(self, method, **params):
        number = next(self._ids)
        await self._socket.send_json({"id": number, "method": method, "params": params})
        while (reply := await self._socket.receive_json()).get("id") != number:
            pass
        if reply["type"] == "error":
            raise Refused(f"{method}: {reply['message']}")
        return reply["result"]


@asynccontextmanager
async def headless_firefox(profile):
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.fail("Firefox is missing: apt-get install firefox-esr", pytrace=False)
    preferences = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in _OFFLINE.items())
    (profile / "user.js").write_text("".join(preferences))
    flags = ["--headless", "--no-remote", "--profile", str(profile), "--remote-debugging-port", "0"]
    process = await asyncio.create_subprocess_exec(
        program,
        *flags,
        env=clean_environment(HOME=profile),
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        await process.stderr.readuntil(b"WebDriver BiDi listening on ")
        address = (await process.stderr.readline()).decode().strip()
        async with aiohttp.ClientSession() as http, http.ws_connect(f"{address}/session") as socket:
            firefox = Firefox(socket)
            await firefox.start()
            yield firefox
    finally:
        process.terminate()
        await process.communicate()
