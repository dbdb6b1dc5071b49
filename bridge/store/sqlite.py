"""All that is particular to SQLite: its file, its errors and its full-text index."""

import os
import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from bridge.model import StoreError
from bridge.store.connection import Damaged, Unwritable, Values, Work, refuse_newer_format
from bridge.store.indexing import IDEOGRAPHS, index_ended_turns

T = TypeVar("T")

FILE_NAME = "dingbridge.db"
MIGRATIONS = sorted((Path(__file__).parent / "migrations").glob("*.sql"))
_REINDEXED_IN = 2
_IDEOGRAPH = re.compile(f"[{IDEOGRAPHS}]")


class SqliteConnection(sqlite3.Connection):
    def stream(self, sql: str, values: Values = ()) -> Iterable[Any]:
        return self.execute(sql, values)

    def last_id(self, table: str) -> int:
        query = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = ?"
        return int(self.execute(query, (table,)).fetchone()[0])

    def index_turn(self, turn_id: int, text: str) -> None:
        self.execute("INSERT INTO turn_search (rowid, text) VALUES (?, ?)", (turn_id, _spaced(text)))

    def unindex_turn(self, turn_id: int, text: str) -> None:
        query = "INSERT INTO turn_search (turn_search, rowid, text) VALUES ('delete', ?, ?)"
        self.execute(query, (turn_id, _spaced(text)))

    def turns_matching(self, words: Sequence[str]) -> Iterable[Any]:
        query = """SELECT t.queued_at, t.conversation_id, t.id FROM turn_search(?) s JOIN turns t ON t.id = s.rowid
            ORDER BY s.rowid DESC"""
        return self.execute(query, (_match_expression(words),))

    def turn_ids_matching(self, words: Sequence[str], first: int, last: int) -> Iterable[Any]:
        query = "SELECT rowid FROM turn_search(?) WHERE rowid BETWEEN ? AND ? ORDER BY rowid DESC"
        return self.execute(query, (_match_expression(words), first, last))


def _spaced(text: str) -> str:
    """Each ideograph is indexed as a word, and a query is a phrase of them."""
    return _IDEOGRAPH.sub(r" \g<0> ", text)


def _match_expression(words: Sequence[str]) -> str:
    return " ".join(f'"{_spaced(word)}"' + ("" if _IDEOGRAPH.match(word[-1]) else "*") for word in words)


class SqliteEngine:
    has_lost_lease = False  # No other process runs on this file.

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / FILE_NAME
        self._idle_readers: list[SqliteConnection] = []
        try:
            self._writer = connect(self._path)
            _migrate(self._writer)
        except sqlite3.Error as error:
            hint = ". Its disk may be full" if _is_disk_trouble(error) else ""
            raise StoreError(f"cannot open {self._path}: {error}{hint}") from error

    def commit(self, work: Work[T]) -> tuple[T, bool]:
        before = self._writer.total_changes
        try:
            with self._writer:
                self._writer.execute("BEGIN IMMEDIATE")
                result = work(self._writer)
        except sqlite3.Error as error:
            if _is_disk_trouble(error):
                raise Unwritable(str(error)) from error
            if _is_damage(error):
                raise Damaged(str(error)) from error
            raise
        return result, self._writer.total_changes > before

    def read(self, work: Work[T], *, is_one_query: bool = False) -> T:
        try:
            with self._reader() as reader, reader:
                if not is_one_query:
                    reader.execute("BEGIN")
                return work(reader)
        except sqlite3.Error as error:
            if _is_faulty_query(error):
                raise
            raise (Damaged if _is_damage(error) else StoreError)(str(error)) from error

    def close(self) -> None:
        for connection in (*self._idle_readers, self._writer):
            connection.close()

    @contextmanager
    def _reader(self) -> Iterator[SqliteConnection]:
        try:
            reader = self._idle_readers.pop()
        except IndexError:
            reader = connect(self._path)
        try:
            yield reader
        finally:
            self._idle_readers.append(reader)


def _is_faulty_query(error: sqlite3.Error) -> bool:
    """A mistake in a query has SQLite's generic error code, or no code if Python caught it first."""
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) == sqlite3.SQLITE_ERROR


def _is_disk_trouble(error: sqlite3.Error) -> bool:
    return isinstance(error, sqlite3.OperationalError) and not _is_faulty_query(error)


def _is_damage(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def connect(path: Path, mode: str = "rwc") -> SqliteConnection:
    connection = sqlite3.connect(
        f"{path.absolute().as_uri()}?mode={mode}",
        uri=True,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=256,
        factory=SqliteConnection,
    )
    connection.row_factory = sqlite3.Row
    return connection


def format_of(db: SqliteConnection) -> int:
    """0 until the first migration has run."""
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _known_format(connection: SqliteConnection) -> int:
    if (version := format_of(connection)) > len(MIGRATIONS):
        connection.close()
    refuse_newer_format(version, len(MIGRATIONS))
    return version


@contextmanager
def reading(state_dir: Path, mode: str = "ro") -> Iterator[SqliteConnection]:
    try:
        with closing(connect(state_dir / FILE_NAME, mode)) as connection:
            yield connection
    except sqlite3.Error as error:
        raise StoreError(f"cannot read {state_dir / FILE_NAME}: {error}") from error


def read_once(state_dir: Path, work: Work[T]) -> T:
    """For a command that reads the state whether or not a bridge is running on it."""
    if os.access(state_dir.parent, os.X_OK) and not state_dir.exists():
        raise StoreError(f"no bridge has run on {state_dir} yet")
    with reading(state_dir, mode="rw") as connection:
        if _known_format(connection) < len(MIGRATIONS):
            raise StoreError("the state is in an older format; start `dingbridge run` once to upgrade it")
        connection.execute("BEGIN")
        return work(connection)


def _migrate(connection: SqliteConnection) -> None:
    version = _known_format(connection)
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
    if version < len(MIGRATIONS):
        scripts = "".join(script.read_text("utf-8") for script in MIGRATIONS[version:])
        with connection:
            connection.executescript(f"BEGIN; {scripts} PRAGMA user_version = {len(MIGRATIONS)}")
            if version < _REINDEXED_IN:
                index_ended_turns(connection)
