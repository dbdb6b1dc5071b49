import pytest

from bridge.model import Chat, Envelope, Excerpt, Sender
from bridge.records import TOP, AttachmentRecord, Message
from bridge.store.database import Database
from bridge.store.history import PAGE_CHARACTERS, History
from bridge.store.indexing import INDEXED_CHARACTERS, index_turn, searched_texts, unindex_turn
from bridge.store.records import load_turn_messages
from tests.support.large_state import COMMON, COMMON_CHINESE, LONG_CONVERSATION, RARE, seed

CONVERSATIONS, TURNS = 25, 250


@pytest.fixture
async def database(tmp_path, open_engine, monkeypatch):
    await seed(tmp_path, CONVERSATIONS, TURNS)
    if url := getattr(open_engine, "url", None):
        from bridge.store.postgres.copying import load
        from bridge.store.postgres.replacing import without_nodes

        monkeypatch.setattr("bridge.store.postgres.connection.SAMPLED_TURNS", TURNS // 5)  # Most lie beyond the sample.
        with without_nodes(url) as db:
            load(tmp_path, db)
    database = Database(tmp_path, open_engine())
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


async def test_words_that_are_also_in_the_title_lead_to_their_latest_turn(history):
    assert [each.found_turn for each in await every_page(history, RARE)] == [1]
    assert (await every_page(history, COMMON))[0].found_turn == TURNS


async def test_a_title_is_found_by_any_part_and_stands_where_it_was_said(history):
    found = await every_page(history, COMMON[1:])
    assert [each.heading.id for each in found] == [*range(CONVERSATIONS, 0, -1)]


@pytest.mark.parametrize("query", ["%", "_", "\\", '"', "NEAR(a b)", "' OR 1 --"])
async def test_a_search_is_only_ever_text(history, query):
    assert await every_page(history, query) == []


async def answer_with(database, turn_id, answer):
    def work(db):
        messages = load_turn_messages(db, turn_id, database.files_dir)
        unindex_turn(
            db, turn_id, messages, db.execute("SELECT answer FROM turns WHERE id = ?", (turn_id,)).fetchone()[0]
        )
        db.execute("UPDATE turns SET answer = ? WHERE id = ?", (answer, turn_id))
        index_turn(db, turn_id, messages, answer)

    await database.write(work)


async def test_chinese_is_found_by_any_run_of_its_characters(database, history):
    await answer_with(database, 23, "请把季度预算表发给Zoë，v2版")
    for query in ("预", "预算", "季度预算表", "预算 发给", "给zoë", "V2版"):
        assert places(await every_page(history, query)) == [(3, 23)], query
    for query in ("算预", "季度表", "预算 别的"):
        assert await every_page(history, query) == [], query


async def test_nul_harms_neither_a_text_nor_a_search(database, history):
    await answer_with(database, 23, "wombat\0numbat")
    for query in ("numbat", "wombat\0numbat"):
        assert (3, 23) in places(await every_page(history, query))
    assert (await history.turn(3, 23)).answer.replace("\ufffd", "\0") == "wombat\0numbat"


async def test_a_very_long_text_is_kept_whole_and_found_by_its_start(database, history):
    ideographs = "".join(map(chr, range(0x5000, 0x5000 + 10_000)))
    answer = f"wombat {'z' * 5000} {ideographs}".ljust(INDEXED_CHARACTERS) + " numbat" * 300_000
    await answer_with(database, 23, answer)
    assert (await history.turn(3, 23)).answer == answer
    for query in ("wombat", "z" * 5000, ideographs[-50:]):
        assert places(await every_page(history, query)) == [(3, 23)]
    assert await every_page(history, "numbat") == []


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


async def test_what_was_typed_while_a_turn_ran_does_not_push_its_answer_off_the_page(database, history):
    approvals = """INSERT INTO messages (conversation_id, message_id, kind, handled, envelope, received_at)
        SELECT conversation_id, '', 'command', TRUE, envelope, received_at + n.id / 4.0
        FROM messages m, (SELECT id FROM turns WHERE id <= 10) n WHERE m.id = 250"""
    await database.write(lambda db: db.execute(approvals).rowcount)
    page = await history.transcript(LONG_CONVERSATION, 7)
    assert (page.entries[0].id, len(page.entries)) == (250, 11)
    assert (await history.transcript(LONG_CONVERSATION, 7, page.earlier)).entries[-1].id == 240


async def test_long_answers_make_short_pages(database, history):
    lengthen = "UPDATE turns SET answer = ? WHERE id IN (230, 240)"
    await database.write(lambda db: db.execute(lengthen, ("a" * PAGE_CHARACTERS,)).rowcount)
    latest = await history.transcript(LONG_CONVERSATION, 7)
    previous = await history.transcript(LONG_CONVERSATION, 7, latest.earlier)
    assert [[turn.id for turn in page.entries] for page in (previous, latest)] == [[230], [240, 250]]


async def change(database, *statements):
    await database.write(lambda db: [db.execute(each).rowcount for each in statements])


def places(found):
    return [(each.heading.id, each.found_turn) for each in found]


async def test_paging_on_through_a_transcript_gives_each_turn(history):
    page = await history.transcript(LONG_CONVERSATION, 7, since=0)
    turns = page.entries
    while page.later:
        page = await history.transcript(LONG_CONVERSATION, 7, since=page.later)
        assert len(page.entries) == 7
        turns += page.entries
    assert list(dict.fromkeys(turn.id for turn in turns)) == [*range(1, 10), *range(10, TURNS + 1, 10)]


async def test_filters_give_each_conversation_once_at_its_latest_trouble(database, history):
    await change(
        database,
        "UPDATE turns SET state = 'failed' WHERE id IN (21, 23, 55)",
        "UPDATE turns SET state = 'interrupted' WHERE id = 40",
        "UPDATE outbox SET state = 'undeliverable' WHERE id IN (31, 32, 77)",
        "UPDATE outbox SET conversation_id = NULL WHERE id = 77",
    )
    first = await history.in_trouble("failed", 2)
    assert places(first + await history.in_trouble("failed", 2, first[-1].position)) == [(6, 55), (1, 40), (3, 23)]
    (undelivered,) = await history.in_trouble("undelivered", 9)
    assert (undelivered.found_turn, undelivered.is_undelivered) == (32, True)
    assert [said.id for said in await history.undelivered_elsewhere(9)] == [77]


async def test_the_reference_of_a_merged_turn_leads_to_the_turn_that_took_it_in(database, history):
    await change(database, "INSERT INTO merged_turns VALUES (900, 23)")
    assert places(await history.holding([900, 901], 9)) == [(3, 23)]


async def test_a_word_that_is_also_in_a_name_leads_to_its_turn_with_the_words_around_it(database, history):
    await change(database, "UPDATE conversations SET chat_title = 'item137 fans' WHERE id IN (14, 20)")
    found = await every_page(history, "Item137")
    assert places(found) == [(20, None), (14, 137)]
    assert (found[1].match.before[0], found[1].match.found) == ("…", "item137")


async def test_the_last_message_is_found_for_each_channel(database, history):
    (latest,) = (await history.transcript(LONG_CONVERSATION, 1)).entries
    assert [await history.last_message_at(name) for name in ("team", "other")] == [latest.queued_at, None]


def test_what_is_indexed_stays_the_same_until_a_migration_fills_the_index_again():
    address = "[Image 1] /work/.dingbridge/c1/a.png"
    record = Excerpt("record", "title", (Excerpt("entry", "Ann", ("forwarded",)),))
    envelope = Envelope("m", Chat("c"), Sender("s"), (f"own\n{address}", record), Excerpt("quote", "", ("quoted",)))
    message = Message(1, envelope, 0, [AttachmentRecord(1, "file", "a.txt")])
    answer = f"{address}\n- {address}\n[File 1] .dingbridge/c1/a.txt\n- [Image 2] /tmp/mine.png"
    assert searched_texts([message], answer) == ["own", "forwarded\nquoted", "a.txt", "- [Image 2] /tmp/mine.png"]
