"""Reading what a hook is sent: JSON, text, a file, or a form with files."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import parse_qsl

from aiohttp import BodyPartReader, web
from aiohttp.http import HttpProcessingError

from bridge.channel.triggers.starting import Data

LARGEST_TEXT = 1_000_000
LARGEST_FORM = 20_000_000
_MOST_PARTS = 50
_FORM_FIELDS = re.compile(r"[\w.%\[\]-]+=\S*")
_FILE_TYPES = ("image/", "application/pdf", "application/zip")


class Refusal(Exception):
    def __init__(self, status: int, error: str, retry_after: float = 0) -> None:
        super().__init__(error)
        self.status = status
        self.retry_after = retry_after


@dataclass(frozen=True, slots=True)
class Body:
    """`fields` is the JSON's value, or a form's fields."""

    data: Data
    fields: object = None

    def matches(self, conditions: Mapping[str, tuple[str, ...]]) -> bool:
        return all(_value_at(self.fields, path) in values for path, values in conditions.items())


def _value_at(value: object, path: str) -> str | None:
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return json.dumps(value) if isinstance(value, bool | int | float) else value if isinstance(value, str) else None


def is_form(request: web.Request) -> bool:
    return request.content_type == "multipart/form-data"


async def read_whole(request: web.Request, *, is_trusted: bool) -> bytes:
    largest = LARGEST_FORM if is_trusted and request.content_type.startswith(_FILE_TYPES) else LARGEST_TEXT
    _check_size(request.content_length or 0, largest)
    content = bytearray()
    try:
        async for piece in request.content.iter_any():
            content += piece
            _check_size(len(content), largest)
    except (HttpProcessingError, web.RequestPayloadError):
        raise Refusal(400, "the body is damaged") from None
    return bytes(content)


def body_from(content: bytes, content_type: str, charset: str | None) -> Body:
    """The bytes decide, since callers such as curl send JSON and plain text under a form's type."""
    if content_type.startswith(_FILE_TYPES) or (text := _as_text(content, charset)) is None:
        return Body(Data(files=[("body", content)]))
    if content_type == "application/x-www-form-urlencoded" and _FORM_FIELDS.fullmatch(text):
        fields = parse_qsl(text, keep_blank_values=True)
        if [name for name, _ in fields] != ["payload"]:
            return _form(fields, [])
        text = fields[0][1]  # GitHub's default.
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict | list):
            return Body(Data(json.dumps(value, ensure_ascii=False)), value)  # Chinese is legible only unescaped.
    return Body(Data(text))


async def read_form(request: web.Request) -> Body:
    _check_size(request.content_length or 0, LARGEST_FORM)
    fields: list[tuple[str, str]] = []
    files: list[tuple[str, bytes]] = []
    size = 0
    try:
        async for part in await request.multipart():
            if not isinstance(part, BodyPartReader):
                raise Refusal(400, "a form may not hold another form")
            if len(fields) + len(files) == _MOST_PARTS:
                raise Refusal(413, f"a form may have at most {_MOST_PARTS} parts")
            content = bytearray()
            while piece := await part.read_chunk(1 << 16):
                content += piece
                _check_size(size := size + len(piece), LARGEST_FORM)
            text = None if part.filename or len(content) > LARGEST_TEXT else _as_text(bytes(content), None)
            if text is None:
                files.append((part.filename or part.name or "file", bytes(content)))
            else:
                fields.append((part.name or "", text))
    # aiohttp reports a malformed form in each of these ways.
    except (ValueError, AssertionError, RuntimeError, HttpProcessingError, web.RequestPayloadError):
        raise Refusal(400, "the form is damaged") from None
    return _form(fields, files)


def _form(fields: list[tuple[str, str]], files: list[tuple[str, bytes]]) -> Body:
    return Body(Data("\n".join(f"{name}: {value}" for name, value in fields), files), dict(fields))


def _as_text(content: bytes, charset: str | None) -> str | None:
    try:
        return None if b"\0" in content and not charset else content.decode(charset or "utf-8-sig")
    except (ValueError, LookupError):
        return None


def _check_size(size: int, largest: int) -> None:
    if size > largest:
        raise Refusal(413, f"the body may have at most {largest} bytes")
