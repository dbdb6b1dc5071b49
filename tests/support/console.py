"""The console of a running bridge, as a script sees it."""

import hashlib
import json
import re
from dataclasses import dataclass
from urllib.parse import urlencode

import aiohttp
from yarl import URL

from bridge.app import admin_client

TOKEN = "console-test-token"
CONSOLE_CONFIG = {"http": {"token": TOKEN}, "channels": {"desk": {"type": "web", "agent": "main"}}}
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@dataclass(frozen=True)
class Response:
    status: int
    headers: dict
    body: bytes

    @property
    def text(self):
        return self.body.decode()

    @property
    def json(self):
        return json.loads(self.body)


class Console:
    """Sends `headers` with every request; by default, the bearer token."""

    def __init__(self, bridge, headers=BEARER):
        self.bridge = bridge
        self.headers = headers

    async def request(self, method, path, *, headers=None, **options):
        url = URL(self.bridge.http_url + path, encoded=True)
        headers = self.headers | (headers or {})
        async with aiohttp.request(method, url, headers=headers, allow_redirects=False, **options) as response:
            return Response(response.status, response.headers, await response.read())

    async def get(self, path, **options):
        return await self.request("GET", path, **options)

    async def post(self, path, **options):
        return await self.request("POST", path, **options)

    async def open(self):
        """A new conversation's id."""
        return (await self.post("/api/conversations")).json["id"]

    async def upload(self, conversation, data, name="picture.png", **query):
        path = f"/api/conversations/{conversation}/uploads?{urlencode({'name': name, **query})}"
        return await self.post(path, data=data)

    async def references(self, conversation, pictures):
        return [(await self.upload(conversation, picture)).json["reference"] for picture in pictures]

    async def send(self, conversation, text="", attachments=(), **fields):
        draft = {"text": text, "attachments": attachments, **fields}
        return await self.post(f"/api/conversations/{conversation}/messages", json=draft)

    async def turn(self, sent):
        """The turn that a message started, once it has ended or needs a decision."""
        return (await self.get(f"{turn_path(sent)}?wait=30")).json

    async def ask(self, conversation, text="", attachments=(), **fields):
        return await self.turn(await self.send(conversation, text, attachments, **fields))

    async def transcript(self, conversation):
        return (await self.get(f"/api/conversations/{conversation}")).json


def turn_path(sent):
    assert sent.status == 202, sent.text
    return f"/api/conversations/{sent.json['conversation']}/turns/{sent.json['turn']}"


async def login_path(bridge):
    return re.search(r"/login/\S+", (await bridge.cli("console")).stdout)[0]


def login_link(bridge):
    """The link of `dingbridge console`, on the bridge's own port and without the cost of a process."""
    return bridge.http_url + URL(admin_client.call(bridge.state_dir, "console", {})["url"]).path


def assert_prompt_holds(prompt, pictures):
    """Those pictures, byte for byte and in order, and exactly one set of address lines."""
    assert [image["sha256"] for image in prompt["images"]] == [hashlib.sha256(each).hexdigest() for each in pictures]
    numbers = re.findall(r"^\[Image (\d+)\] /", prompt["text"], re.MULTILINE)
    assert numbers == [str(number + 1) for number in range(len(pictures))], prompt["text"]
