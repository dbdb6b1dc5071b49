"""Read-only queries for showing conversations to people. Each reads one page, however much is stored."""

import heapq
import json
import math
from collections.abc import Collection, Iterator
from operator import itemgetter
from pathlib import Path

from bridge.model import OutboundFile, TurnState
from bridge.records import (
    TOP,
    AttachmentRecord,
    Entry,
    Heading,
    Listed,
    PastTurn,
    Position,
    Said,
    Step,
    Transcript,
    Trouble,
)
from bridge.store import listing
from bridge.store.connection import Connection, Row
from bridge.store.database import Database
from bridge.store.outbox import IS_UNDELIVERED
from bridge.store.records import attachment_from, load_message, load_turn_messages, outgoing_from
from bridge.store.search import search

PAGE_CHARACTERS = 300_000


class History:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._files_dir = database.files_dir

    async def conversations(self, limit: int, query: str = "", after: Position = TOP) -> list[Listed]:
        """The latest first. A search covers what was said, titles and names, and puts the latest match first."""
        if query:
            return await self._database.read(lambda db: search(db, query, limit, after, self._files_dir))
        return await self._database.read(lambda db: listing.recent(db, limit, after))

    async def in_trouble(self, trouble: Trouble, limit: int, after: Position = TOP) -> list[Listed]:
        return await self._database.read(lambda db: listing.in_trouble(db, trouble, limit, after))

    async def holding(self, turn_ids: Collection[int], limit: int, after: Position = TOP) -> list[Listed]:
        return await self._database.read(lambda db: listing.holding(db, turn_ids, limit, after))

    async def undelivered_elsewhere(self, limit: int) -> list[Said]:
        query = f"SELECT * FROM outbox WHERE {IS_UNDELIVERED} AND conversation_id IS NULL ORDER BY id DESC LIMIT ?"
        return await self._database.read(
            lambda db: [_said(row, self._files_dir) for row in db.execute(query, (limit,))]
        )

    async def last_message_at(self, channel: str) -> float | None:
        """Costs a look at each of the channel's conversations."""
        row = await self._row(
            """SELECT received_at FROM messages WHERE id = (
                SELECT max((SELECT max(id) FROM messages WHERE conversation_id = c.id))
                FROM conversations c WHERE channel = ?
            )""",
            channel,
        )
        return row[0] if row else None

    async def heading(self, conversation_id: int) -> Heading | None:
        return await self._database.read(lambda db: listing.heading(db, conversation_id))

    async def transcript(
        self, conversation_id: int, limit: int, before: float = math.inf, since: float | None = None
    ) -> Transcript | None:
        """About `limit` entries, or fewer long ones. The latest page also holds every turn that has not ended."""

        def work(db: Connection) -> Transcript | None:
            if not (heading := listing.heading(db, conversation_id)):
                return None
            end = before if since is None else _page_end(db, conversation_id, since, limit)
            window = {"id": conversation_id, "before": end}
            earlier = _page_start(db, window, limit)
            if earlier and since is not None:
                earlier = min(earlier, since)
            entries = _entries(db, window | {"since": earlier or 0}, self._files_dir)
            return Transcript(heading, sorted(entries, key=_reading_order), earlier, end if end < math.inf else None)

        return await self._database.read(work)

    async def turn(self, conversation_id: int, turn_id: int) -> PastTurn | None:
        def work(db: Connection) -> PastTurn | None:
            sql = "SELECT * FROM turns WHERE id = ? AND conversation_id = ?"
            row = db.execute(sql, (turn_id, conversation_id)).fetchone()
            return _turn(db, row, self._files_dir) if row else None

        return await self._database.read(work)

    async def attachment(self, conversation_id: int, attachment_id: int) -> AttachmentRecord | None:
        row = await self._row(
            "SELECT a.* FROM attachments a JOIN messages m ON m.id = a.message"
            " WHERE a.id = ? AND m.conversation_id = ?",
            attachment_id,
            conversation_id,
        )
        return attachment_from(row, self._files_dir) if row else None

    async def sent_file(self, conversation_id: int, outbox_id: int) -> OutboundFile | None:
        row = await self._row("SELECT * FROM outbox WHERE id = ? AND conversation_id = ?", outbox_id, conversation_id)
        return outgoing_from(row, self._files_dir).reply.file if row else None

    async def fetching_conversations(self) -> set[int]:
        """Those with an attachment that is not stored yet."""
        sql = """SELECT conversation_id FROM messages
            WHERE id IN (SELECT message FROM attachments WHERE settled_at IS NULL)"""
        return await self._database.read(lambda db: {row[0] for row in db.execute(sql)})

    async def _row(self, sql: str, *values: int | str) -> Row | None:
        row: Row | None = await self._database.read(lambda db: db.execute(sql, values).fetchone())
        return row


