"""What a picture has to be for a model to take it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from bridge.model import StoredFile

SHORTEST_SIDE = 10
WIDEST_RATIO = 200
MODEL_TYPES = ("image/jpeg", "image/png", "image/webp")


@dataclass(frozen=True, slots=True)
class Target:
    """The most bytes, and the longest side in pixels."""

    size: int
    side: int

    def admits(self, picture: StoredFile) -> bool:
        short, long = sorted((picture.width, picture.height))
        return (
            picture.mime_type in MODEL_TYPES
            and picture.size <= self.size
            and long <= self.side
            and short >= shortest_beside(long)
        )

    def scale_for(self, width: int, height: int) -> float:
        return min(1.0, self.side / max(width, height))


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
