"""Read-only queries for showing conversations to people. Each reads one page, however much is stored."""

import bisect
import heapq
import json
import math
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter
from pathlib import Path

from bridge.model import Chat, OutboundFile, TurnState
from bridge.records import TOP, AttachmentRecord, Entry, Heading, Listed, PastTurn, Position, Said, Step, Transcript
from bridge.store.connection import Connection, Row
from bridge.store.database import Database
from bridge.store.records import attachment_from, load_message, load_turn_messages, outgoing_from
from bridge.store.sqlite import LIKE_IN_ANY_CASE, TURN_MATCHES, match_expression

PREVIEW_PICTURES = 3
PREVIEW_MESSAGES = 10
PAGE_CHARACTERS = 300_000


class History:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._state_dir = database.state_dir

    async def conversations(self, limit: int, query: str = "", after: Position = TOP) -> list[Listed]:
        """The latest first. A search covers what was said, titles and names, and puts the latest match first."""

        def work(db: Connection) -> list[Listed]:
            places = _found(db, query, after) if query else _recent(db, after)
            return [listed for place in list(islice(places, limit)) if (listed := _listed(db, *place))]

        return await self._database.read(work)

    async def heading(self, conversation_id: int) -> Heading | None:
        return await self._database.read(lambda db: _heading(db, conversation_id))

    async def transcript(self, conversation_id: int, limit: int, before: float = math.inf) -> Transcript | None:
        """About `limit` entries, or fewer long ones. The latest page also holds every turn that has not ended."""

        def work(db: Connection) -> Transcript | None:
            if not (heading := _heading(db, conversation_id)):
                return None
            window = {"id": conversation_id, "before": before}
            earlier = _page_start(db, window, limit)
            entries = _entries(db, window | {"since": earlier or 0}, self._state_dir)
            return Transcript(heading, sorted(entries, key=_reading_order), earlier)

        return await self._database.read(work)

    async def turn(self, conversation_id: int, turn_id: int) -> PastTurn | None:
        def work(db: Connection) -> PastTurn | None:
            sql = "SELECT * FROM turns WHERE id = ? AND conversation_id = ?"
            row = db.execute(sql, (turn_id, conversation_id)).fetchone()
            return _turn(db, row, self._state_dir) if row else None

        return await self._database.read(work)

    async def attachment(self, conversation_id: int, attachment_id: int) -> AttachmentRecord | None:
        row = await self._row(
            "SELECT a.* FROM attachments a JOIN messages m ON m.id = a.message"
            " WHERE a.id = ? AND m.conversation_id = ?",
            attachment_id,
            conversation_id,
        )
        return attachment_from(row, self._state_dir) if row else None

    async def sent_file(self, conversation_id: int, outbox_id: int) -> OutboundFile | None:
        row = await self._row("SELECT * FROM outbox WHERE id = ? AND conversation_id = ?", outbox_id, conversation_id)
        return outgoing_from(row, self._state_dir).reply.file if row else None

    async def fetching_conversations(self) -> set[int]:
        """Those with an attachment that is not stored yet."""
        sql = """SELECT conversation_id FROM messages
            WHERE id IN (SELECT message FROM attachments WHERE settled_at IS NULL)"""
        return await self._database.read(lambda db: {row[0] for row in db.execute(sql)})

    async def _row(self, sql: str, *values: int) -> Row | None:
        row: Row | None = await self._database.read(lambda db: db.execute(sql, values).fetchone())
        return row


# The list

_Place = tuple[Position, int | None]


def _recent(db: Connection, after: Position) -> Iterator[_Place]:
    sql = "SELECT updated_at, id FROM conversations WHERE (updated_at, id) < (?, ?) ORDER BY updated_at DESC, id DESC"
    return ((Position(*row), None) for row in db.execute(sql, after))


def _found(db: Connection, query: str, after: Position) -> Iterator[_Place]:
    """Walks the matches from the latest, so that a word found everywhere costs no more than a rare one."""
    expression = match_expression(query)
    turns = db.execute(TURN_MATCHES, (expression,)) if expression else ()
    seen = set()
    for at, conversation_id, turn_id in heapq.merge(turns, _named(db, query), key=itemgetter(0, 1), reverse=True):
        if conversation_id not in seen:
            seen.add(conversation_id)
            if (position := Position(at, conversation_id)) < after:
                yield position, turn_id


def _named(db: Connection, query: str) -> Iterator[tuple[float, int, None]]:
    """Matches of names and titles, the latest first.

    A title comes from the first message, so its match is dated at the conversation's start, before any matching turn.
    """
    pattern = "%" + "".join("\\" + letter if letter in "\\%_" else letter for letter in query) + "%"
    held: list[Position] = []
    for updated_at, created_at, conversation_id, is_name in db.execute(_NAME_MATCHES, {"pattern": pattern}):
        bisect.insort(held, Position(updated_at if is_name else created_at, conversation_id))
        while held and held[-1] >= (updated_at, conversation_id):
            yield *held.pop(), None
    for position in reversed(held):
        yield *position, None


_MATCHES = rf"{LIKE_IN_ANY_CASE} :pattern ESCAPE '\'"
_IS_NAME = f"(chat_title {_MATCHES} OR sender_name {_MATCHES})"
_NAME_MATCHES = f"""SELECT updated_at, created_at, id, {_IS_NAME} FROM conversations
    WHERE title {_MATCHES} OR {_IS_NAME} ORDER BY updated_at DESC, id DESC"""
