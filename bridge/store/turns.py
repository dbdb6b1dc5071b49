"""The life of a turn: queued, running, ended."""

import asyncio
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Self

from bridge.model import Outcome, Reply, TurnState
from bridge.records import AttachmentRecord, Message, Step
from bridge.settings import ChannelSettings, Limits
from bridge.store.connection import USING_OPEN_TURNS_INDEX, Connection, Row, json_text
from bridge.store.database import Database
from bridge.store.indexing import index_turn
from bridge.store.outbox import IS_PENDING, add_replies
from bridge.store.records import (
    Conversation,
    Origin,
    Outgoing,
    SessionRecord,
    Turn,
    Wanted,
    attachment_from,
    conversation_from,
    load_message,
    load_turn_messages,
)
from bridge.store.sessions import save_session
from bridge.store.usage import Spent, add_usage

# The id of a turn that the agent began while the disk refused its row. Its replies are sent all the same.
UNSTORED = 0
_RETRY_LOOKS_BACK = 200


@dataclass(frozen=True, slots=True)
class Caps:
    waiting: int
    daily: int | None

    @classmethod
    def of(cls, limits: Limits, channel: ChannelSettings) -> Self:
        return cls(limits.waiting_messages, channel.daily_limit)


@dataclass(frozen=True, slots=True)
class Ending:
    """`suspects` are the ids of pictures that the agent may have failed on. `session` is as the turn left it.

    `successor` is the queued turn that has taken over this one's messages.
    """

    outcome: Outcome
    answer: str = ""
    replies: Sequence[Reply] = ()
    steps: Sequence[Step] = ()
    suspects: Sequence[int] = ()
    session: SessionRecord | None = None
    spent: Spent | None = None
    successor: Turn | None = None


def cap_reached(db: Connection, conversation: Conversation, sender_id: str, caps: Caps) -> str:
    """Names the limit that forbids another turn, if any. A turn that fits in the queue counts towards the daily one."""
    (waiting,) = db.execute(
        f"""SELECT count(*) FROM turns {USING_OPEN_TURNS_INDEX}
        WHERE conversation_id = ? AND ended_at IS NULL AND state = 'queued'""",
        (conversation.id,),
    ).fetchone()
    if waiting >= caps.waiting:
        return "queue_full"
    if caps.daily is None:
        return ""
    (used,) = db.execute(
        """INSERT INTO daily_use VALUES (?, ?, ?, 1) ON CONFLICT (channel, sender_id) DO UPDATE SET day = excluded.day,
        messages = CASE WHEN daily_use.day = excluded.day THEN daily_use.messages + 1 ELSE 1 END RETURNING messages""",
        (conversation.channel, sender_id, date.today().isoformat()),
    ).fetchone()
    return "daily_limit" if used > caps.daily else ""


def add_turn(
    db: Connection, conversation: Conversation, messages: list[Message], asked_by: Message, agents: Sequence[str]
) -> Turn:
    """`agents` are those offered in its chat."""
    now, agent = time.time(), conversation.agent_among(agents)
    origin: Origin = trigger.origin if (trigger := asked_by.envelope.trigger) else "person"
    (turn_id,) = db.execute(
        "INSERT INTO turns (conversation_id, asked_by, rank, queued_at, agent, origin, plans)"
        " VALUES (?, ?, ?, ?, ?, ?, ?) RETURNING id",
        (conversation.id, asked_by.id, asked_by.id, now, agent, origin, conversation.is_planning),
    ).fetchone()
    turn = Turn(turn_id, conversation, messages, asked_by, now, origin, agent)
    _link_messages(db, turn)
    return turn


def _link_messages(db: Connection, turn: Turn) -> None:
    rows = [(turn.id, position, message.id) for position, message in enumerate(turn.messages)]
    on_conflict = "ON CONFLICT (turn_id, position) DO UPDATE SET message = excluded.message"
    db.executemany(f"INSERT INTO turn_messages VALUES (?, ?, ?) {on_conflict}", rows)


