"""Showing words from an agent or a stranger in a notice, so that they can hide nothing. No I/O."""

import unicodedata
from collections.abc import Iterable

from bridge.model import well_formed

_LONGEST = 200


def literal(text: str, longest: int = _LONGEST, gap: str = "…") -> str:
    """Shows both ends of a long text, and spells out the invisible characters that could disguise a command."""
    text = well_formed(text)
    if len(whole := _spelt_out(text, longest)) == len(text):
        return "".join(whole)
    head, tail = _spelt_out(text, longest * 2 // 3), _spelt_out(reversed(text), longest // 3)
    return "".join([*head, gap.format(count=len(text) - len(head) - len(tail)), *reversed(tail)])


def _spelt_out(characters: Iterable[str], room: int) -> list[str]:
    """As many characters as fit in `room`, with each invisible one written as its escape."""
    shown = []
    for character in characters:
        is_hidden = unicodedata.category(character) in ("Cc", "Cf") and character not in "\n\t"
        spelling = character.encode("unicode_escape").decode() if is_hidden else character
        if (room := room - len(spelling)) < 0:
            break
        shown.append(spelling)
    return shown