_RUNNING = "SELECT state FROM turns WHERE conversation_id = ? AND ended_at IS NULL AND state = 'running'"
_LATEST = "SELECT state FROM turns WHERE conversation_id = ? ORDER BY id DESC LIMIT 1"
_PREVIEWS = f"""
    SELECT id FROM attachments WHERE width > 0 AND message IN (
        SELECT id FROM messages WHERE conversation_id = ? ORDER BY id DESC LIMIT {PREVIEW_MESSAGES}
    ) ORDER BY message DESC, position LIMIT {PREVIEW_PICTURES}
"""


def _heading(db: Connection, conversation_id: int) -> Heading | None:
    if not (row := db.execute("SELECT * FROM conversations WHERE id = ?", (conversation_id,)).fetchone()):
        return None
    chat = Chat(row["chat_id"], bool(row["is_group"]), row["chat_title"])
    return Heading(
        row["id"], row["channel"], chat, row["sender_name"], row["title"], bool(row["is_current"]), row["updated_at"]
    )


def _listed(db: Connection, position: Position, found_turn: int | None) -> Listed | None:
    key = (position.conversation_id,)
    if not (heading := _heading(db, *key)):
        return None
    latest = db.execute(_RUNNING, key).fetchone() or db.execute(_LATEST, key).fetchone()
    pictures = tuple(picture for (picture,) in db.execute(_PREVIEWS, key))
    return Listed(heading, position, TurnState(latest[0]) if latest else None, pictures, found_turn)


# A transcript

_ENDED_TURNS = "turns WHERE conversation_id = :id AND ended_at IS NOT NULL AND queued_at < :before"
_COMMANDS = "messages WHERE conversation_id = :id AND kind != 'prompt' AND received_at < :before"
_NOTICES = "outbox WHERE conversation_id = :id AND turn_id IS NULL AND created_at < :before"
_ENTRY_SIZES = f"""
    SELECT queued_at, length(answer) + (SELECT length(envelope) FROM messages WHERE id = asked_by) FROM {_ENDED_TURNS}
    UNION ALL SELECT received_at, length(envelope) FROM {_COMMANDS}
    UNION ALL SELECT created_at, length(reply) FROM {_NOTICES}
    ORDER BY 1 DESC
"""
_LAST_TO_END = f"""
    SELECT queued_at, ended_at FROM (SELECT queued_at, ended_at FROM {_ENDED_TURNS} ORDER BY queued_at DESC LIMIT 100) t
    ORDER BY ended_at DESC LIMIT 1
"""


def _page_start(db: Connection, window: dict[str, float], limit: int) -> float | None:
    """The time of the page's first entry, or None if no earlier page exists.

    The page includes the turn that ended last, however many commands were typed while that turn ran.
    """
    queued_at, ended_at = db.execute(_LAST_TO_END, window).fetchone() or (0, 0)
    start, characters = math.inf, 0
    for count, (at, size) in enumerate(db.execute(_ENTRY_SIZES, window)):
        is_full = count >= limit or characters >= PAGE_CHARACTERS
        if is_full and at < start and not queued_at < start <= ended_at:
            return start
        start, characters = at, characters + size
    return None


def _entries(db: Connection, window: dict[str, float], state_dir: Path) -> Iterator[Entry]:
    turns = f"SELECT * FROM {_ENDED_TURNS} AND queued_at >= :since"
    if window["before"] == math.inf:
        turns += " UNION ALL SELECT * FROM turns WHERE conversation_id = :id AND ended_at IS NULL"
    for row in db.execute(f"SELECT id FROM {_COMMANDS} AND received_at >= :since", window):
        yield load_message(db, row["id"], state_dir)
    for row in db.execute(f"SELECT * FROM {_NOTICES} AND created_at >= :since", window):
        yield _said(row, state_dir)
    for row in db.execute(turns, window):
        yield _turn(db, row, state_dir)


def _reading_order(entry: Entry) -> tuple[float, int]:
    """Sorts turns by when they started. Waiting turns come last, in the order of the queue."""
    if not isinstance(entry, PastTurn):
        return (entry.at if isinstance(entry, Said) else entry.received_at), 0
    return (math.inf, entry.rank) if entry.state == TurnState.QUEUED else (entry.sent_at or entry.queued_at, 0)


def _said(row: Row, state_dir: Path) -> Said:
    return Said(row["id"], outgoing_from(row, state_dir).reply, row["created_at"], row["state"], row["error"])


def _turn(db: Connection, row: Row, state_dir: Path) -> PastTurn:
    steps = db.execute("SELECT at, kind, data FROM steps WHERE turn_id = ? ORDER BY at, id", (row["id"],))
    replies = db.execute(
        "SELECT * FROM outbox WHERE conversation_id = ? AND turn_id = ? ORDER BY id",
        (row["conversation_id"], row["id"]),
    )
    return PastTurn(
        **{column: row[column] for column in ("id", "outcome", "rank", "queued_at", "sent_at", "ended_at", "answer")},
        state=TurnState(row["state"]),
        origin=row["origin"],
        messages=load_turn_messages(db, row["id"], state_dir),
        steps=[Step(at, kind, json.loads(data)) for at, kind, data in steps],
        replies=[_said(reply, state_dir) for reply in replies],
    )
