"""Reading a database of any format without changing it, whether or not a bridge is running on it."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from bridge.model import StoreError
from bridge.store.database import FILE_NAME, MIGRATIONS
from bridge.store.pairings import Pairing


@contextmanager
def reading(state_dir: Path) -> Iterator[sqlite3.Connection]:
    path = state_dir / FILE_NAME
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as db:
            yield db
    except sqlite3.Error as error:
        raise StoreError(f"cannot read {path}: {error}") from error


def has_database(state_dir: Path) -> bool:
    """Does not open it, since SQLite deletes a WAL that it finds beside an empty file."""
    path = state_dir / FILE_NAME
    return path.exists() and path.stat().st_size > 0


def format_of(db: sqlite3.Connection) -> int:
    """0 until the first migration has run."""
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def verify(db: sqlite3.Connection) -> None:
    """Reads every page. Raises `StoreError` if the database is damaged, or too new for this version."""
    if (found := format_of(db)) > len(MIGRATIONS):
        raise StoreError(f"the database is in format {found}, from a newer dingbridge; upgrade dingbridge")
    if (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
        raise StoreError(f"the database is damaged: {verdict.splitlines()[-1]}")


def last_ids(db: sqlite3.Connection) -> dict[str, int]:
    """The highest id that each table has ever given out."""
    return dict(db.execute("SELECT name, seq FROM sqlite_sequence")) if format_of(db) else {}


def grants(db: sqlite3.Connection) -> list[Pairing]:
    query = "SELECT channel, kind, subject, label, code, requested_at, approved_at FROM pairings WHERE approved_at"
    return [Pairing(*row) for row in db.execute(query)] if format_of(db) else []


def note(db: sqlite3.Connection, scope: str, key: str) -> Any:
    row = db.execute("SELECT value FROM notes WHERE scope = ? AND key = ?", (scope, key)).fetchone()
    return json.loads(row[0]) if row else None
