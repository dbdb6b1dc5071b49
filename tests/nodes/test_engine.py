"""Commits on PostgreSQL: fenced, and made exactly once whatever happens to the link."""

import asyncio

import pytest
from yarl import URL

from bridge.model import StoreError
from bridge.store.database import Database
from bridge.store.notes import Notes
from bridge.store.postgres.engine import PostgresEngine
from bridge.store.postgres.lease import Lease
from bridge.store.postgres.notifications import listen, notify
from tests.support.nodes import DatabaseLink
from tests.support.postgres import query

pytestmark = pytest.mark.slow


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture
async def join(url, tmp_path):
    opened = []

    async def join(name, address=url):
        engine = await asyncio.to_thread(PostgresEngine, address, Lease(name, 600), tmp_path)
        opened.append(Database(tmp_path, engine))
        return engine, opened[-1]

    yield join
    for database in opened:
        await database.close()


def count_up(database):
    return Notes(database, "test").change("count", lambda count: (count or 0) + 1)


async def test_nodes_that_start_together_make_the_tables_once_and_count_together(join):
    nodes = await asyncio.gather(*map(join, "abcd"))
    counts = await asyncio.gather(*(count_up(database) for _, database in nodes for _ in range(25)))
    assert sorted(counts) == list(range(1, 101))


async def test_the_database_refuses_a_commit_after_the_lease_has_gone_whatever_the_nodes_clock_says(join, url):
    _, database = await join("a")
    await count_up(database)
    query(url, "DELETE FROM nodes")
    assert not database.has_lost_lease
    with pytest.raises(StoreError, match="no longer knows its lease"):
        await count_up(database)
    assert database.has_lost_lease and query(url, "SELECT value FROM notes") == [("1",)]


@pytest.mark.parametrize("request_", [b"BEGIN", b"COMMIT"])
async def test_a_commit_counts_once_if_the_link_breaks_during_it(join, url, postgres, request_):
    link = await DatabaseLink(postgres.port).open()
    _, database = await join("a", str(URL(url).with_port(link.port)))
    for expected in (1, 2, 3):
        link.drops_answer_to = request_
        assert await count_up(database) == expected and not link.drops_answer_to
    assert query(url, "SELECT value FROM notes") == [("3",)]
    await link.close()


async def test_a_long_notification_arrives_whole_even_if_its_pieces_are_alike(join):
    (sender, database), (receiver, _) = await join("a"), await join("b")
    heard, is_listening = asyncio.Queue(), asyncio.Event()
    listening = asyncio.create_task(listen(receiver, heard.put_nowait, is_listening.set))
    await is_listening.wait()
    text = "x" * 50_000 + "\0'中"
    await database.read(lambda db: notify(db, sender, "topic", text=text))
    assert (await heard.get())["text"] == text
    listening.cancel()
    await asyncio.wait([listening])


async def test_a_read_that_always_times_out_fails_and_frees_its_reader(url, tmp_path):
    def too_slow(db):
        db.execute("SET statement_timeout = 1")
        db.execute("SELECT pg_sleep(1)")

    database = Database(tmp_path, await asyncio.to_thread(PostgresEngine, url, Lease("a", 4), tmp_path))
    reading = asyncio.create_task(database.read(too_slow))
    while not reading.done():
        await count_up(database)
        await asyncio.wait([reading], timeout=0.1)
    assert isinstance(reading.exception(), StoreError) and not database.has_lost_lease
    await database.close()
