"""What has been stored, as the values that `Host.history` gives to adapters and to the console."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from bridge.model import Chat, Envelope, Json, Problem, Reply, StoredFile, TurnState


@dataclass(slots=True)
class AttachmentRecord:
    """With neither a file nor a problem, the download is still to come.

    A suspect picture was in a prompt on which the agent failed, and is never sent again unasked.
    """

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


@dataclass(frozen=True, slots=True)
class Step:
    """Something that happened within a turn."""

    at: float
    kind: Literal["tool", "ask", "wait", "picture", "cause", "narration"]
    data: Json


class Position(NamedTuple):
    """A place in the list of conversations, which runs from the latest to the earliest."""

    at: float
    conversation_id: int


TOP = Position(math.inf, 0)
Trouble = Literal["failed", "undelivered"]


@dataclass(frozen=True, slots=True)
class Heading:
    """A conversation's summary. With no title, `first_file` is the name of its first attachment.

    If it has ended, `following` is the id of the conversation that took its place.
    """

    id: int
    channel: str
    chat: Chat
    sender_name: str
    title: str
    is_current: bool
    updated_at: float
    first_file: str | None = None
    following: int | None = None


class Match(NamedTuple):
    """The words that a search found, with those around them."""

    before: str
    found: str
    after: str


@dataclass(frozen=True, slots=True)
class Listed:
    """`pictures` are the ids of a few recent ones. `found_turn` is the latest turn that a search or a filter found.

    `state` and `is_undelivered` tell of that turn, or else of the running or the latest one.
    """

    heading: Heading
    position: Position
    state: TurnState | None
    pictures: tuple[int, ...]
    found_turn: int | None
    is_undelivered: bool = False
    match: Match | None = None


@dataclass(frozen=True, slots=True)
class Said:
    """A reply in the outbox, and how its delivery went."""

    id: int
    reply: Reply
    at: float
    state: str
    error: str
    settled_at: float | None = None


@dataclass(frozen=True, slots=True)
class PastTurn:
    """`origin` says who began it. One that the agent began has no messages."""

    id: int
    state: TurnState
    outcome: str
    rank: int
    queued_at: float
    sent_at: float | None
    ended_at: float | None
    answer: str
    messages: list[Message]
    steps: list[Step]
    replies: list[Said]
    origin: str = "person"


Entry = PastTurn | Message | Said


@dataclass(frozen=True, slots=True)
class Transcript:
    """Turns, with the commands and notices between them.

    `earlier` is the `before` of the previous page, and `later` the `since` of the next, where there is one.
    """

    heading: Heading
    entries: list[Entry]
    earlier: float | None
    later: float | None = None
