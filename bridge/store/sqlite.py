"""All that is particular to SQLite: its file, errors and full-text index, and the SQL that PostgreSQL would refuse."""

import os
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

from bridge.kit.readable import excerpt_texts, without_addresses
from bridge.model import StoreError
from bridge.records import Message
from bridge.store.connection import Connection
from bridge.store.records import load_turn_messages

T = TypeVar("T")
Error = sqlite3.Error
OpenFile = sqlite3.Connection

FILE_NAME = "dingbridge.db"
MIGRATIONS = sorted((Path(__file__).parent / "migrations").glob("*.sql"))
_REINDEXED_IN = 2

BEGIN_WRITE = "BEGIN IMMEDIATE"
LIKE_IN_ANY_CASE = "LIKE"
# Without this hint, finding the few open turns may read every ended one.
USING_OPEN_TURNS_INDEX = "INDEXED BY turns_open"
LAST_CONVERSATION_ID = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'conversations'"
TURN_MATCHES = """SELECT t.queued_at, t.conversation_id, t.id FROM turn_search(?) s JOIN turns t ON t.id = s.rowid
    ORDER BY s.rowid DESC"""
TURN_IDS_MATCHING = "SELECT rowid FROM turn_search(?) WHERE rowid BETWEEN ? AND ? ORDER BY rowid DESC"

INDEXED_CHARACTERS = 20_000
# Chinese has no spaces, so each character is indexed as a word and a query is a phrase of them.
_IDEOGRAPH = re.compile("[\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff]")


def json_text(column: str, path: str) -> str:
    return f"json_extract({column}, '$.{path}')"


def rows_changed(connection: OpenFile) -> int:
    return connection.total_changes


def is_faulty_query(error: Error) -> bool:
    """A mistake in a query has SQLite's generic error code, or no code if Python caught it first."""
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) == sqlite3.SQLITE_ERROR


def is_disk_trouble(error: Exception) -> bool:
    return isinstance(error, sqlite3.OperationalError) and not is_faulty_query(error)


def is_damage(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def connect(path: Path, mode: str = "rwc") -> OpenFile:
    uri = f"{path.absolute().as_uri()}?mode={mode}"
    connection = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False, cached_statements=256)
    connection.row_factory = sqlite3.Row
    return connection


def format_of(db: Connection) -> int:
    """0 until the first migration has run."""
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _known_format(connection: OpenFile) -> int:
    if (version := format_of(connection)) > len(MIGRATIONS):
        connection.close()
        raise StoreError(
            f"the state is in format {version}, from a newer dingbridge; this one reads up to {len(MIGRATIONS)}. "
            "Upgrade dingbridge. Nothing was changed"
        )
    return version


@contextmanager
def reading(state_dir: Path, mode: str = "ro") -> Iterator[OpenFile]:
    try:
        with closing(connect(state_dir / FILE_NAME, mode)) as connection:
            yield connection
    except Error as error:
        raise StoreError(f"cannot read {state_dir / FILE_NAME}: {error}") from error


def read_once(state_dir: Path, work: Callable[[Connection], T]) -> T:
    """For a command that reads the state whether or not a bridge is running on it."""
    if os.access(state_dir.parent, os.X_OK) and not state_dir.exists():
        raise StoreError(f"no bridge has run on {state_dir} yet")
    with reading(state_dir, mode="rw") as connection:
        if _known_format(connection) < len(MIGRATIONS):
            raise StoreError("the state is in an older format; start `dingbridge run` once to upgrade it")
        connection.execute("BEGIN")
        return work(connection)


def migrate(connection: OpenFile, state_dir: Path) -> None:
    version = _known_format(connection)
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
    if version < len(MIGRATIONS):
        scripts = "".join(script.read_text("utf-8") for script in MIGRATIONS[version:])
        with connection:
            connection.executescript(f"BEGIN; {scripts} PRAGMA user_version = {len(MIGRATIONS)}")
            if version < _REINDEXED_IN:
                _index_ended_turns(connection, state_dir)


def _spaced(text: str) -> str:
    return _IDEOGRAPH.sub(r" \g<0> ", text)


def searched_texts(messages: Iterable[Message], answer: str) -> list[str]:
    # The index keeps no copy, and removing a row needs the very text that was added: changing this needs a migration.
    texts = []
    for message in messages:
        texts += [message.envelope.text, "\n".join(excerpt_texts(message.envelope.content))]
        texts += [attachment.name for attachment in message.attachments]
    return [without_addresses(text)[:INDEXED_CHARACTERS] for text in (*texts, answer) if text]


def _document(messages: Iterable[Message], answer: str) -> str:
    return _spaced("\n".join(searched_texts(messages, answer)))


def index_turn(db: Connection, turn_id: int, messages: Iterable[Message], answer: str) -> None:
    db.execute("INSERT INTO turn_search (rowid, text) VALUES (?, ?)", (turn_id, _document(messages, answer)))


def _index_ended_turns(db: Connection, state_dir: Path) -> None:
    for turn_id, answer in db.execute("SELECT id, answer FROM turns WHERE ended_at IS NOT NULL"):
        index_turn(db, turn_id, load_turn_messages(db, turn_id, state_dir), answer)


def unindex_turn(db: Connection, turn_id: int, messages: Iterable[Message], answer: str) -> None:
    query = "INSERT INTO turn_search (turn_search, rowid, text) VALUES ('delete', ?, ?)"
    db.execute(query, (turn_id, _document(messages, answer)))


def words_in(query: str) -> list[str]:
    return re.findall(r"[^\W_]+", query)


def match_expression(query: str) -> str:
    """An FTS5 query for turns that hold every word typed, each as a prefix. Empty if there is none."""
    return " ".join(f'"{_spaced(word)}"' + ("" if _IDEOGRAPH.match(word[-1]) else "*") for word in words_in(query))
