"""The two schemas agree, and a state goes from one to the other and back unchanged."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from bridge.model import StoreError
from bridge.store.postgres.connection import connected
from bridge.store.postgres.copying import copied_tables, load, save
from bridge.store.postgres.replacing import without_nodes
from bridge.store.postgres.schema import has_state
from bridge.store.sqlite import FILE_NAME, SqliteEngine, reading
from bridge.store.sqlite_inspection import last_ids
from tests.support.postgres import query

pytestmark = pytest.mark.slow

ONLY_FOR_NODES = {"dingbridge", "nodes", "shares", "mail", "listeners"}
AS_IN_SQLITE = {"bigint": "INTEGER", "integer": "INTEGER", "boolean": "INTEGER", "double precision": "REAL"}
SAMPLES = {"INTEGER": 1, "REAL": 0.1 + 0.2, "TEXT": "\\N\t改前\r\n\\.\n'😀"}
DEFINITIONS = """SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'
    UNION SELECT conname || pg_get_constraintdef(oid) FROM pg_constraint WHERE contype = 'f' ORDER BY 1"""


@pytest.fixture
def url(postgres):
    with without_nodes(url := postgres.new_database()):
        return url


@pytest.fixture
def state(tmp_path):
    """A stored state, with a row of awkward values in each table that it leaves empty."""
    shutil.copytree(Path(__file__).parents[1] / "states/2", folder := tmp_path / "state")
    SqliteEngine(folder).close()
    with closing(sqlite3.connect(folder / FILE_NAME)) as db, db:
        for table in copied_tables(db):
            if not db.execute(f"SELECT 1 FROM {table}").fetchone():
                row = [SAMPLES[column[2]] for column in db.execute(f"PRAGMA table_info({table})")]
                db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
        db.execute("UPDATE sqlite_sequence SET seq = seq + 5000000000")  # As if the latest rows had been deleted.
    return folder


def contents(folder):
    with reading(folder) as db:
        rows = {table: set(map(tuple, db.execute(f"SELECT * FROM {table}"))) for table in copied_tables(db)}
        return rows, last_ids(db), list(map(tuple, db.turns_matching(["改前"])))


def test_both_schemas_have_the_same_tables_and_columns(url, tmp_path):
    SqliteEngine(tmp_path).close()
    with reading(tmp_path) as db:
        in_sqlite = {
            table: [
                (each["name"], each["type"], not (each["notnull"] or each["pk"]), each["dflt_value"] is not None)
                for each in db.execute(f"PRAGMA table_info({table})")
            ]
            for table in copied_tables(db)
        }
    in_postgres = {}
    columns = """SELECT table_name, column_name, data_type, is_nullable = 'YES', column_default IS NOT NULL
        FROM information_schema.columns WHERE table_schema = 'public' ORDER BY ordinal_position"""
    for table, name, kind, *rest in query(url, columns):
        if table not in {*ONLY_FOR_NODES, "turn_search"}:
            in_postgres.setdefault(table, []).append((name, AS_IN_SQLITE.get(kind, kind.upper()), *rest))
    assert "conversations" in in_sqlite and in_postgres == in_sqlite


def test_a_state_comes_back_from_postgres_as_it_was(url, state, tmp_path):
    definitions = query(url, DEFINITIONS)
    with without_nodes(url) as db:
        assert all(load(state, db).values())
    assert query(url, DEFINITIONS) == definitions
    with connected(url) as db:
        db.begin_reading()
        assert list(db.turns_matching(["改前"])) == contents(state)[2] != []
        assert db.last_id("steps") == db.execute("SELECT max(id) FROM steps").fetchone()[0]
        save(db, tmp_path)
    assert contents(tmp_path) == contents(state)


def test_nul_is_replaced_as_a_node_would(url, state):
    with closing(sqlite3.connect(state / FILE_NAME)) as db, db:
        db.execute("UPDATE conversations SET title = ?", ("a\0b",))
    with without_nodes(url) as db:
        load(state, db)
    assert query(url, "SELECT DISTINCT title FROM conversations") == [("a\ufffdb",)]


def test_a_copy_with_one_changed_value_is_refused_and_leaves_nothing(url, state):
    query(
        url,
        """CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.cost = 7; RETURN NEW; END $$;
        CREATE TRIGGER spoil BEFORE INSERT ON usage FOR EACH ROW EXECUTE FUNCTION spoil()""",
    )
    with pytest.raises(StoreError, match="usage differs"), without_nodes(url) as db:
        load(state, db)
    with connected(url) as db:
        assert not has_state(db)
