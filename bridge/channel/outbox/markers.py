"""The `[FILE: path]` and `[IMAGE: path]` lines with which an agent sends a file. No I/O."""

import re
from collections.abc import Iterator

_FENCE = re.compile(r"\s*(`{3,}|~{3,})(.*)")
_OPENINGS = ("[FILE:", "[IMAGE:")


def _lines(text: str) -> Iterator[tuple[str, str]]:
    """Each line, with the fence that is open after it."""
    fence = ""
    for line in text.split("\n"):
        if found := _FENCE.match(line):
            if not fence and "`" not in found[2]:
                fence = found[1]
            elif fence and found[1].startswith(fence) and not found[2].strip():
                fence = ""
        yield line, fence


def take_markers(text: str, *, unfinished: bool = False) -> tuple[str, list[str]]:
    """The text without its markers, and their paths. In `unfinished` text, half a last marker is hidden too."""
    if "[" not in text:
        return text.strip(), []
    kept, paths, is_half = [], [], False
    for line, fence in _lines(text):
        start = "" if fence else line.strip()
        is_half = False
        if start.startswith(_OPENINGS) and start.endswith("]") and (path := start.partition(":")[2][:-1].strip()):
            paths.append(path)
        else:
            kept.append(line)
            is_half = bool(start) and any(o.startswith(start) or start.startswith(o) for o in _OPENINGS)
    if unfinished and is_half:
        kept.pop()
    return "\n".join(kept).strip(), list(dict.fromkeys(paths))


def opening_of(text: str, length: int) -> str:
    """The start of a markdown text, cut at a line where possible, with any open fence closed."""
    head = text[:length]
    head = head[: head.rindex("\n")] if "\n" in head[length // 2 :] else head
    *_, (_, fence) = _lines(head)
    return f"{head}\n{fence}" if fence else head
