"""Copies the state from SQLite's file to PostgreSQL, or back, and checks the copy. The schemas say what to copy."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from bridge.model import StoreError
from bridge.store.indexing import ended_turn_texts, index_ended_turns
from bridge.store.postgres.connection import PostgresConnection, indexed_words, storable
from bridge.store.sqlite import FILE_NAME, SqliteConnection, SqliteEngine, connect, reading
from bridge.store.sqlite_backup import skip_ids
from bridge.store.sqlite_inspection import last_ids

Rows = Iterable[tuple[Any, ...]]

# Each database has its own kind of search index, which is built anew.
_SEARCH = "turn_search"
_COLUMNS = """SELECT attname::text, atttypid::int, attidentity != '' FROM pg_attribute
    WHERE attrelid = ?::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
# Each row has the statement that drops a foreign key or an index, and the one that makes it again.
_KEYS_AND_INDEXES = """
    SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
        format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname, pg_get_constraintdef(oid))
    FROM pg_constraint WHERE contype = 'f' AND conrelid = ANY(:tables::text[]::regclass[])
    UNION ALL SELECT format('DROP INDEX %s', indexrelid::regclass), pg_get_indexdef(indexrelid)
    FROM pg_index WHERE NOT indisunique AND indrelid = ANY(:tables::text[]::regclass[])"""


class _Table(NamedTuple):
    """`types` are PostgreSQL's. `counts_ids`: the database gives out its ids."""

    name: str
    columns: str
    types: Sequence[int]
    counts_ids: bool


class _Sqlite:
    def __init__(self, db: SqliteConnection) -> None:
        self._db = db

    def rows(self, table: _Table) -> Rows:
        """As PostgreSQL can hold them."""
        return (tuple(map(storable, row)) for row in self._db.execute(f"SELECT {table.columns} FROM {table.name}"))

    def add(self, table: _Table, rows: Rows) -> None:
        marks = ", ".join("?" * len(table.types))
        self._db.executemany(f"INSERT INTO {table.name} ({table.columns}) VALUES ({marks})", rows)


class _Postgres:
    def __init__(self, db: PostgresConnection) -> None:
        self._db = db

    def rows(self, table: _Table) -> Rows:
        with self._db.raw.cursor().copy(f"COPY {table.name} ({table.columns}) TO STDOUT BINARY".encode()) as copy:
            copy.set_types(table.types)
            yield from copy.rows()

    def add(self, table: _Table, rows: Rows) -> None:
        with self._db.raw.cursor().copy(f"COPY {table.name} ({table.columns}) FROM STDIN".encode()) as copy:
            for row in rows:
                copy.write_row(row)


class _Checksum:
    """Of rows in any order. As in Python, 1 counts the same as True."""

    def __init__(self) -> None:
        self.rows = self.value = 0

    def passing(self, rows: Rows) -> Rows:
        for row in rows:
            self.rows += 1
            # Hashed again as text, or the sum could miss two rows that have swapped a value.
            self.value += hash(str(hash(row)))
            yield row


def copied_tables(file: SqliteConnection) -> list[str]:
    query = f"""SELECT name FROM sqlite_master
        WHERE type = 'table' AND name NOT GLOB 'sqlite_*' AND name NOT GLOB '{_SEARCH}*' ORDER BY name"""
    return [name for (name,) in file.execute(query)]


def _tables(file: SqliteConnection, db: PostgresConnection) -> list[_Table]:
    tables = []
    for name in copied_tables(file):
        columns, types, counted = zip(*db.execute(_COLUMNS, (name,)), strict=True)
        tables.append(_Table(name, ", ".join(f'"{column}"' for column in columns), types, any(counted)))
    return tables


def _copy(tables: Iterable[_Table], source: _Sqlite | _Postgres, target: _Sqlite | _Postgres) -> dict[str, int]:
    """Reads each table back, and compares its rows with those that were sent. Gives how many each has."""
    counts = {}
    for table in tables:
        sent, stored = _Checksum(), _Checksum()
        target.add(table, sent.passing(source.rows(table)))
        counts[table.name] = sum(1 for _ in stored.passing(target.rows(table)))
        if (sent.rows, sent.value) != (stored.rows, stored.value):
            raise StoreError(f"the copy of the table {table.name} differs from the original")
    return counts


def load(folder: Path, db: PostgresConnection) -> dict[str, int]:
    """Replaces the state in `db`, which is in a transaction, with the file in `folder`. Gives each table's rows."""
    with reading(folder) as file:
        tables, used, target = _tables(file, db), last_ids(file), _Postgres(db)
        names = [_SEARCH, *(table.name for table in tables)]
        db.execute(f"TRUNCATE {', '.join(names)} RESTART IDENTITY")  # So a rollback takes back the sequences too.
        with _without_keys_and_indexes(db, names):
            counts = _copy(tables, _Sqlite(file), target)
            words = ((turn_id, indexed_words(text)) for turn_id, text in ended_turn_texts(file))
            target.add(_Table(_SEARCH, "turn_id, words", (), False), words)
    for name in (table.name for table in tables if table.counts_ids):
        last = "nullif(greatest(max(id), ?), 0)"
        db.execute(f"SELECT setval(pg_get_serial_sequence(?, 'id'), {last}) FROM {name}", (name, used.get(name, 0)))
    db.execute(f"ANALYZE {', '.join(names)}")
    return counts


@contextmanager
def _without_keys_and_indexes(db: PostgresConnection, tables: list[str]) -> Iterator[None]:
    """Making them afterwards is far quicker than keeping them up row by row."""
    statements = db.execute(_KEYS_AND_INDEXES, {"tables": tables}).fetchall()
    for drop, _ in statements:
        db.execute(drop)
    yield
    for _, make in statements:
        db.execute(make)


def save(db: PostgresConnection, folder: Path) -> None:
    """Writes what `db`'s transaction sees as a new SQLite state in `folder`, in a single file."""
    SqliteEngine(folder).close()
    try:
        with closing(connect(folder / FILE_NAME)) as file, file:
            file.executescript("PRAGMA journal_mode = DELETE; BEGIN")
            tables = _tables(file, db)
            _copy(tables, _Postgres(db), _Sqlite(file))
            skip_ids(file, {table.name: db.last_id(table.name) for table in tables if table.counts_ids}, 0)
            index_ended_turns(file)
    except sqlite3.Error as error:
        raise StoreError(f"cannot write {folder / FILE_NAME}: {error}") from error