_ENDED_TURNS = "turns WHERE conversation_id = :id AND ended_at IS NOT NULL AND queued_at < :before"
_COMMANDS = "messages WHERE conversation_id = :id AND kind != 'prompt' AND received_at < :before"
_NOTICES = "outbox WHERE conversation_id = :id AND turn_id IS NULL AND created_at < :before"
_ENTRY_SIZES = (
    f"""SELECT queued_at, length(answer) + (SELECT length(envelope) FROM messages WHERE id = asked_by)
    FROM {_ENDED_TURNS} AND queued_at >= :since""",
    f"SELECT received_at, length(envelope) FROM {_COMMANDS} AND received_at >= :since",
    f"SELECT created_at, length(reply) FROM {_NOTICES} AND created_at >= :since",
)
_LAST_TO_END = f"""
    SELECT queued_at, ended_at FROM (SELECT queued_at, ended_at FROM {_ENDED_TURNS} ORDER BY queued_at DESC LIMIT 100) t
    ORDER BY ended_at DESC LIMIT 1
"""


def _entry_sizes(db: Connection, window: dict[str, float], *, latest_first: bool) -> Iterator[tuple[float, int]]:
    """Each entry's time and size. They are merged here, since PostgreSQL would read the whole of a UNION to sort it."""
    kinds = [db.stream(f"{query} ORDER BY 1 {'DESC' if latest_first else 'ASC'}", window) for query in _ENTRY_SIZES]
    return iter(heapq.merge(*kinds, key=itemgetter(0), reverse=latest_first))


def _page_start(db: Connection, window: dict[str, float], limit: int) -> float | None:
    """The time of the page's first entry, or None if no earlier page exists.

    The page includes the turn that ended last, however many commands were typed while that turn ran.
    """
    queued_at, ended_at = db.execute(_LAST_TO_END, window).fetchone() or (0, 0)
    start, characters = math.inf, 0
    for count, (at, size) in enumerate(_entry_sizes(db, window | {"since": 0}, latest_first=True)):
        is_full = count >= limit or characters >= PAGE_CHARACTERS
        if is_full and at < start and not queued_at < start <= ended_at:
            return start
        start, characters = at, characters + size
    return None


def _page_end(db: Connection, conversation_id: int, since: float, limit: int) -> float:
    """The time of the first entry that a page beginning at `since` has no room for."""
    window, characters = {"id": conversation_id, "since": since, "before": math.inf}, 0
    for count, (at, size) in enumerate(_entry_sizes(db, window, latest_first=False)):
        if (count >= limit or characters >= PAGE_CHARACTERS) and at > since:
            return float(at)
        characters += size
    return math.inf


def _entries(db: Connection, window: dict[str, float], files_dir: Path) -> Iterator[Entry]:
    turns = f"SELECT * FROM {_ENDED_TURNS} AND queued_at >= :since"
    if window["before"] == math.inf:
        turns += " UNION ALL SELECT * FROM turns WHERE conversation_id = :id AND ended_at IS NULL"
    for row in db.execute(f"SELECT id FROM {_COMMANDS} AND received_at >= :since", window):
        yield load_message(db, row["id"], files_dir)
    for row in db.execute(f"SELECT * FROM {_NOTICES} AND created_at >= :since", window):
        yield _said(row, files_dir)
    for row in db.execute(turns, window):
        yield _turn(db, row, files_dir)


def _reading_order(entry: Entry) -> tuple[float, int]:
    """Sorts turns by when they started. Waiting turns come last, in the order of the queue."""
    if not isinstance(entry, PastTurn):
        return (entry.at if isinstance(entry, Said) else entry.received_at), 0
    return (math.inf, entry.rank) if entry.state == TurnState.QUEUED else (entry.sent_at or entry.queued_at, 0)


def _said(row: Row, files_dir: Path) -> Said:
    reply = outgoing_from(row, files_dir).reply
    return Said(row["id"], reply, row["created_at"], row["state"], row["error"], row["settled_at"])


def _turn(db: Connection, row: Row, files_dir: Path) -> PastTurn:
    steps = db.execute("SELECT at, kind, data FROM steps WHERE turn_id = ? ORDER BY at, id", (row["id"],))
    replies = db.execute(
        "SELECT * FROM outbox WHERE conversation_id = ? AND turn_id = ? ORDER BY id",
        (row["conversation_id"], row["id"]),
    )
    return PastTurn(
        **{column: row[column] for column in ("id", "outcome", "rank", "queued_at", "sent_at", "ended_at", "answer")},
        state=TurnState(row["state"]),
        origin=row["origin"],
        messages=load_turn_messages(db, row["id"], files_dir),
        steps=[Step(at, kind, json.loads(data)) for at, kind, data in steps],
        replies=[_said(reply, files_dir) for reply in replies],
    )
