"""The SQLite file: migrations, and reads and durable writes off the event loop."""

import asyncio
import os
import queue
import sqlite3
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from bridge.model import StoreError
from bridge.store.search import index_ended_turns

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]
_Outcome = tuple[asyncio.Future[Any], Any, Exception | None]

FILE_NAME = "dingbridge.db"
MIGRATIONS = sorted((Path(__file__).parent / "migrations").glob("*.sql"))
LARGEST_BATCH = 64
# More than one, so that a turn's read does not wait for a slow search.
_READERS = 3
_REINDEXED_IN = 2


class _Job(NamedTuple):
    work: Work[Any]
    future: asyncio.Future[Any]
    retries_later: bool


def _blames_statement(error: sqlite3.Error) -> bool:
    """SQLite gives its plain code for that, and Python's own checks give none."""
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) == sqlite3.SQLITE_ERROR


def _is_disk_trouble(error: Exception) -> bool:
    return isinstance(error, sqlite3.OperationalError) and not _blames_statement(error)


def _is_damage(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _connect(path: Path, mode: str = "rwc") -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?mode={mode}"
    connection = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False, cached_statements=256)
    connection.row_factory = sqlite3.Row
    return connection


def _version(connection: sqlite3.Connection) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        connection.close()
        raise StoreError(
            f"the state is in format {version}, from a newer dingbridge; this one reads up to {len(MIGRATIONS)}. "
            "Upgrade dingbridge. Nothing was changed"
        )
    return version


def read_once(state_dir: Path, work: Work[T]) -> T:
    """For a command that reads the state whether or not a bridge is running on it."""
    path = state_dir / FILE_NAME
    if os.access(state_dir.parent, os.X_OK) and not state_dir.exists():
        raise StoreError(f"no bridge has run on {state_dir} yet")
    try:
        with closing(_connect(path, mode="rw")) as connection:
            if _version(connection) < len(MIGRATIONS):
                raise StoreError("the state is in an older format; start `dingbridge run` once to upgrade it")
            connection.execute("BEGIN")
            return work(connection)
    except sqlite3.Error as error:
        raise StoreError(f"cannot read {path}: {error}") from error


def _migrate(connection: sqlite3.Connection, state_dir: Path) -> None:
    version = _version(connection)
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
    if version < len(MIGRATIONS):
        scripts = "".join(script.read_text("utf-8") for script in MIGRATIONS[version:])
        with connection:
            connection.executescript(f"BEGIN; {scripts} PRAGMA user_version = {len(MIGRATIONS)}")
            if version < _REINDEXED_IN:
                index_ended_turns(connection, state_dir)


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
            self._writer = _connect(state_dir / FILE_NAME)
            _migrate(self._writer, state_dir)
        except sqlite3.Error as error:
            hint = ". Its disk may be full" if _is_disk_trouble(error) else ""
            raise StoreError(f"cannot open {state_dir / FILE_NAME}: {error}{hint}") from error
        self._loop = asyncio.get_running_loop()
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._owed: list[_Job] = []
        self._reading = ThreadPoolExecutor(_READERS, "store-reader")
        self._idle_readers: list[sqlite3.Connection] = []
        self._writing = threading.Thread(target=self._write_forever, name="store-writer", daemon=True)
        self._writing.start()

    def write(self, work: Work[T], *, retry_later: bool = False) -> asyncio.Future[T]:
        """Runs `work` atomically, even if the caller stops waiting. Resolves once it is on disk.

        `retry_later` is for what happens whether or not it is written down. If the disk refuses, the caller hears so,
        and `work` is done ahead of the next write that the disk takes.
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
                reader = _connect(self.state_dir / FILE_NAME)
            try:
                with reader:
                    reader.execute("BEGIN")
                    return work(reader)
            except StopIteration as error:
                raise _fit_for_a_future(error) from error
            finally:
                self._idle_readers.append(reader)

        try:
            return await self._loop.run_in_executor(self._reading, on_snapshot)
        except sqlite3.DatabaseError as error:
            if _blames_statement(error):
                raise
            if _is_damage(error):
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
            jobs, self._owed = [*self._owed, *filter(None, batch)], []
            self._loop.call_soon_threadsafe(_resolve, self._commit(jobs))
            if None in batch:
                return

    def _commit(self, jobs: list[_Job]) -> list[_Outcome]:
        changes = self._writer.total_changes
        try:
            with self._writer:
                self._writer.execute("BEGIN IMMEDIATE")
                outcomes: list[_Outcome] = [(job.future, job.work(self._writer), None) for job in jobs]
        except Exception as error:
            if _is_disk_trouble(error):
                self.failure = str(error)
                self._owed += [job for job in jobs if job.retries_later]
                return [(job.future, None, StoreError(str(error))) for job in jobs]
            # One job's own fault must not fail those that shared its commit.
            if len(jobs) > 1:
                return [self._commit([job])[0] for job in jobs]
            if _is_damage(error):
                self.damage = str(error)
                return [(jobs[0].future, None, StoreError(str(error)))]
            return [(jobs[0].future, None, _fit_for_a_future(error))]
        if self._writer.total_changes > changes:
            self.failure = ""
        return outcomes


def _fit_for_a_future(error: Exception) -> Exception:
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
