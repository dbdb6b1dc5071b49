"""Runs reads and durable writes off the event loop."""

import asyncio
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from bridge.store.connection import Damaged, Engine, Unwritable, Work
from bridge.store.sqlite import SqliteEngine

T = TypeVar("T")
_Outcome = tuple[asyncio.Future[Any], Any, Exception | None]

LARGEST_BATCH = 64
# More than one, so that a turn's read does not wait for a slow search.
_READERS = 3


class _Job(NamedTuple):
    work: Work[Any]
    future: asyncio.Future[Any]
    retries_later: bool


class Database:
    """One writer thread, which commits whatever is waiting under a single sync, and a few reader threads.

    Stored paths are relative to `files_dir`, which also holds SQLite's file unless there is another `engine`.
    Writes run and resolve in the order of the calls. `failure` says why the latest one failed, until one succeeds.
    `damage` is set for good once any part of the database is found corrupt.
    """

    def __init__(self, files_dir: Path, engine: Engine | None = None) -> None:
        self.files_dir = files_dir
        self.failure = ""
        self.damage = ""
        self._engine = engine or SqliteEngine(files_dir)
        self._loop = asyncio.get_running_loop()
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._to_retry: list[_Job] = []
        self._reading = ThreadPoolExecutor(_READERS, "store-reader")
        self._writing = threading.Thread(target=self._write_forever, name="store-writer", daemon=True)
        self._writing.start()

    def write(self, work: Work[T], *, retry_later: bool = False) -> asyncio.Future[T]:
        """Runs `work` atomically, even if the caller stops waiting. Resolves once it is on disk.

        Use `retry_later` to record something that has happened anyway, such as a sent reply. If the disk refuses it,
        the caller still gets the error, and `work` is tried again before each later write until it is stored.
        """
        future = self._loop.create_future()
        self._jobs.put(_Job(work, future, retry_later))
        return future

    async def read(self, work: Work[T], *, is_one_query: bool = False) -> T:
        """Runs `work` on one consistent snapshot."""

        def on_snapshot() -> T:
            try:
                return self._engine.read(work, is_one_query=is_one_query)
            except StopIteration as error:
                raise _without_stop_iteration(error) from error

        try:
            return await self._loop.run_in_executor(self._reading, on_snapshot)
        except Damaged as error:
            self.damage = str(error)
            raise

    def read_in_order(self, work: Work[T]) -> asyncio.Future[T]:
        """A read that is queued as a write, so that it sees all earlier writes and resolves before later ones."""
        return self.write(work)

    @property
    def has_lost_lease(self) -> bool:
        """Whether other nodes may have taken over this one's work."""
        return self._engine.has_lost_lease

    async def close(self) -> None:
        self._jobs.put(None)
        await asyncio.to_thread(self._writing.join)
        await asyncio.to_thread(self._reading.shutdown)
        self._engine.close()

    def _write_forever(self) -> None:
        while True:
            batch = [self._jobs.get()]
            while len(batch) < LARGEST_BATCH and not self._jobs.empty():
                batch.append(self._jobs.get())
            jobs, self._to_retry = [*self._to_retry, *filter(None, batch)], []
            if jobs:
                self._loop.call_soon_threadsafe(_resolve, self._commit(jobs))
            if None in batch:
                return

    def _commit(self, jobs: list[_Job]) -> list[_Outcome]:
        try:
            results, has_written = self._engine.commit(lambda db: [job.work(db) for job in jobs])
        except Unwritable as error:
            self.failure = str(error)
            self._to_retry += [job for job in jobs if job.retries_later]
            return [(job.future, None, Unwritable(str(error))) for job in jobs]
        except Exception as error:
            # Commit each job alone, so that only the faulty one fails.
            if len(jobs) > 1:
                return [self._commit([job])[0] for job in jobs]
            if isinstance(error, Damaged):
                self.damage = str(error)
            return [(jobs[0].future, None, _without_stop_iteration(error))]
        if has_written:
            self.failure = ""
        return [(job.future, result, None) for job, result in zip(jobs, results, strict=True)]


def _without_stop_iteration(error: Exception) -> Exception:
    """A future refuses `StopIteration`, and would then never resolve."""
    return RuntimeError("a query raised StopIteration") if isinstance(error, StopIteration) else error


def _resolve(outcomes: list[_Outcome]) -> None:
    for future, result, error in outcomes:
        if future.done():
            continue
        if error:
            future.set_exception(error)
        else:
            future.set_result(result)
