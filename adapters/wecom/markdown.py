"""WeCom's measure of a message. A robot can send no plain text, so literal text is written as markdown too."""

import re

from bridge.kit.markdown import splitting
from bridge.kit.markdown.rendering import Tables, render

MESSAGE_BYTES = 20_480
# The rest is room for the people whom a message names.
_TEXT_BYTES = 20_000
_ENTITIES = {"<": "&lt;", "&": "&amp;"}
# Only what would be read as markup, so that ordinary sentences and paths stay free of backslashes.
_INLINE = re.compile(r"[\\`*~<]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(:]")
_LINE_START = re.compile(r"^\d*(?=(?<=\d)[.)](?:\s|$))|^(?=[#>+=|:-])", re.MULTILINE)
_INDENT = re.compile(r"^[ \t]+", re.MULTILINE)


def size(text: str) -> int:
    return len(text.encode(errors="replace"))


def literal(text: str) -> str:
    """Markdown that shows exactly this text, so that a command to approve cannot hide a part of itself."""
    text = _INLINE.sub(lambda found: _ENTITIES.get(found[0], f"\\{found[0]}"), re.sub(r"\r\n?", "\n", text))
    text = _INDENT.sub(lambda found: "\u00a0" * len(found[0].expandtabs(4)), _LINE_START.sub(r"\g<0>\\", text))
    return re.sub(r"(?<=[^\n])\n(?=[^\n])", "  \n", text)


def content_of(text: str, *, markdown: bool, tables: Tables) -> str:
    return render(text, tables=tables) if markdown else literal(text)


def addressed(content: str, user_ids: tuple[str, ...]) -> str:
    """Names as many of those people as fit, in plain text: WeCom documents no way for a robot to mention anyone."""
    words = set(content.split())
    user_ids = tuple(user for user in user_ids if f"@{user}" not in words)
    while user_ids:
        if size(named := f"{literal(' '.join(f'@{user}' for user in user_ids))}\n\n{content}") <= MESSAGE_BYTES:
            return named
        user_ids = user_ids[:-1]
    return content


def split(text: str, *, markdown: bool, tables: Tables, limit: int = _TEXT_BYTES) -> list[str]:
    measure = size if markdown else _literal_size
    return splitting.split(text, markdown=markdown, tables=tables, limit=limit, size=measure)


def _literal_size(text: str) -> int:
    return size(literal(text))
