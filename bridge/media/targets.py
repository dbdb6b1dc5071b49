"""What a picture has to be for a model to take it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from bridge.model import StoredFile

SHORTEST_SIDE = 10
WIDEST_RATIO = 200
MODEL_TYPES = ("image/jpeg", "image/png", "image/webp")
# How many times its own size each camera format takes as a JPEG.
JPEG_WEIGHT = {"image/jpeg": 1, "image/heic": 2, "image/avif": 2}
_PHOTO_BYTES_PER_PIXEL = 0.35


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

    def reduction_for_bytes(self, picture: StoredFile) -> int:
        """A photo far over its bytes will lose pixels anyway, and a whole factor is by far the cheapest way."""
        if picture.size * JPEG_WEIGHT.get(picture.mime_type, 0) <= 2 * self.size:
            return 1
        affordable = max(1, self.size) / _PHOTO_BYTES_PER_PIXEL
        return max(1, int(math.sqrt(picture.width * picture.height / affordable)))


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
