"""The texts of hooks and `dingbridge ask`, and the making of a label."""

import re
from pathlib import Path

from bridge.texts import Catalogue

say = Catalogue(Path(__file__).parent).say

_MARKUP = re.compile(r"[\\`*\[\]<>|~&$]|\b_|_\b|:(?=//)")


def in_label(text: str, longest: int = 30) -> str:
    """Someone's words on one short line that reads the same as markdown and as plain text."""
    line = " ".join(text.split())
    line = line if len(line) <= longest else f"{line[: longest - 1]}…"
    return _MARKUP.sub(lambda found: chr(ord(found[0]) + 0xFEE0), line)  # Its full-width twin.