def _save_merge(db: Connection, turn: Turn) -> None:
    """Part of the commit that starts or ends a turn, so that no absorbed message can also run by itself."""
    if turn.absorbed:
        db.executemany("DELETE FROM turns WHERE id = ?", [(absorbed,) for absorbed in turn.absorbed])
        merged = [(absorbed, turn.id) for absorbed in turn.absorbed]
        on_conflict = "ON CONFLICT (id) DO UPDATE SET turn_id = excluded.turn_id"
        db.executemany(f"INSERT INTO merged_turns SELECT ?, id FROM turns WHERE id = ? {on_conflict}", merged)
        db.execute("UPDATE turns SET asked_by = ? WHERE id = ?", (turn.asked_by.id, turn.id))
    if len(turn.messages) > 1:
        _link_messages(db, turn)


def _add_steps(db: Connection, turn_id: int, steps: Sequence[Step]) -> None:
    rows = [(step.at, step.kind, json.dumps(step.data, ensure_ascii=False), turn_id) for step in steps]
    db.executemany("INSERT INTO steps (at, kind, data, turn_id) SELECT ?, ?, ?, id FROM turns WHERE id = ?", rows)


def _as_queued(row: Row) -> Conversation:
    """A turn's conversation, in the mode that the turn was queued under."""
    return replace(conversation_from(row), is_planning=bool(row["plans"]))


def _turn_to_retry(db: Connection, conversation_id: int, sender_id: str, named: int | None) -> Row | None:
    """The sender's last turn. If an earlier turn failed after that one was queued, the failed turn instead."""
    turns: list[Row] = db.execute(
        f"""SELECT t.* FROM (
            SELECT id, asked_by, state, outcome, queued_at, ended_at FROM turns
            WHERE conversation_id = ? AND id <= ? AND origin != 'agent' ORDER BY id DESC LIMIT ?
        ) t JOIN messages m ON m.id = t.asked_by
        WHERE {json_text("m.envelope", "sender.id")} = ? ORDER BY t.id DESC""",
        (conversation_id, named or 1 << 62, 1 if named else _RETRY_LOOKS_BACK, sender_id),
    ).fetchall()
    if not turns or named not in (None, turns[0]["id"]):
        return None
    went_wrong = (turn for turn in turns if turn["outcome"] not in ("", "steered", "replaced", "denied", "cut_short"))
    return next((turn for turn in went_wrong if turn["ended_at"] >= turns[0]["queued_at"]), turns[0])


