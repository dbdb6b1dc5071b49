"""Brings a turn's pictures within a model's limits, and keeps each fitted copy beside its original."""

import asyncio
from collections.abc import Sequence

from bridge.media.copies import copies
from bridge.media.targets import Target, fair_share
from bridge.model import AttachmentError, StoredFile
from bridge.settings import Limits

_MANY_PICTURES = 20
_SIDE_AMONG_MANY = 2000
_TIGHTENING = 5
_SMALLEST_THUMBNAIL_BYTES = 20_000


async def fit_pictures(
    pictures: Sequence[StoredFile], limits: Limits, *, tight: bool = False
) -> list[StoredFile | AttachmentError]:
    """Gives each picture as the model may get it, or the reason why it cannot, in the same order."""
    divisor = _TIGHTENING if tight else 1
    total = limits.turn_picture_bytes // divisor
    side = min(limits.picture_side, _SIDE_AMONG_MANY) if len(pictures) > _MANY_PICTURES else limits.picture_side
    alone = Target(limits.picture_bytes // divisor, side)
    # A picture that is redrawn anyway aims at its likely share at once, which mostly saves a second decode.
    likely = (min(alone.size, int(p.size * alone.scale_for(p.width, p.height) ** 2)) for p in pictures)
    first = Target(min(alone.size, fair_share(likely, total)), side)
    results: list[StoredFile | AttachmentError] = list(pictures)

    async def redraw(indexes: list[int], target: Target) -> None:
        made = await asyncio.gather(*(_copy_or_error(pictures[index], target) for index in indexes))
        for index, copy in zip(indexes, made, strict=True):
            results[index] = copy

    await redraw([index for index, picture in enumerate(pictures) if not alone.admits(picture)], first)
    sizes = {index: result.size for index, result in enumerate(results) if isinstance(result, StoredFile)}
    share = fair_share(sizes.values(), total)
    await redraw([index for index, size in sizes.items() if size > share], Target(share, side))
    return results


async def thumbnail(picture: StoredFile, side: int) -> StoredFile:
    """A picture that any browser shows, at most `side` pixels a side. Raises `AttachmentError`."""
    target = Target(max(_SMALLEST_THUMBNAIL_BYTES, side * side // 2), side)
    return picture if target.admits(picture) else await copies().get(picture, target)


async def _copy_or_error(picture: StoredFile, target: Target) -> StoredFile | AttachmentError:
    try:
        return await copies().get(picture, target)
    except AttachmentError as error:
        return error
