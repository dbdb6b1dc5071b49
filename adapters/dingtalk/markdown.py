"""DingTalk's measure of a message, and its title."""

import json
import math
import re

from bridge.kit.markdown import splitting
from bridge.kit.markdown.blocks import blocks_of
from bridge.kit.markdown.rendering import Tables

_JSON = json.JSONEncoder(ensure_ascii=False)
_QUOTES = len('""')
# DingTalk's other clients keep a message within 3,800 characters. The rest is room for a mention.
_MESSAGE_CHARACTERS = 3730
# So that a message is also within 14,000 bytes of JSON, whatever its characters.
BYTES_PER_CHARACTER = 3.75
_TITLE_LENGTH = 30
_TITLE_SOURCE_LENGTH = 1000
_LINK = re.compile(r"!?\[([^\[\]]*)\]\([^()]*\)")
_MARKUP = re.compile(r"^ *#+ |\*\*|~~|[`|]|(?<!\w)\*(?=\S)|(?<=\S)\*(?!\w)|<(?=[A-Za-z/!?])|[\x00-\x1f\x7f]")


def split(text: str, *, markdown: bool, tables: Tables, limit: int = _MESSAGE_CHARACTERS) -> list[str]:
    return splitting.split(text, markdown=markdown, tables=tables, limit=limit, size=_size)


def _size(text: str) -> int:
    """Its length in characters, or more if it is mostly emoji and escapes."""
    wire_bytes = len(_JSON.encode(text).encode(errors="surrogatepass")) - _QUOTES
    return max(len(text), math.ceil(wire_bytes / BYTES_PER_CHARACTER))


def title_of(text: str) -> str:
    """The line shown in the chat list and in notifications. DingTalk refuses an empty one."""
    for block in blocks_of(text.lstrip()[:_TITLE_SOURCE_LENGTH]):
        for line in block.lines[bool(block.fence) :]:
            title = " ".join(_MARKUP.sub(_plain, _LINK.sub(r"\1", line.content)).split())
            if title.strip("-=*_~: "):
                return title if len(title) <= _TITLE_LENGTH else f"{title[: _TITLE_LENGTH - 1]}…"
    return "…"


def _plain(markup: re.Match[str]) -> str:
    return {"|": " ", "<": "‹"}.get(markup[0], "")
