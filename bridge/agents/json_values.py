"""Reads JSON that an agent wrote, or that configures one, without trusting its shape."""

import json
import re

from bridge.model import Json

_STRING = r'("(?:\\.|[^"\\])*")'


def object_at(value: object, *keys: str) -> Json:
    """The JSON object under these nested keys, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def objects_at(value: object, key: str) -> list[Json]:
    items = object_at(value).get(key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def text_at(value: object, key: str) -> str:
    text = object_at(value).get(key)
    return storable(text) if isinstance(text, str) else ""


def storable(text: str) -> str:
    """JSON can carry half a surrogate pair, which neither SQLite nor a socket takes."""
    return text.encode(errors="replace").decode()


def object_in_config(text: str) -> Json:
    """An agent's config file may have comments and trailing commas. A damaged one gives an empty object."""
    for extra in (r"//[^\n]*|/\*.*?\*/", r",(?=\s*[}\]])"):
        text = re.sub(f"{_STRING}|{extra}", r"\1", text, flags=re.DOTALL)
    try:
        return object_at(json.loads(text))
    except (ValueError, RecursionError):
        return {}
