"""Stored rows as objects."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple, Self

from pydantic import TypeAdapter

from bridge.model import Chat, Envelope, Problem, Reply, Sender, StoredFile, TurnState
from bridge.records import AttachmentRecord, Message
from bridge.store.connection import Connection, Row

Origin = Literal["person", "agent", "schedule", "hook", "ask"]


class Share(NamedTuple):
    """Work that stays together on one node: usually a chat, with its conversations, workspaces and outbox."""

    channel: str
    name: str

    @classmethod
    def of(cls, channel: str, chat: Chat, person: Sender | None) -> Self:
        """A DM goes by its person, since one that we open ourselves has no id yet."""
        return cls(channel, f"group:{chat.id}" if chat.is_group else f"dm:{person.id if person else ''}")

    @property
    def is_chat(self) -> bool:
        return ":" in self.name


Wanted = Callable[[Share], bool]


@dataclass(frozen=True, slots=True)
class Conversation:
    """`owner` is the id of the person whose conversation it is, or empty where the chat shares it."""

    id: int
    channel: str
    chat_id: str
    owner: str
    is_group: bool = False
    chosen_agent: str = ""
    models: Mapping[str, str] = field(default_factory=dict)
    is_planning: bool = False

    @property
    def share(self) -> Share:
        return Share.of(self.channel, Chat(self.chat_id, self.is_group), Sender(self.owner))

    def agent_among(self, offered: Sequence[str]) -> str:
        """The one place that decides which agent a conversation talks to. The first one offered is the default."""
        return self.chosen_agent if self.chosen_agent in offered else offered[0]


class SessionRecord(NamedTuple):
    """`agents_id` is the agent's own id for it. `folder` is where the agent works, if the bridge can reach that."""

    id: int | None
    agent: str
    process_key: str
    agents_id: str
    folder: Path | None
    is_briefed: bool = False
    picture_bytes: int = 0
    picture_blocks: int = 0
    # The share of those that came from `zoom`. A resume drops the pictures of prompts, but not those of tools.
    zoom_bytes: int = 0
    zoom_blocks: int = 0


@dataclass(slots=True, eq=False)
class Turn:
    """`absorbed` are the turns merged into this one. A turn moved to the front of its queue runs `alone`.

    `waiting_since` is on the monotonic clock. The fields from `is_recovered` on are as an earlier process left them.
    """

    id: int
    conversation: Conversation
    messages: list[Message]
    asked_by: Message
    queued_at: float
    origin: Origin = "person"
    agent: str = ""
    waiting_since: float = field(default_factory=time.monotonic)
    alone: bool = False
    absorbed: list[int] = field(default_factory=list)
    is_recovered: bool = False
    state: TurnState = TurnState.QUEUED
    session_id: int | None = None
    handle: str | None = None
    was_preparing: bool = False
    draft: str = ""

    @property
    def sender_id(self) -> str:
        return self.asked_by.envelope.sender.id

    @property
    def attachments(self) -> list[AttachmentRecord]:
        return [record for message in self.messages for record in message.attachments]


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

    @property
    def share(self) -> Share:
        return Share.of(self.channel, self.reply.chat, self.reply.recipient)


def queue_of(reply: Reply) -> str:
    return reply.chat.id or f"@{reply.recipient.id if reply.recipient else ''}"


@cache
def envelope_json() -> TypeAdapter[Envelope]:
    return TypeAdapter(Envelope)


@cache
def reply_json() -> TypeAdapter[Reply]:
    return TypeAdapter(Reply)


def conversation_from(row: Row) -> Conversation:
    return Conversation(
        row["id"],
        row["channel"],
        row["chat_id"],
        row["sender_id"],
        bool(row["is_group"]),
        row["chosen_agent"],
        json.loads(row["models"]),
        bool(row["is_planning"]),
    )


def attachment_from(row: Row, files_dir: Path) -> AttachmentRecord:
    record = AttachmentRecord(row["id"], row["kind"], row["name"], is_suspect=bool(row["is_suspect"]))
    if row["path"]:
        record.file = StoredFile(files_dir / row["path"], row["mime_type"], row["size"], row["width"], row["height"])
    if row["problem"]:
        record.problem = Problem(row["problem"])
    return record


def file_columns(file: StoredFile | None, files_dir: Path) -> tuple[str | None, str, int, int, int]:
    """An attachment's path, mime_type, size, width and height."""
    if not file:
        return None, "", 0, 0, 0
    return str(file.path.relative_to(files_dir)), file.mime_type, file.size, file.width, file.height


def outgoing_from(row: Row, files_dir: Path) -> Outgoing:
    reply = reply_json().validate_json(row["reply"])
    if reply.file:
        reply = replace(reply, file=replace(reply.file, path=files_dir / row["path"]))
    return Outgoing(row["id"], row["channel"], row["conversation_id"], reply, row["created_at"])


def load_message(db: Connection, message: int, files_dir: Path) -> Message:
    envelope, received_at = db.execute("SELECT envelope, received_at FROM messages WHERE id = ?", (message,)).fetchone()
    rows = db.execute("SELECT * FROM attachments WHERE message = ? ORDER BY position", (message,))
    attachments = [attachment_from(row, files_dir) for row in rows]
    return Message(message, envelope_json().validate_json(envelope), received_at, attachments)


def load_turn_messages(db: Connection, turn_id: int, files_dir: Path) -> list[Message]:
    rows = db.execute("SELECT message FROM turn_messages WHERE turn_id = ? ORDER BY position", (turn_id,)).fetchall()
    return [load_message(db, message, files_dir) for (message,) in rows]
