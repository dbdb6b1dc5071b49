"""Calling a bridge's hooks, as CI would."""

import json
from typing import NamedTuple

import aiohttp

TOKEN = "the-hooks-token"


class Called(NamedTuple):
    status: int
    body: dict | str
    retry_after: int | None


def hook_to(**keys):
    return {"token": TOKEN, "channel": "team", **keys}


def form(**fields):
    """Each field is a text, or a file's name and content."""
    data = aiohttp.FormData(default_to_multipart=True, quote_fields=False)
    for name, value in fields.items():
        if isinstance(value, str):
            data.add_field(name, value)
        else:
            data.add_field(name, value[1], filename=value[0])
    return data


async def call_hook(bridge, name, body, *, token=TOKEN, headers=None, content_type=None):
    given = {"Authorization": token and f"Bearer {token}", "Content-Type": content_type, **(headers or {})}
    sent = {header: value for header, value in given.items() if value}
    async with (
        aiohttp.ClientSession() as session,
        session.post(f"{bridge.http_url}/hooks/{name}", data=body, headers=sent) as response,
    ):
        text, wait = await response.text(), response.headers.get("Retry-After")
        is_json = response.content_type == "application/json"
        return Called(response.status, json.loads(text) if is_json else text, wait and int(wait))
