"""Does each piece of work on a picture once, and keeps the fitted copies beside their original."""

import asyncio
import hashlib
import sys
import time
from collections.abc import Callable, Coroutine, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar, cast

import structlog

from bridge.media.decoders import DecoderLimits, Decoders
from bridge.media.disk import opened, replacing, storing
from bridge.media.jobs import Draw, DrawSheet, Examine, JobFailure
from bridge.media.legibility import Survey
from bridge.media.pictures import check_picture
from bridge.media.targets import View
from bridge.media.variants import is_read_alike_everywhere
from bridge.model import AttachmentError, Problem, StoredFile

log = structlog.get_logger()
T = TypeVar("T")

_REMEMBERED = 512
_LASTING_PROBLEMS = (Problem.DAMAGED, Problem.UNSUPPORTED, Problem.TOO_MANY_PIXELS)


class Copies:
    """Callers that want the same thing share the work, which goes on if one of them is cancelled.

    Every method raises `AttachmentError`.
    """

    def __init__(self, decoders: Decoders) -> None:
        self._decoders = decoders
        self._in_progress: dict[Hashable, asyncio.Task[Any]] = {}
        # The latest findings about pictures, and the jobs that would only fail again.
        self._remembered: dict[Hashable, Survey | bool | JobFailure] = {}

    async def is_plain(self, picture: StoredFile) -> bool:
        """Whether every server reads the file alike."""
        return await self._once(picture, lambda: asyncio.to_thread(is_read_alike_everywhere, picture))

    async def survey(self, job: Examine) -> Survey:
        return await self._once(job, lambda: self._examine(job))

    async def views(self, picture: StoredFile, views: Sequence[View]) -> list[StoredFile]:
        job = Draw(picture, tuple(views))
        return await self._once(job, lambda: self._draw(job))

    async def sheet(self, job: DrawSheet) -> StoredFile:
        return await self._once(job, lambda: self._draw_sheet(job))

    async def _once(self, job: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        outcome: object = self._remembered.get(job)
        if outcome is None:
            if job not in self._in_progress:
                self._in_progress[job] = asyncio.create_task(self._remembering(job, work))
            outcome = await asyncio.shield(self._in_progress[job])
        if isinstance(outcome, JobFailure):
            raise AttachmentError(outcome.problem, outcome.detail)
        return cast(T, outcome)

    async def _remembering(self, job: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T | JobFailure:
        outcome: T | JobFailure
        try:
            outcome = await work()
        except AttachmentError as error:
            outcome = JobFailure(error.problem, error.detail)
        finally:
            del self._in_progress[job]
        if isinstance(outcome, Survey | bool) or (
            isinstance(outcome, JobFailure) and outcome.problem in _LASTING_PROBLEMS
        ):
            self._remembered[job] = outcome
            if len(self._remembered) > _REMEMBERED:
                del self._remembered[next(iter(self._remembered))]
        return outcome

    async def _examine(self, job: Examine) -> Survey:
        started = time.monotonic()
        result = await self._decoders.run(job) or await self._decoders.run(replace(job, reduction=1))
        assert result
        survey, drawn = result
        await _keep(job.picture, drawn.items(), started)
        return survey

    async def _draw(self, job: Draw) -> list[StoredFile]:
        started = time.monotonic()
        found = await asyncio.to_thread(_find, job.picture, job.views)
        if missing := tuple(view for view in job.views if view not in found):
            drawn = await self._decoders.run(Draw(job.picture, missing))
            found |= await _keep(job.picture, zip(missing, drawn, strict=True), started)
        return [found[view] for view in job.views]

    async def _draw_sheet(self, job: DrawSheet) -> StoredFile:
        started, first = time.monotonic(), job.pictures[0]
        found = await asyncio.to_thread(_find, first, [job])
        return (found or await _keep(first, [(job, await self._decoders.run(job))], started))[job]


def copies() -> Copies:
    """Every channel and the console share one, because they share the machine's cores and memory."""
    return _copies_of(asyncio.get_running_loop())


@lru_cache(maxsize=1)
def _copies_of(_: asyncio.AbstractEventLoop) -> Copies:
    return Copies(Decoders(DecoderLimits()))


def _path_of(original: StoredFile, recipe: object, extension: str) -> Path:
    """A recipe is all that decides a copy's bytes, so the same copy always has the same name."""
    digest = hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]
    return original.path.parent / "fitted" / f"{original.path.name}.{digest}.{extension}"


def _find(original: StoredFile, recipes: Iterable[T]) -> dict[T, StoredFile]:
    found = {}
    for recipe in recipes:
        for extension in ("jpg", "png"):
            with suppress(OSError, AttachmentError):
                found[recipe] = check_picture(_path_of(original, recipe, extension), sys.maxsize)
    return found


async def _keep(original: StoredFile, drawn: Iterable[tuple[T, bytes]], started: float) -> dict[T, StoredFile]:
    saved = await asyncio.to_thread(lambda: {recipe: _save(original, recipe, data) for recipe, data in drawn})
    if saved:
        copy = ", ".join(map(_described, saved.values()))
        log.info("media.fitted", original=_described(original), copy=copy, seconds=round(time.monotonic() - started, 3))
    return saved


def _save(original: StoredFile, recipe: object, data: bytes) -> StoredFile:
    path = _path_of(original, recipe, "png" if data.startswith(b"\x89PNG") else "jpg")
    with storing():
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with opened(path.parent, folder=True) as folder, replacing(path.name, folder) as file:
            file.write(data)
        return check_picture(path, sys.maxsize)


def _described(picture: StoredFile) -> str:
    return f"{picture.mime_type} {picture.width}x{picture.height} {picture.size} bytes"
