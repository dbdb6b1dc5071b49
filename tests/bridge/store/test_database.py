import asyncio
import sqlite3
from contextlib import closing

import pytest

from bridge.model import StoreError
from bridge.store.database import Database
from bridge.store.sqlite import FILE_NAME


def insert(key):
    return lambda db: db.execute("INSERT INTO notes VALUES ('s', ?, '1')", (key,)).rowcount


async def test_writes_are_durable_ordered_and_one_failure_spares_the_rest(tmp_path):
    database = Database(tmp_path)
    modes = await database.write(
        lambda db: [db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("journal_mode", "synchronous")]
    )
    assert modes == ["wal", 2]
    results = await asyncio.gather(*(database.write(insert(key)) for key in "abac"), return_exceptions=True)
    assert [type(result) for result in results] == [int, int, sqlite3.IntegrityError, int]
    assert await database.read(lambda db: [row[0] for row in db.execute("SELECT key FROM notes")]) == ["a", "b", "c"]
    await database.close()


async def test_a_state_from_a_newer_version_is_refused_untouched(tmp_path):
    await Database(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as db:
        db.execute("PRAGMA user_version = 999")
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(StoreError, match="newer dingbridge"):
        Database(tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


async def test_a_file_that_is_no_database_gets_a_plain_error(tmp_path):
    (tmp_path / FILE_NAME).write_text("not a database " * 100)
    with pytest.raises(StoreError, match="cannot open"):
        Database(tmp_path)


async def test_a_write_that_insists_lands_ahead_of_the_next_that_fits_and_a_faulty_one_blocks_none(tmp_path):
    def insert_large(db):
        db.execute(f"PRAGMA max_page_count = {pages}")
        db.execute("INSERT INTO notes VALUES ('s', 'owed', ?)", ("1" * 100_000,))

    database, pages = Database(tmp_path), 1
    with pytest.raises(StoreError, match="full"):
        await database.write(insert_large, retry_later=True)
    with pytest.raises(StoreError, match="full"):
        await database.write(insert("refused"))
    assert database.failure

    pages = 1_000_000
    with pytest.raises(sqlite3.OperationalError, match="no such table"):
        await database.write(lambda db: db.execute("DELETE FROM nowhere"), retry_later=True)
    assert await database.write(lambda db: [row[0] for row in db.execute("SELECT key FROM notes")]) == ["owed"]
    assert not database.failure
    await database.close()


async def test_a_read_from_a_damaged_file_is_a_store_error_and_a_faulty_query_is_not(tmp_path):
    await Database(tmp_path).close()
    database = Database(tmp_path)
    with pytest.raises(sqlite3.OperationalError, match="no such table"):
        await database.read(lambda db: db.execute("SELECT * FROM nowhere"))
    query = "SELECT (rootpage - 1) * page_size FROM sqlite_schema, pragma_page_size WHERE name = 'notes'"
    (offset,) = await database.read(lambda db: db.execute(query).fetchone())
    with (tmp_path / FILE_NAME).open("r+b") as file:
        file.seek(offset)
        file.write(b"damaged")
    with pytest.raises(StoreError, match="malformed"):
        await database.read(lambda db: db.execute("SELECT value FROM notes").fetchall())
    await database.close()
