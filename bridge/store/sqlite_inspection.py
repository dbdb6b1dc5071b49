"""Reading SQLite's file in any format without changing it, whether or not a bridge is running on it."""

from pathlib import Path

from bridge.model import StoreError
from bridge.store.sqlite import FILE_NAME, MIGRATIONS, SqliteConnection, format_of


def has_database(state_dir: Path) -> bool:
    """Does not open it, since SQLite deletes a WAL that it finds beside an empty file."""
    path = state_dir / FILE_NAME
    return path.exists() and path.stat().st_size > 0


def verify(db: SqliteConnection) -> None:
    """Reads every page. Raises `StoreError` if the database is damaged, or too new for this version."""
    if (found := format_of(db)) > len(MIGRATIONS):
        raise StoreError(f"the database is in format {found}, from a newer dingbridge; upgrade dingbridge")
    if (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
        raise StoreError(f"the database is damaged: {verdict.splitlines()[-1]}")


def last_ids(db: SqliteConnection) -> dict[str, int]:
    """The highest id that each table has ever given out."""
    return dict(db.execute("SELECT name, seq FROM sqlite_sequence")) if format_of(db) else {}
