import pytest

from bridge.store.database import Database
from bridge.store.history import TOP, History
from tests.support.large_state import COMMON, COMMON_CHINESE, LONG_CONVERSATION, RARE, seed

CONVERSATIONS, TURNS = 25, 250


@pytest.fixture
async def database(tmp_path):
    await seed(tmp_path, CONVERSATIONS, TURNS)
    database = Database(tmp_path)
    yield database
    await database.close()


@pytest.fixture
def history(database):
    return History(database)


async def every_page(history, query=""):
    found, after = [], TOP
    while page := await history.conversations(4, query, after):
        found += page
        after = page[-1].position
    return found


@pytest.mark.parametrize("query", ["", COMMON, COMMON_CHINESE, "person"])
async def test_paging_gives_each_conversation_once_and_the_latest_first(history, query):
    found = await every_page(history, query)
    assert [listed.heading.id for listed in found] == [LONG_CONVERSATION, *range(CONVERSATIONS, 1, -1)]


async def test_conversations_of_the_same_moment_are_not_skipped(database, history):
    await database.write(lambda db: db.execute("UPDATE conversations SET updated_at = 1").rowcount)
    assert len(await every_page(history)) == CONVERSATIONS


async def test_a_search_finds_words_by_their_start_and_names_the_turn(history):
    assert [(each.heading.id, each.found_turn) for each in await every_page(history, "item137")] == [(14, 137)]
    assert [each.heading.id for each in await every_page(history, RARE[:4].upper())] == [1]
    assert [each.heading.id for each in await every_page(history, "Person 17")] == [17]


@pytest.mark.parametrize("query", ["%", "_", "\\", '"', "NEAR(a b)", "' OR 1 --"])
async def test_a_search_is_only_ever_text(history, query):
    assert await every_page(history, query) == []


async def test_paging_back_through_a_transcript_gives_each_turn_once(history):
    page = await history.transcript(LONG_CONVERSATION, 7)
    turns = page.entries
    while page.earlier:
        page = await history.transcript(LONG_CONVERSATION, 7, page.earlier)
        assert 0 < len(page.entries) <= 7
        turns = page.entries + turns
    assert [turn.id for turn in turns] == [*range(1, 10), *range(10, TURNS + 1, 10)]


async def test_the_latest_page_holds_every_waiting_turn_in_the_order_of_the_queue(database, history):
    queue = "UPDATE turns SET state = 'queued', sent_at = NULL, ended_at = NULL, rank = -id WHERE id < 4"
    await database.write(lambda db: db.execute(queue).rowcount)
    assert [turn.id for turn in (await history.transcript(LONG_CONVERSATION, 2)).entries] == [240, 250, 3, 2, 1]
    assert await history.busy_conversations() == {LONG_CONVERSATION}
