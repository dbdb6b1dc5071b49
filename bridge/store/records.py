"""Stored rows as objects."""

import sqlite3
import time
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from bridge.model import Envelope, Json, Problem, Reply, StoredFile, TurnState


@dataclass(slots=True)
class Conversation:
    """`briefed` and `picture_bytes` describe the agent session: has it had the instructions, and how much it holds."""

    id: int
    channel: str
    agent: str
    session_id: str | None
    workspace: str | None
    briefed: bool
    picture_bytes: int


@dataclass(slots=True)
class AttachmentRecord:
    """With neither a file nor a problem, the download is still to come."""

    id: int
    kind: str
    name: str
    file: StoredFile | None = None
    problem: Problem | None = None
    is_suspect: bool = False


@dataclass(slots=True)
class Message:
    """`attachments` line up with `envelope.attachments`."""

    id: int
    envelope: Envelope
    received_at: float
    attachments: list[AttachmentRecord] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Turn:
    """`absorbed` are the turns merged into this one. A turn moved to the front of its queue runs `alone`."""

    id: int
    conversation: Conversation
    messages: list[Message]
    asked_by: Message
    queued_at: float
    state: TurnState = TurnState.QUEUED
    handle: str | None = None
    alone: bool = False
    absorbed: list[int] = field(default_factory=list)
    is_recovered: bool = False
    was_preparing: bool = False
    waiting_since: float = field(default_factory=time.monotonic)

    @property
    def sender_id(self) -> str:
        return self.asked_by.envelope.sender.id

    @property
    def attachments(self) -> list[AttachmentRecord]:
        return [record for message in self.messages for record in message.attachments]


@dataclass(frozen=True, slots=True)
class Step:
    at: float
    kind: Literal["tool", "ask", "wait", "picture", "cause"]
    data: Json


@dataclass(frozen=True, slots=True)
class Outgoing:
    """A reply in the outbox. It has no id if the disk refused it."""

    id: int | None
    channel: str
    conversation_id: int | None
    reply: Reply
    created_at: float

    @property
    def queue(self) -> str:
        return queue_of(self.reply)


def queue_of(reply: Reply) -> str:
    return reply.chat.id or f"@{reply.recipient.id if reply.recipient else ''}"


@cache
def envelope_json() -> TypeAdapter[Envelope]:
    return TypeAdapter(Envelope)


@cache
def reply_json() -> TypeAdapter[Reply]:
    return TypeAdapter(Reply)


def conversation_from(row: sqlite3.Row) -> Conversation:
    return Conversation(
        row["id"],
        row["channel"],
        row["agent"],
        row["session_id"],
        row["workspace"],
        bool(row["briefed"]),
        row["picture_bytes"],
    )


def attachment_from(row: sqlite3.Row, state_dir: Path) -> AttachmentRecord:
    record = AttachmentRecord(row["id"], row["kind"], row["name"], is_suspect=bool(row["is_suspect"]))
    if row["path"]:
        record.file = StoredFile(state_dir / row["path"], row["mime_type"], row["size"], row["width"], row["height"])
    if row["problem"]:
        record.problem = Problem(row["problem"])
    return record


def outgoing_from(row: sqlite3.Row, state_dir: Path) -> Outgoing:
    reply = reply_json().validate_json(row["reply"])
    if reply.file:
        reply = replace(reply, file=replace(reply.file, path=state_dir / row["path"]))
    return Outgoing(row["id"], row["channel"], row["conversation_id"], reply, row["created_at"])


def load_message(db: sqlite3.Connection, message: int, state_dir: Path) -> Message:
    envelope, received_at = db.execute("SELECT envelope, received_at FROM messages WHERE id = ?", (message,)).fetchone()
    rows = db.execute("SELECT * FROM attachments WHERE message = ? ORDER BY position", (message,))
    attachments = [attachment_from(row, state_dir) for row in rows]
    return Message(message, envelope_json().validate_json(envelope), received_at, attachments)


def load_turn_messages(db: sqlite3.Connection, turn_id: int, state_dir: Path) -> list[Message]:
    rows = db.execute("SELECT message FROM turn_messages WHERE turn_id = ? ORDER BY position", (turn_id,)).fetchall()
    return [load_message(db, message, state_dir) for (message,) in rows]
