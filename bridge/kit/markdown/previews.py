"""What a live message shows of an answer that is not finished."""

import re
from collections.abc import Callable

ACTIVITY_LENGTH = 80


def preview(
    text: str, activity: str, length: int, split: Callable[[str], list[str]], render: Callable[[str], str]
) -> str:
    """The activity and the answer's first piece as one markdown text, so that any change is one call."""
    pieces = split(text[:length])
    blocks = [render(pieces[0])] if text.strip() and pieces else []
    if len(pieces) > 1 or len(text) > length:
        blocks.append("…")
    if line := _literal(activity):
        # It goes first, since the text may end inside a code block.
        blocks.insert(0, f"> {line}")
    return "\n\n".join(blocks)


def _literal(text: str) -> str:
    line = " ".join(text[: ACTIVITY_LENGTH * 4].split())[:ACTIVITY_LENGTH]
    return re.sub(r"[\\`*_\[\]~]", r"\\\g<0>", line).replace("<", "&lt;")
