"""Making the tables, and reading them from a command."""

from pathlib import Path
from typing import TypeVar

from bridge.model import StoreError
from bridge.store.connection import Work, refuse_newer_format
from bridge.store.postgres.connection import PostgresConnection, connected
from bridge.store.sqlite import MIGRATIONS
from bridge.texts.operating import phrase

T = TypeVar("T")

# The formats of both databases have the same numbers.
FORMAT = len(MIGRATIONS)
_SCRIPT = Path(__file__).with_name("schema.sql")


def format_of(db: PostgresConnection) -> int:
    """0 while there are no tables. Raises `StoreError` for a newer format."""
    query = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'dingbridge'"
    if not db.execute(query).fetchone():
        return 0
    (found,) = db.execute("SELECT format FROM dingbridge").fetchone()
    refuse_newer_format(found, FORMAT)
    if found < FORMAT:
        raise StoreError(f"database: it is in format {found}, for which this dingbridge has no migration")
    return int(found)


def has_state(db: PostgresConnection) -> bool:
    """False while it holds no more than what a node writes by starting."""
    query = """SELECT EXISTS (SELECT FROM pairings WHERE approved_at IS NOT NULL)
        OR EXISTS (SELECT FROM schedules) OR EXISTS (SELECT FROM outbox WHERE state = 'pending')"""
    return bool(format_of(db) and (db.last_id("conversations") or db.execute(query).fetchone()[0]))


def refuse_other_encoding(db: PostgresConnection) -> None:
    if (encoding := db.execute("SHOW server_encoding").fetchone()[0]) != "UTF8":
        raise StoreError(phrase("nodes.encoding", encoding=encoding))


def make_tables(db: PostgresConnection) -> None:
    """Call it in a transaction. That holds a lock to its end, so nodes that start together take turns."""
    refuse_other_encoding(db)
    db.execute("SELECT pg_advisory_xact_lock(hashtext('dingbridge tables ' || current_schema()))")
    if not format_of(db):
        db.raw.execute(_SCRIPT.read_bytes())
        db.execute("INSERT INTO dingbridge (format) VALUES (?)", (FORMAT,))


def read_once(url: str, work: Work[T]) -> T:
    """For a command that reads the state whether or not a node is running on it."""
    with connected(url) as db:
        db.begin_reading()
        if not format_of(db):
            raise StoreError("no bridge has run on this database yet")
        return work(db)
