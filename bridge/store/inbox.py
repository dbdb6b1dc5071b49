"""Recording messages, once each, and what became of their attachments."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from bridge.model import Envelope
from bridge.records import AttachmentRecord, Message
from bridge.store.connection import Connection
from bridge.store.conversations import close_conversation, current_conversation
from bridge.store.database import Database
from bridge.store.records import (
    Conversation,
    Turn,
    Wanted,
    attachment_from,
    conversation_from,
    envelope_json,
    file_columns,
    load_message,
)
from bridge.store.turns import Caps, add_turn, cap_reached


@dataclass(frozen=True, slots=True)
class Arrival:
    """An admitted message. `declined` is a reason not to run it."""

    channel: str
    account: str
    owner: str
    envelope: Envelope
    title: str
    caps: Caps
    agents: Sequence[str]
    is_command: bool = False
    ends_conversation: bool = False
    starts_planning: bool = False
    declined: str = ""


@dataclass(slots=True)
class Recorded:
    conversation: Conversation
    message: Message
    turn: Turn | None = None
    declined: str = ""


@dataclass(frozen=True, slots=True)
class Duplicate:
    """`declined` is the reason, if the first copy was declined."""

    declined: str


class Inbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def record(self, arrival: Arrival) -> Recorded | Duplicate:
        return await self._database.write(lambda db: self._record(db, arrival))

    def _record(self, db: Connection, arrival: Arrival) -> Recorded | Duplicate:
        envelope, now = arrival.envelope, time.time()
        seen = (arrival.account, envelope.message_id, now)
        if not db.execute("INSERT INTO seen VALUES (?, ?, ?) ON CONFLICT DO NOTHING", seen).rowcount:
            first = db.execute("SELECT declined FROM messages WHERE message_id = ?", (envelope.message_id,)).fetchone()
            return Duplicate(first[0] if first else "")
        conversation = current_conversation(db, arrival.channel, envelope.chat, envelope.sender, arrival.owner)
        declined = arrival.declined
        if not declined and not arrival.is_command:
            declined = cap_reached(db, conversation, envelope.sender.id, arrival.caps)
        kind = "declined" if declined else "command" if arrival.is_command else "prompt"
        encoded = envelope_json().dump_json(envelope, exclude_defaults=True).decode()
        (message_id,) = db.execute(
            """INSERT INTO messages (conversation_id, message_id, kind, handled, envelope, received_at, declined)
            VALUES (?, ?, ?, ?, ?, ?, ?) RETURNING id""",
            (conversation.id, envelope.message_id, kind, kind == "prompt", encoded, now, declined),
        ).fetchone()
        recorded = Recorded(conversation, Message(message_id, envelope, now), declined=declined)
        if arrival.ends_conversation and not declined:
            close_conversation(db, conversation.id)
        elif kind == "prompt":
            _add_attachments(db, recorded.message)
            recorded.turn = _add_turn(db, conversation, recorded.message, arrival)
            db.execute(
                "UPDATE conversations SET title = ? WHERE id = ? AND title = ''", (arrival.title, conversation.id)
            )
        return recorded

    async def settle(self, endings: Iterable[tuple[AttachmentRecord, float]]) -> None:
        """Saves what became of each attachment, and when."""
        rows = [
            (record.name, *file_columns(record.file, self._database.files_dir), record.problem, at, record.id)
            for record, at in endings
        ]
        query = """UPDATE attachments SET name = ?, path = ?, mime_type = ?, size = ?, width = ?, height = ?,
            problem = ?, settled_at = ? WHERE id = ?"""
        await self._database.write(partial(_run_many, query, rows), retry_later=True)

    async def attachment(self, attachment_id: int) -> AttachmentRecord | None:
        def find(db: Connection) -> AttachmentRecord | None:
            row = db.execute("SELECT * FROM attachments WHERE id = ?", (attachment_id,)).fetchone()
            return attachment_from(row, self._database.files_dir) if row else None

        return await self._database.read(find)

    async def unhandled(self, wanted: Wanted) -> list[Recorded]:
        """Commands and declined messages whose sender has not been told anything yet."""
        return await self._messages(wanted, "NOT m.handled")

    async def unfetched(self, wanted: Wanted) -> list[Recorded]:
        """Messages with a download still to come, whether or not their turn has ended."""
        return await self._messages(wanted, "m.id IN (SELECT message FROM attachments WHERE settled_at IS NULL)")

    async def _messages(self, wanted: Wanted, condition: str) -> list[Recorded]:
        query = f"""SELECT c.*, m.id AS message, m.declined
            FROM messages m JOIN conversations c ON c.id = m.conversation_id WHERE {condition} ORDER BY m.id"""

        def find(db: Connection) -> list[Recorded]:
            rows, files_dir = db.execute(query).fetchall(), self._database.files_dir
            return [
                Recorded(conversation_from(row), load_message(db, row["message"], files_dir), declined=row["declined"])
                for row in rows
                if wanted(conversation_from(row).share)
            ]

        return await self._database.read(find)

    async def forget_seen(self, before: float) -> None:
        """Redeliveries come within minutes, so old ids need not be kept."""
        find = "SELECT account, message_id FROM seen WHERE at < ?"
        stale = await self._database.read(lambda db: db.execute(find, (before,)).fetchall())
        query = "DELETE FROM seen WHERE account = ? AND message_id = ?"
        for start in range(0, len(stale), 500):
            await self._database.write(partial(_run_many, query, stale[start : start + 500]))


def _run_many(query: str, rows: Sequence[tuple[object, ...]], db: Connection) -> None:
    db.executemany(query, rows)


def _add_turn(db: Connection, conversation: Conversation, message: Message, arrival: Arrival) -> Turn:
    agents = arrival.agents
    if arrival.starts_planning:
        conversation = replace(conversation, is_planning=True)
        db.execute("UPDATE conversations SET is_planning = TRUE WHERE id = ?", (conversation.id,))
    if conversation.chosen_agent not in ("", *agents) and not arrival.envelope.trigger:
        # A reload removed it. This turn is still for it, and so ends in a notice, not in another project.
        was_told = "SELECT 1 FROM turns WHERE conversation_id = ? AND agent = ? AND outcome = 'agent_removed'"
        if not db.execute(was_told, (conversation.id, conversation.chosen_agent)).fetchone():
            agents = (conversation.chosen_agent,)
        db.execute("UPDATE conversations SET chosen_agent = '' WHERE id = ?", (conversation.id,))
    return add_turn(db, conversation, [message], message, agents)


def _add_attachments(db: Connection, message: Message) -> None:
    for position, attachment in enumerate(message.envelope.attachments):
        (attachment_id,) = db.execute(
            "INSERT INTO attachments (message, position, kind, name) VALUES (?, ?, ?, ?) RETURNING id",
            (message.id, position, attachment.kind, attachment.name),
        ).fetchone()
        message.attachments.append(AttachmentRecord(attachment_id, attachment.kind, attachment.name))
