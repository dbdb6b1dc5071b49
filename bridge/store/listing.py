"""Pages of the list of conversations: all of them, or those in which a filter finds something."""

from collections.abc import Collection, Iterable, Iterator
from itertools import islice

from bridge.model import Chat, TurnState
from bridge.records import Heading, Listed, Position, Trouble
from bridge.store.connection import Connection
from bridge.store.outbox import IS_UNDELIVERED

PREVIEW_PICTURES = 3
PREVIEW_MESSAGES = 10

# A find is a time, a conversation and maybe a turn. A place is where it puts that conversation in the list.
Find = tuple[float, int, int | None]
Place = tuple[Position, int | None]

_TROUBLES: dict[Trouble, str] = {
    "failed": """SELECT queued_at, conversation_id, id FROM turns
        WHERE state IN ('failed', 'interrupted') ORDER BY id DESC""",
    "undelivered": f"""SELECT created_at, conversation_id, turn_id FROM outbox
        WHERE {IS_UNDELIVERED} AND conversation_id IS NOT NULL ORDER BY created_at DESC, conversation_id DESC""",
}
_TURN_BY_REFERENCE = """SELECT queued_at, conversation_id, id, state FROM turns
    WHERE id = coalesce((SELECT turn_id FROM merged_turns WHERE id = :id), :id)"""
_RUNNING = "SELECT id, state FROM turns WHERE conversation_id = ? AND ended_at IS NULL AND state = 'running'"
_LATEST = "SELECT id, state FROM turns WHERE conversation_id = ? ORDER BY id DESC LIMIT 1"
_UNDELIVERED_OF_TURN = "SELECT 1 FROM outbox WHERE conversation_id = ? AND turn_id = ? AND state = 'undeliverable'"
_PREVIEWS = f"""
    SELECT id FROM attachments WHERE width > 0 AND message IN (
        SELECT id FROM messages WHERE conversation_id = ? ORDER BY id DESC LIMIT {PREVIEW_MESSAGES}
    ) ORDER BY message DESC, position LIMIT {PREVIEW_PICTURES}
"""
_FIRST_FILE = """SELECT name FROM attachments WHERE message = (
    SELECT id FROM messages WHERE conversation_id = :id AND kind = 'prompt' ORDER BY id LIMIT 1
) ORDER BY position LIMIT 1"""
# After `/resume`, the current conversation can be an older one.
_FOLLOWING = """SELECT id FROM conversations WHERE channel = :channel AND chat_id = :chat_id AND sender_id = :sender_id
    AND (id > :id OR is_current) ORDER BY id < :id, id LIMIT 1"""


def recent(db: Connection, limit: int, after: Position) -> list[Listed]:
    query = """SELECT updated_at, id FROM conversations WHERE (updated_at, id) < (?, ?)
        ORDER BY updated_at DESC, id DESC LIMIT ?"""
    return listed(db, [(Position(*row), None) for row in db.execute(query, (*after, limit))])


def in_trouble(db: Connection, trouble: Trouble, limit: int, after: Position) -> list[Listed]:
    return listed(db, page_of(db.stream(_TROUBLES[trouble]), limit, after))


def holding(db: Connection, turn_ids: Collection[int], limit: int, after: Position) -> list[Listed]:
    turns = [tuple(row)[:3] for turn_id in turn_ids for row in db.execute(_TURN_BY_REFERENCE, {"id": turn_id})]
    return listed(db, page_of(sorted(turns, reverse=True), limit, after))


def page_of(finds: Iterable[Find], limit: int, after: Position) -> list[Place]:
    """Each conversation stands at its latest find. The finds come latest first, and only those needed are read."""

    def places() -> Iterator[Place]:
        seen = set()
        for at, conversation_id, turn_id in finds:
            if conversation_id not in seen:
                seen.add(conversation_id)
                if (position := Position(at, conversation_id)) < after:
                    yield position, turn_id

    return list(islice(places(), limit))


def listed(db: Connection, places: Iterable[Place]) -> list[Listed]:
    return [row for place in places if (row := _row(db, *place))]


def heading(db: Connection, conversation_id: int) -> Heading | None:
    if not (row := db.execute("SELECT * FROM conversations WHERE id = ?", (conversation_id,)).fetchone()):
        return None
    first_file = None if row["title"] else db.execute(_FIRST_FILE, dict(row)).fetchone()
    following = None if row["is_current"] else db.execute(_FOLLOWING, dict(row)).fetchone()
    return Heading(
        **{column: row[column] for column in ("id", "channel", "sender_name", "title", "updated_at")},
        chat=Chat(row["chat_id"], bool(row["is_group"]), row["chat_title"]),
        is_current=bool(row["is_current"]),
        first_file=first_file[0] if first_file else None,
        following=following[0] if following else None,
    )


def _row(db: Connection, position: Position, found_turn: int | None) -> Listed | None:
    key = (position.conversation_id,)
    if not (head := heading(db, *key)):
        return None
    pictures = tuple(picture for (picture,) in db.execute(_PREVIEWS, key))
    found = db.execute(_TURN_BY_REFERENCE, {"id": found_turn}).fetchone()
    if not (turn := found or db.execute(_RUNNING, key).fetchone() or db.execute(_LATEST, key).fetchone()):
        return Listed(head, position, None, pictures, None)
    is_undelivered = bool(db.execute(_UNDELIVERED_OF_TURN, (*key, turn["id"])).fetchone())
    return Listed(head, position, TurnState(turn["state"]), pictures, turn["id"] if found else None, is_undelivered)