class Turns:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._files_dir = database.files_dir

    @property
    def has_lost_lease(self) -> bool:
        return self._database.has_lost_lease

    def start(
        self, turn: Turn, session: SessionRecord, steps: Sequence[Step], notices: Sequence[Reply]
    ) -> asyncio.Future[tuple[int | None, list[Outgoing]]]:
        """Marks it as running. Gives the id of its session's row, and the notices as stored."""

        def start(db: Connection) -> tuple[int | None, list[Outgoing]]:
            conversation = turn.conversation
            session_id = save_session(db, conversation.id, session)
            query = "UPDATE turns SET state = 'running', sent_at = ?, session_id = ? WHERE id = ?"
            db.execute(query, (time.time(), session_id, turn.id))
            _save_merge(db, turn)
            _add_steps(db, turn.id, steps)
            return session_id, add_replies(db, self._files_dir, conversation.channel, conversation.id, notices)

        return self._database.write(start)

    async def last_sent_to(self, agent: str, process_key: str, agents_id: str) -> Turn | None:
        """The latest turn that was sent to that session, without its messages."""
        query = """SELECT c.*, t.id AS turn_id, asked_by, queued_at, session_id, plans FROM sessions s
            JOIN conversations c ON c.id = s.conversation_id JOIN turns t ON t.conversation_id = c.id
            WHERE s.agents_id = ? AND s.agent = ? AND s.process_key = ? AND t.session_id = s.id
            ORDER BY t.id DESC LIMIT 1"""

        def find(db: Connection) -> Turn | None:
            if not (row := db.execute(query, (agents_id, agent, process_key)).fetchone()):
                return None
            asked_by = load_message(db, row["asked_by"], self._files_dir)
            return Turn(row["turn_id"], _as_queued(row), [], asked_by, row["queued_at"], session_id=row["session_id"])

        return await self._database.read(find)

    async def add_unprompted(self, after_id: int) -> int | None:
        """The id of a new running turn in the session of an earlier one. None if that has been deleted."""
        now = time.time()
        query = """INSERT INTO turns (conversation_id, asked_by, rank, session_id, agent, plans, origin, state,
            queued_at, sent_at)
            SELECT conversation_id, asked_by, rank, session_id, agent, plans, 'agent', 'running', ?, ?
            FROM turns WHERE id = ? RETURNING id"""
        row = await self._database.write(lambda db: db.execute(query, (now, now, after_id)).fetchone())
        return row[0] if row else None

    async def set_draft(self, turn_id: int, text: str) -> None:
        """What the agent has written so far. The turn's ending replaces it."""
        query = "UPDATE turns SET answer = ? WHERE id = ? AND ended_at IS NULL"
        await self._database.write(lambda db: db.execute(query, (text, turn_id)).rowcount)

    async def set_handle(self, turn_id: int, handle: str) -> None:
        query = "UPDATE turns SET handle = ? WHERE id = ?"
        await self._database.write(lambda db: db.execute(query, (handle, turn_id)).rowcount)

    async def set_preparing(self, turn_id: int, is_preparing: bool) -> None:
        query = "UPDATE turns SET is_preparing = ? WHERE id = ?"
        await self._database.write(lambda db: db.execute(query, (is_preparing, turn_id)).rowcount)

    async def add_steps(self, turn_id: int, steps: Sequence[Step]) -> None:
        await self._database.write(lambda db: _add_steps(db, turn_id, steps), retry_later=True)

    async def end(self, turn: Turn, ending: Ending) -> list[Outgoing]:
        """The ending and its replies commit together."""

        def end(db: Connection) -> list[Outgoing]:
            now, conversation = time.time(), turn.conversation
            if not db.execute(
                "UPDATE turns SET state = ?, outcome = ?, answer = ?, ended_at = ? WHERE id = ? AND ended_at IS NULL",
                (ending.outcome.state, ending.outcome, ending.answer, now, turn.id),
            ).rowcount:
                return []
            db.execute("UPDATE conversations SET updated_at = ? WHERE id = ?", (now, conversation.id))
            _save_merge(db, turn)
            is_open = "SELECT 1 FROM turns WHERE id = ? AND ended_at IS NULL"
            if ending.successor and db.execute(is_open, (ending.successor.id,)).fetchone():
                _save_merge(db, ending.successor)
            _add_steps(db, turn.id, ending.steps)
            if ending.spent:
                add_usage(db, turn, ending.spent)
            if ending.session:
                save_session(db, conversation.id, ending.session)
            db.executemany("UPDATE attachments SET is_suspect = TRUE WHERE id = ?", zip(ending.suspects))
            index_turn(db, turn.id, turn.messages, ending.answer)
            return add_replies(db, self._files_dir, conversation.channel, conversation.id, ending.replies)

        return await self._database.write(end, retry_later=True)

    async def move_to_front(self, turn_id: int) -> None:
        row = (-time.time_ns(), turn_id)
        await self._database.write(lambda db: db.execute("UPDATE turns SET rank = ? WHERE id = ?", row).rowcount)

    async def retry(
        self, conversation: Conversation, command: Message, caps: Caps, agents: Sequence[str], turn_id: int | None
    ) -> Turn | str:
        """A new turn with the messages of an earlier one, or why there is none: "none", "busy" or a cap."""
        sender_id = command.envelope.sender.id

        def retry(db: Connection) -> Turn | str:
            last = _turn_to_retry(db, conversation.id, sender_id, turn_id)
            if not last:
                return "none"
            if last["ended_at"] is None:
                return "busy"
            if cap := cap_reached(db, conversation, sender_id, caps):
                return cap
            db.execute("UPDATE messages SET handled = TRUE WHERE id = ?", (command.id,))
            db.execute(
                """UPDATE attachments SET problem = NULL
                WHERE message IN (SELECT message FROM turn_messages WHERE turn_id = ?)""",
                (last["id"],),
            )
            return add_turn(db, conversation, load_turn_messages(db, last["id"], self._files_dir), command, agents)

        return await self._database.write(retry)

    async def unfinished(self, wanted: Wanted) -> list[Turn]:
        """Running turns first, then the queued ones in order."""

        def find(db: Connection) -> list[Turn]:
            rows = db.execute(
                f"""SELECT c.*, t.id AS turn_id, asked_by, queued_at, state, handle, rank, is_preparing,
                session_id, origin, answer, agent, plans
                FROM turns t {USING_OPEN_TURNS_INDEX} CROSS JOIN conversations c
                WHERE c.id = t.conversation_id AND ended_at IS NULL ORDER BY state = 'queued', rank"""
            ).fetchall()
            return [
                Turn(
                    row["turn_id"],
                    _as_queued(row),
                    load_turn_messages(db, row["turn_id"], self._files_dir),
                    load_message(db, row["asked_by"], self._files_dir),
                    row["queued_at"],
                    row["origin"],
                    row["agent"],
                    state=TurnState(row["state"]),
                    session_id=row["session_id"],
                    handle=row["handle"],
                    draft=row["answer"],
                    alone=row["rank"] < 0,
                    is_recovered=True,
                    was_preparing=bool(row["is_preparing"]),
                    waiting_since=time.monotonic() - max(0, time.time() - row["queued_at"]),
                )
                for row in rows
                if wanted(conversation_from(row).share)
            ]

        return await self._database.read(find)

    async def unfinished_by_channel(self) -> dict[str, int]:
        """Counts turns that have not ended and replies that are not out."""
        query = f"""SELECT channel, count(*) FROM (
            SELECT channel FROM turns t {USING_OPEN_TURNS_INDEX} CROSS JOIN conversations c
            WHERE c.id = t.conversation_id AND ended_at IS NULL UNION ALL SELECT channel FROM outbox WHERE {IS_PENDING}
        ) unfinished GROUP BY channel"""
        return await self._database.read(lambda db: dict(db.execute(query).fetchall()))

    async def earlier_pictures(self, turn: Turn, limit: int) -> list[list[AttachmentRecord]]:
        """The latest pictures that the agent was sent before this turn, grouped by turn, newest turn first."""

        def find(db: Connection) -> list[list[AttachmentRecord]]:
            rows = db.execute(
                """SELECT a.*, t.id AS turn_id FROM turns t CROSS JOIN turn_messages tm CROSS JOIN attachments a
                WHERE tm.turn_id = t.id AND a.message = tm.message
                AND t.conversation_id = ? AND t.id != ? AND t.sent_at IS NOT NULL AND a.width > 0
                ORDER BY t.id DESC, tm.position, a.position LIMIT ?""",
                (turn.conversation.id, turn.id, limit),
            )
            known = {record.id for record in turn.attachments}
            groups: dict[int, list[AttachmentRecord]] = {}
            for row in rows:
                if row["id"] not in known:
                    known.add(row["id"])
                    groups.setdefault(row["turn_id"], []).append(attachment_from(row, self._files_dir))
            return list(groups.values())

        return await self._database.read(find)
