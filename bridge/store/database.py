"""Runs reads and durable writes off the event loop."""

import asyncio
import queue
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from bridge.model import StoreError
from bridge.store import sqlite
from bridge.store.connection import Connection

T = TypeVar("T")
Work = Callable[[Connection], T]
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

    Writes run and resolve in the order of the calls. `failure` says why the latest one failed, until one succeeds.
    `damage` is set for good once any part of the file is found corrupt.
    """

    def __init__(self, state_dir: Path) -> None:
        self.state_dir = state_dir
        self.failure = ""
        self.damage = ""
        try:
            self._writer = sqlite.connect(state_dir / sqlite.FILE_NAME)
            sqlite.migrate(self._writer, state_dir)
        except sqlite.Error as error:
            hint = ". Its disk may be full" if sqlite.is_disk_trouble(error) else ""
            raise StoreError(f"cannot open {state_dir / sqlite.FILE_NAME}: {error}{hint}") from error
        self._loop = asyncio.get_running_loop()
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._to_retry: list[_Job] = []
        self._reading = ThreadPoolExecutor(_READERS, "store-reader")
        self._idle_readers: list[sqlite.OpenFile] = []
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

    async def read(self, work: Work[T]) -> T:
        """Runs `work` on one consistent snapshot."""

        def on_snapshot() -> T:
            try:
                reader = self._idle_readers.pop()
            except IndexError:
                reader = sqlite.connect(self.state_dir / sqlite.FILE_NAME)
            try:
                with reader:
                    reader.execute("BEGIN")
                    return work(reader)
            except StopIteration as error:
                raise _without_stop_iteration(error) from error
            finally:
                self._idle_readers.append(reader)

        try:
            return await self._loop.run_in_executor(self._reading, on_snapshot)
        except sqlite.Error as error:
            if sqlite.is_faulty_query(error):
                raise
            if sqlite.is_damage(error):
                self.damage = str(error)
            raise StoreError(str(error)) from error

    async def close(self) -> None:
        self._jobs.put(None)
        await asyncio.to_thread(self._writing.join)
        await asyncio.to_thread(self._reading.shutdown)
        for connection in (*self._idle_readers, self._writer):
            connection.close()

    def _write_forever(self) -> None:
        while True:
            batch = [self._jobs.get()]
            while len(batch) < LARGEST_BATCH and not self._jobs.empty():
                batch.append(self._jobs.get())
            jobs, self._to_retry = [*self._to_retry, *filter(None, batch)], []
            self._loop.call_soon_threadsafe(_resolve, self._commit(jobs))
            if None in batch:
                return

    def _commit(self, jobs: list[_Job]) -> list[_Outcome]:
        changes = sqlite.rows_changed(self._writer)
        try:
            with self._writer:
                self._writer.execute(sqlite.BEGIN_WRITE)
                outcomes: list[_Outcome] = [(job.future, job.work(self._writer), None) for job in jobs]
        except Exception as error:
            if sqlite.is_disk_trouble(error):
                self.failure = str(error)
                self._to_retry += [job for job in jobs if job.retries_later]
                return [(job.future, None, StoreError(str(error))) for job in jobs]
            # Commit each job alone, so that only the faulty one fails.
            if len(jobs) > 1:
                return [self._commit([job])[0] for job in jobs]
            if sqlite.is_damage(error):
                self.damage = str(error)
                return [(jobs[0].future, None, StoreError(str(error)))]
            return [(jobs[0].future, None, _without_stop_iteration(error))]
        if sqlite.rows_changed(self._writer) > changes:
            self.failure = ""
        return outcomes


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
