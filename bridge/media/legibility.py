"""How far a picture can shrink before a model can no longer make it out."""

import zlib
from dataclasses import dataclass

STRIP_WIDTH = 128
# Even print that is tiny in the original gains little from the last few percent.
HIGHEST_LEAST_SCALE = 0.85
# Font sizes in pixels, as the model sees them. Below the first, Chinese characters lose their strokes.
_SMALLEST_TEXT = 9.5
_COMFORTABLE_TEXT = 13
# Without text, the picture's sides count.
_LEAST_LONG_SIDE = 400
_LEAST_SHORT_SIDE = 300
_LONG_RATIO = 3
_THINNEST_WITH_DETAIL = 100


@dataclass(frozen=True, slots=True)
class Survey:
    """What a picture holds, in pixels of the upright original.

    `is_drawing` tells a screenshot or a diagram from a photo. `text_size` is the size of its smaller text, as a
    Chinese font size, or 0.
    `row_ink` says how busy each row is, for one strip of `STRIP_WIDTH` after another; `column_ink`, each column.
    """

    width: int
    height: int
    is_drawing: bool = False
    text_size: float = 0
    row_ink: bytes = b""
    column_ink: bytes = b""

    @property
    def least_scale(self) -> float:
        """At a smaller share of its width than this, the picture is illegible."""
        short, long = sorted((self.width, self.height))
        for_text = _SMALLEST_TEXT / self.text_size if self.text_size else 0
        is_long = long > _LONG_RATIO * short and short >= _THINNEST_WITH_DETAIL
        for_sides = _LEAST_SHORT_SIDE / short if is_long and not for_text else _LEAST_LONG_SIDE / long
        return min(HIGHEST_LEAST_SCALE, max(for_text, for_sides))

    @property
    def comfortable_scale(self) -> float:
        return min(1.0, self.least_scale * _COMFORTABLE_TEXT / _SMALLEST_TEXT)

    def ink_in_rows(self, left: int, right: int) -> list[int]:
        """How busy each row is between two columns. Empty if that was not measured."""
        ink = zlib.decompress(self.row_ink) if self.row_ink else b""
        strips = range(left // STRIP_WIDTH, (right - 1) // STRIP_WIDTH + 1)
        return list(map(sum, zip(*(ink[at * self.height : (at + 1) * self.height] for at in strips), strict=True)))
