"""The words of a message or an answer that are meant for people, as the console shows and searches them."""

import re
from collections.abc import Iterable, Iterator

from bridge.addresses import MARKER, without_address_lines
from bridge.model import Excerpt, Part

# Agents repeat an address line as an item of a list, in a quotation, in bold or as code.
_MARKED_UP_LINE = re.compile(rf"^[-+*>•`_ \t\d.)]{{0,20}}({MARKER})[*`_:： ]{{1,8}}(.+)\n?", re.MULTILINE)


def without_addresses(text: str) -> str:
    """Removes our address lines, also where markdown surrounds them. The search index depends on the result."""
    kept = _MARKED_UP_LINE.sub(_unless_ours, text)
    return text if kept == text else kept.rstrip("\n")


def _unless_ours(line: re.Match[str]) -> str:
    # In an answer, the core has made the paths of the workspace relative.
    address = f"/workspace/{line[2]}" if line[2].startswith(".dingbridge/") else line[2]
    return line[0] if without_address_lines(f"{line[1]} {address}") else ""


def excerpt_texts(parts: Iterable[Part]) -> Iterator[str]:
    """The words in quotes, forwarded records and a hook's data."""
    for part in parts:
        if isinstance(part, Excerpt):
            yield from (each for each in part.parts if isinstance(each, str))
            yield from excerpt_texts(part.parts)
