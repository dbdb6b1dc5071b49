"""Brings a turn's pictures within a model's limits, and keeps each fitted copy beside its original."""

import asyncio
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path

import structlog

from bridge.media.disk import opened, replacing, storing
from bridge.media.pictures import check_picture
from bridge.media.targets import Target, fair_share
from bridge.model import AttachmentError, Problem, StoredFile
from bridge.settings import Limits

log = structlog.get_logger()

_MANY_PICTURES = 20
_SIDE_AMONG_MANY = 2000
_TIGHTENING = 5
_SMALLEST_THUMBNAIL_BYTES = 20_000
_painters = ThreadPoolExecutor(2, thread_name_prefix="pictures")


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
        copies = await asyncio.gather(*(_copy_or_error(pictures[index], target) for index in indexes))
        for index, copy in zip(indexes, copies, strict=True):
            results[index] = copy

    await redraw([index for index, picture in enumerate(pictures) if not alone.admits(picture)], first)
    sizes = {index: result.size for index, result in enumerate(results) if isinstance(result, StoredFile)}
    share = fair_share(sizes.values(), total)
    await redraw([index for index, size in sizes.items() if size > share], Target(share, side))
    return results


async def thumbnail(picture: StoredFile, side: int) -> StoredFile:
    """A picture that any browser shows, at most `side` pixels a side. Raises `AttachmentError`."""
    target = Target(max(_SMALLEST_THUMBNAIL_BYTES, side * side // 2), side)
    return picture if target.admits(picture) else await _copy(picture, target)


async def _copy_or_error(picture: StoredFile, target: Target) -> StoredFile | AttachmentError:
    try:
        return await _copy(picture, target)
    except AttachmentError as error:
        return error


async def _copy(picture: StoredFile, target: Target) -> StoredFile:
    # A copy that exists does not wait behind other pictures' decoding.
    if cached := await asyncio.to_thread(_cached, picture, target):
        return cached
    return await asyncio.get_running_loop().run_in_executor(_painters, copy_context().run, _make, picture, target)


def _path_of(picture: StoredFile, target: Target, extension: str) -> Path:
    return picture.path.parent / "fitted" / f"{picture.path.name}.{target.side}-{target.size}.{extension}"


def _cached(picture: StoredFile, target: Target) -> StoredFile | None:
    for extension in ("jpg", "png"):
        with suppress(OSError, AttachmentError):
            return check_picture(_path_of(picture, target, extension), sys.maxsize)
    return None


def _make(picture: StoredFile, target: Target) -> StoredFile:
    from bridge.media.redrawing import redraw  # Pillow loads only when a picture needs it.

    if cached := _cached(picture, target):
        return cached
    started = time.monotonic()
    try:
        data, extension = redraw(picture, target)
    except AttachmentError:
        raise
    except FileNotFoundError:
        raise AttachmentError(Problem.NOT_FOUND) from None
    except MemoryError:
        raise AttachmentError(Problem.TOO_MANY_PIXELS, "out of memory") from None
    except Exception as error:  # Decoders raise all sorts, and their texts name the file.
        raise AttachmentError(Problem.DAMAGED, f"{picture.mime_type}: {type(error).__name__}") from None
    path = _path_of(picture, target, extension)
    with storing():
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with opened(path.parent, folder=True) as folder, replacing(path.name, folder) as file:
            file.write(data)
        copy = check_picture(path, sys.maxsize)
    log.info(
        "media.fitted",
        original=_described(picture),
        copy=_described(copy),
        seconds=round(time.monotonic() - started, 3),
    )
    return copy


def _described(picture: StoredFile) -> str:
    return f"{picture.mime_type} {picture.width}x{picture.height} {picture.size} bytes"
