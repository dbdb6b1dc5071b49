"""Makes each fitted copy once, and keeps it beside its original."""

import asyncio
import sys
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import structlog

from bridge.media.decoders import Caps, Decoders
from bridge.media.disk import opened, replacing, storing
from bridge.media.jobs import Redraw
from bridge.media.pictures import check_picture
from bridge.media.targets import Target
from bridge.model import AttachmentError, StoredFile

log = structlog.get_logger()


class Copies:
    def __init__(self, decoders: Decoders) -> None:
        self._decoders = decoders
        self._in_progress: dict[Redraw, asyncio.Task[StoredFile]] = {}

    async def get(self, picture: StoredFile, target: Target) -> StoredFile:
        """Callers that want the same copy share the work, which goes on if one of them is cancelled."""
        job = Redraw(picture, target)
        if job not in self._in_progress:
            self._in_progress[job] = asyncio.create_task(self._find_or_make(job))
            self._in_progress[job].add_done_callback(lambda _: self._forget(job))
        return await asyncio.shield(self._in_progress[job])

    def _forget(self, job: Redraw) -> None:
        task = self._in_progress.pop(job)
        if not task.cancelled():
            task.exception()  # Otherwise asyncio reports a failure that nobody waits for any more.

    async def _find_or_make(self, job: Redraw) -> StoredFile:
        if found := await asyncio.to_thread(_find, job):
            return found
        started = time.monotonic()
        copy = await asyncio.to_thread(_save, job, *await self._decoders.run(job))
        seconds = round(time.monotonic() - started, 3)
        log.info("media.fitted", original=_described(job.picture), copy=_described(copy), seconds=seconds)
        return copy


def copies() -> Copies:
    """Every channel and the console share one, because they share the machine's cores and memory."""
    return _copies_of(asyncio.get_running_loop())


@lru_cache(maxsize=1)
def _copies_of(_: asyncio.AbstractEventLoop) -> Copies:
    return Copies(Decoders(Caps()))


def _path_of(job: Redraw, extension: str) -> Path:
    original = job.picture.path
    return original.parent / "fitted" / f"{original.name}.{job.target.side}-{job.target.size}.{extension}"


def _find(job: Redraw) -> StoredFile | None:
    for extension in ("jpg", "png"):
        with suppress(OSError, AttachmentError):
            return check_picture(_path_of(job, extension), sys.maxsize)
    return None


def _save(job: Redraw, data: bytes, extension: str) -> StoredFile:
    path = _path_of(job, extension)
    with storing():
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with opened(path.parent, folder=True) as folder, replacing(path.name, folder) as file:
            file.write(data)
        return check_picture(path, sys.maxsize)


def _described(picture: StoredFile) -> str:
    return f"{picture.mime_type} {picture.width}x{picture.height} {picture.size} bytes"
