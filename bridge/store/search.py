"""Finding conversations by what was said in them, by the files that the agent sent, and by titles and names."""

import bisect
import heapq
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from operator import itemgetter
from pathlib import Path

from bridge.records import Listed, Match, Position
from bridge.store.connection import LIKE_IN_ANY_CASE, Connection, json_text
from bridge.store.indexing import searched_texts, words_in
from bridge.store.listing import Find, listed, page_of
from bridge.store.records import load_turn_messages

# What comes before a match is short, so that the match itself fits on a phone.
_SHOWN_BEFORE, _SHOWN_AFTER = 24, 120
_MATCHES = rf"{LIKE_IN_ANY_CASE} :pattern ESCAPE '\'"
_IS_NAME = f"(chat_title {_MATCHES} OR sender_name {_MATCHES})"
_NAME_MATCHES = f"""SELECT updated_at, created_at, id, {_IS_NAME} FROM conversations
    WHERE title {_MATCHES} OR {_IS_NAME} ORDER BY updated_at DESC, id DESC"""
# A file can be stored after its turn was indexed, so its name is not in the index.
_FILE_NAME = json_text("reply", "file.name")
_FILE_MATCHES = f"""SELECT created_at, conversation_id, turn_id FROM outbox
    WHERE path IS NOT NULL AND {_FILE_NAME} {_MATCHES} AND conversation_id IS NOT NULL ORDER BY id DESC"""
_FILES_OF_TURN = f"SELECT {_FILE_NAME} FROM outbox WHERE conversation_id = ? AND turn_id = ? AND path IS NOT NULL"


def search(db: Connection, query: str, limit: int, after: Position, files_dir: Path) -> list[Listed]:
    """Walks the matches from the latest, so that a word found everywhere costs no more than a rare one."""
    words = words_in(query)
    like = {"pattern": "%" + re.sub(r"[\\%_]", r"\\\g<0>", query) + "%"}
    turns = db.turns_matching(words) if words else ()
    finds = heapq.merge(turns, db.stream(_FILE_MATCHES, like), _named(db, like), key=itemgetter(0, 1), reverse=True)
    places = page_of(finds, limit, after)
    by_name = [position.conversation_id for position, turn_id in places if not turn_id]
    also_said = _latest_matches(db, words, by_name) if words else {}
    rows = listed(db, [(position, turn_id or also_said.get(position.conversation_id)) for position, turn_id in places])
    return [replace(row, match=_match(db, row, query, files_dir)) if row.found_turn else row for row in rows]


def _named(db: Connection, like: dict[str, str]) -> Iterator[Find]:
    """Matches of names and titles, the latest first.

    A title comes from the first message, so its match is dated at the conversation's start, before any matching turn.
    """
    held: list[Position] = []
    for updated_at, created_at, conversation_id, is_name in db.stream(_NAME_MATCHES, like):
        bisect.insort(held, Position(updated_at if is_name else created_at, conversation_id))
        while held and held[-1] >= (updated_at, conversation_id):
            yield *held.pop(), None
    for position in reversed(held):
        yield *position, None


def _latest_matches(db: Connection, words: Sequence[str], conversation_ids: Collection[int]) -> dict[int, int]:
    """The latest matching turn of each conversation that has one, in one pass over the index."""
    turns_of = "SELECT id FROM turns WHERE conversation_id = ?"
    owners = {turn_id: each for each in conversation_ids for (turn_id,) in db.execute(turns_of, (each,))}
    latest: dict[int, int] = {}
    for (turn_id,) in db.turn_ids_matching(words, min(owners), max(owners)) if owners else ():
        if turn_id in owners:
            latest.setdefault(owners[turn_id], turn_id)
        if len(latest) == len(conversation_ids):
            break
    return latest


def _match(db: Connection, row: Listed, query: str, files_dir: Path) -> Match | None:
    """The whole query where the turn has it, or else one of its words."""
    assert row.found_turn
    (answer,) = db.execute("SELECT answer FROM turns WHERE id = ?", (row.found_turn,)).fetchone()
    texts = searched_texts(load_turn_messages(db, row.found_turn, files_dir), answer)
    texts += [name for (name,) in db.execute(_FILES_OF_TURN, (row.heading.id, row.found_turn))]
    for wanted in (query, *words_in(query)):
        for text in texts:
            if found := re.search(re.escape(wanted), text, re.IGNORECASE):
                start, end = found.span()
                before = "…" * (start > _SHOWN_BEFORE) + text[max(0, start - _SHOWN_BEFORE) : start]
                return Match(before, found[0], text[end : end + _SHOWN_AFTER])
    return None
