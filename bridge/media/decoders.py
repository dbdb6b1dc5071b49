"""Decides where and when each job runs, so that no picture can exhaust, crash or stall the bridge.

A job gets a process of its own, with caps on memory and time. The exception is an ordinary JPEG photo, whose cost is
known from its header: it runs on a thread, which saves the time that a process takes to start.
"""

import asyncio
import os
import pickle
import resource
import signal
import sys
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, cast
from weakref import WeakValueDictionary

from bridge.media.disk import storing
from bridge.media.jobs import Job, JobFailure, outcome_of
from bridge.media.variants import is_single_scan_jpeg
from bridge.model import AttachmentError, Problem, StoredFile
from bridge.settings import MB, MIB

T = TypeVar("T")

_THREADS = 2
_MOST_CORES = 8
_THREAD_PIXELS = 13_000_000
_THREAD_FILE_BYTES = 25 * MB
_LARGE_MEMORY = 256 * MIB
# The memory that decoding takes at its peak, working copies included.
_BYTES_PER_PIXEL = {"image/webp": 18, "image/avif": 14, "image/heic": 12}
_USUAL_BYTES_PER_PIXEL = 9
_PIXELS_PER_CPU_SECOND = 3_000_000


@dataclass(frozen=True, slots=True)
class DecoderLimits:
    """What one process may use. A large picture gets more CPU time, in proportion to its pixels."""

    memory: int = 2048 * MIB
    cpu_seconds: int = 10
    seconds: float = 180


class _JobSlots:
    """Limits how many jobs run at once. Conversations take turns, so that one's many pictures hold up no other."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._all = asyncio.Semaphore(count)
        self._by_folder: WeakValueDictionary[Path, asyncio.Semaphore] = WeakValueDictionary()

    @asynccontextmanager
    async def one_for(self, picture: StoredFile) -> AsyncIterator[None]:
        own = self._by_folder.setdefault(picture.path.parent, asyncio.Semaphore(self._count))
        async with own, self._all:
            yield


class Decoders:
    """Photos, large pictures and all others queue apart, so that a slow kind does not delay a quick one."""

    def __init__(self, limits: DecoderLimits) -> None:
        cores = min(_MOST_CORES, max(_THREADS, os.cpu_count() or 1))
        self._limits = limits
        self._photos, self._large, self._others = _JobSlots(cores), _JobSlots(1), _JobSlots(cores)
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="pictures")
        self._free_threads = asyncio.Semaphore(_THREADS)

    async def run(self, job: Job[T]) -> T:
        """Raises `AttachmentError`. Cancelling it ends the job's process."""
        largest = max(job.pictures, key=_memory_for)
        if await _is_ordinary_photo(job):
            async with self._photos.one_for(largest):
                outcome = await (self._in_process(job) if self._free_threads.locked() else self._on_thread(job))
        else:
            slots = self._large if _memory_for(largest) > _LARGE_MEMORY else self._others
            async with slots.one_for(largest):
                outcome = await self._in_process(job)
        if isinstance(outcome, JobFailure):
            raise AttachmentError(outcome.problem, outcome.detail)
        return outcome

    async def _on_thread(self, job: Job[T]) -> T | JobFailure:
        async with self._free_threads:
            return await asyncio.get_running_loop().run_in_executor(self._threads, outcome_of, job)

    async def _in_process(self, job: Job[T]) -> T | JobFailure:
        picture, memory = max(job.pictures, key=_memory_for), _within_own_limits(self._limits.memory)
        pixels = sum(each.width * each.height for each in job.pictures)
        cpu_seconds = self._limits.cpu_seconds + pixels // _PIXELS_PER_CPU_SECOND
        with storing():
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "bridge.media.decoder_process"),
                *map(str, (os.getpid(), memory, cpu_seconds)),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,
            )
        try:
            async with asyncio.timeout(self._limits.seconds):
                output, _ = await process.communicate(pickle.dumps(job))
        except TimeoutError:
            return _out_of_time(picture)
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            code = await process.wait()
        outcome = cast("T | JobFailure", pickle.loads(output)) if code == 0 else _ended_early(picture, code)
        # Most decoders report a failed allocation just as they report bad data.
        is_blamed = isinstance(outcome, JobFailure) and outcome.problem in (Problem.DAMAGED, Problem.UNSUPPORTED)
        if is_blamed and _memory_for(picture) > memory:
            return JobFailure(Problem.TOO_MANY_PIXELS, "out of memory")
        return outcome


async def _is_ordinary_photo(job: Job[object]) -> bool:
    picture = job.pictures[0]
    factor = max(each for each in (1, 2, 4, 8) if each <= job.reduction)  # What a JPEG decoder can leave out.
    return (
        len(job.pictures) == 1
        and picture.mime_type == "image/jpeg"
        and picture.size <= _THREAD_FILE_BYTES
        and picture.width * picture.height <= _THREAD_PIXELS * factor**2
        and await asyncio.to_thread(is_single_scan_jpeg, picture)
    )


def _memory_for(picture: StoredFile) -> int:
    return picture.width * picture.height * _BYTES_PER_PIXEL.get(picture.mime_type, _USUAL_BYTES_PER_PIXEL)


def _within_own_limits(memory: int) -> int:
    limits = (resource.getrlimit(limit)[0] for limit in (resource.RLIMIT_DATA, resource.RLIMIT_AS))
    return min([memory, *(limit for limit in limits if limit != resource.RLIM_INFINITY)])


def _out_of_time(picture: StoredFile) -> JobFailure:
    is_large = _memory_for(picture) > _LARGE_MEMORY
    return JobFailure(Problem.TOO_MANY_PIXELS if is_large else Problem.UNSUPPORTED, f"{picture.mime_type}: out of time")


def _ended_early(picture: StoredFile, code: int) -> JobFailure:
    if code == -signal.SIGXCPU:
        return _out_of_time(picture)
    if code == -signal.SIGKILL:  # How the kernel frees memory.
        return JobFailure(Problem.TOO_MANY_PIXELS, "out of memory")
    return JobFailure(Problem.UNSUPPORTED, f"{picture.mime_type}: the decoder ended with {code}")
