"""What a picture has to be for a model to take it, and how much of it the model then sees."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from bridge.model import StoredFile

# Left, top, right and bottom, in pixels of the upright original.
Box = tuple[int, int, int, int]

SHORTEST_SIDE = 11
WIDEST_RATIO = 200
MODEL_TYPES = ("image/jpeg", "image/png", "image/webp")
# A model shrinks every block to this before it looks.
MODEL_SIDE = 1568
MODEL_PIXELS = 1_150_000
_WEBP_SHORT_SIDE, _WEBP_LONG_SIDE = 2160, 3840


@dataclass(frozen=True, slots=True)
class Target:
    """The most bytes, the longest side in pixels, and the bytes that are worth some quality but no pixels."""

    size: int
    side: int
    preferred_size: int

    def admits(self, picture: StoredFile) -> bool:
        short, long = sorted((picture.width, picture.height))
        return (
            picture.mime_type in MODEL_TYPES
            and picture.size <= self.size
            and long <= self.side
            and short >= shortest_beside(long)
            and (picture.mime_type != "image/webp" or (short <= _WEBP_SHORT_SIDE and long <= _WEBP_LONG_SIDE))
        )

    def within(self, size: int) -> "Target":
        return Target(min(self.size, size), self.side, min(self.preferred_size, size))


@dataclass(frozen=True, slots=True)
class View:
    """A block to draw from one picture. Without a box it shows all of it."""

    target: Target
    box: Box | None = None
    few_colours: bool = False


def size_of(box: Box) -> tuple[int, int]:
    return box[2] - box[0], box[3] - box[1]


def model_scale(width: float, height: float, side: int = MODEL_SIDE) -> float:
    """The share of its width at which a model sees an area that is sent at most `side` pixels long."""
    return min(1.0, min(side, MODEL_SIDE) / max(width, height), math.sqrt(MODEL_PIXELS / (width * height)))


def shortest_beside(long_side: int) -> int:
    return max(SHORTEST_SIDE, math.ceil(long_side / WIDEST_RATIO))


def fair_share(sizes: Iterable[int], total: int) -> int:
    """The highest cap under which the sizes add up to `total` at most. Small ones leave their rest to the others."""
    ordered, left = sorted(sizes), total
    for index, size in enumerate(ordered):
        if size > (share := left // (len(ordered) - index)):
            return share
        left -= size
    return total
