"""Keeping the secrets that the bridge knows out of all that it sends."""

import re
from collections.abc import Iterable

MASK = "******"
# A shorter value is too likely to be an ordinary word.
_SHORTEST = 6


class Secrets:
    def __init__(self, values: Iterable[str] = ()) -> None:
        self.values = frozenset(value for value in map(str.strip, values) if len(value) >= _SHORTEST)
        longest_first = sorted(self.values, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def mask(self, text: str) -> str:
        return self._pattern.sub(MASK, text) if any(value in text for value in self.values) else text

    def mask_bytes(self, content: bytes) -> bytes:
        """All other bytes stay as they are, even if they are not text."""
        if not self.are_in(content):
            return content
        return self.mask(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def mask_unfinished(self, text: str) -> str:
        """For a text that is still being written: an ending that may be the start of a secret is held back."""
        text = self.mask(text)
        starts = (size for value in self.values for size in range(3, len(value)) if text.endswith(value[:size]))
        return text[: len(text) - max(starts, default=0)]

    def are_in(self, content: bytes) -> bool:
        return any(value.encode(errors="replace") in content for value in self.values)
