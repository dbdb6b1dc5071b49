"""The values that travel between adapters, the core and the agent back ends."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

Language = Literal["zh", "en"]
Json = dict[str, Any]


# What a person sent


@dataclass(frozen=True, slots=True)
class Chat:
    """A DM or a group. The id is empty for a DM that we open ourselves."""

    id: str
    is_group: bool = False
    title: str = ""


@dataclass(frozen=True, slots=True)
class Sender:
    id: str
    name: str = ""
    in_organisation: bool = True


@dataclass(frozen=True, slots=True)
class Attachment:
    """Something sent along with the words, not yet fetched. Only its adapter can read `source`."""

    kind: Literal["image", "file", "audio", "video"]
    source: dict[str, str]
    name: str = ""


@dataclass(frozen=True, slots=True)
class Excerpt:
    """Words that are not the sender's: a quote, a forwarded record, one entry of a record, or a hook's data.

    With no parts, the content is unavailable. A quote of our own reply may still be found again by its
    `receipt` (what `send` returned) or by `sent_at`.
    """

    kind: Literal["quote", "own_reply", "record", "entry", "data"]
    label: str = ""
    parts: tuple[Part, ...] = ()
    receipt: str = ""
    sent_at: float = 0.0


Part = str | Attachment | Excerpt


def well_formed(text: str) -> str:
    """Joins the two halves of an emoji, which agents may send in separate chunks, and replaces a lone half."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def only_words(parts: Iterable[Part]) -> bool:
    return all(isinstance(part, str) for part in parts)


def attachments_in(parts: Iterable[Part]) -> Iterator[Attachment]:
    for part in parts:
        if isinstance(part, Attachment):
            yield part
        elif isinstance(part, Excerpt):
            yield from attachments_in(part.parts)


@dataclass(frozen=True, slots=True)
class Trigger:
    """Marks a message that the bridge wrote itself, to start a turn. Adapters never set it.

    `label` heads what the chat is told of the turn. `is_ownerless`: its sender is no person. `mentions` are people's
    ids. `agent` is used if the chat offers it.
    """

    origin: Literal["schedule", "hook", "ask"]
    label: str
    is_ownerless: bool = False
    mentions: tuple[str, ...] = ()
    agent: str = ""


@dataclass(frozen=True, slots=True)
class ScheduleSummary:
    """A schedule as a list shows it. `timing` is in words. `chat_title` is empty for most DMs."""

    id: int
    channel: str
    owner_name: str
    chat_title: str
    timing: str
    text: str
    next_at: float
    is_paused: bool


@dataclass(frozen=True, slots=True)
class Envelope:
    """One inbound message.

    `parts` are in reading order, and text parts are joined exactly as they are. `route` is whatever the adapter
    needs to answer; it is stored, comes back in each `Reply`, and is never logged. `unsupported` names a type of
    message that the adapter cannot read, and `withheld` marks one that the platform sent without its content. The
    image pair is shorthand for one picture ahead of the attachments. `mentions` are the names of the other people
    whom it mentions.
    """

    message_id: str
    chat: Chat
    sender: Sender
    parts: tuple[Part, ...] = ()
    quote: Excerpt | None = None
    created_at: float = 0.0
    route: Json = field(default_factory=dict)
    unsupported: str = ""
    withheld: bool = False
    image_base64: str | None = None
    image_mime_type: str | None = None
    mentions: tuple[str, ...] = ()
    trigger: Trigger | None = None

    @property
    def content(self) -> tuple[Part, ...]:
        """The message's own parts, then its quote."""
        return (*self.parts, self.quote) if self.quote else self.parts

    @property
    def attachments(self) -> tuple[Attachment, ...]:
        return tuple(attachments_in(self.content))

    @property
    def text(self) -> str:
        """The sender's own words, with a space where something else stood between them."""
        text = ""
        for is_words, group in groupby(self.parts, lambda part: isinstance(part, str)):
            if words := "".join(map(str, group)) if is_words else "":
                text += words if text[-1:].isspace() or words[0].isspace() else f" {words}"
        return text.strip()

    def starts_with_command(self, names: Iterable[str]) -> bool:
        """Whether it is only words, of which the first is one of these commands."""
        first = self.text.split(maxsplit=1)[:1] if names and only_words(self.content) and not self.trigger else []
        return any([f"/{name.removeprefix('/')}"] == first for name in names)


# Files


class Problem(StrEnum):
    """Why a file could not be used. Each has a sentence for people in the text catalogue."""

    EXPIRED = "expired"
    NOT_PROVIDED = "not_provided"
    UNREACHABLE = "unreachable"
    STALLED = "stalled"
    UNTRUSTED_HOST = "untrusted_host"
    NO_PERMISSION = "no_permission"
    ALLOWANCE_SPENT = "allowance_spent"
    TOO_LARGE = "too_large"
    TOO_MANY = "too_many"
    TOO_MANY_PIXELS = "too_many_pixels"
    NOT_A_PICTURE = "not_a_picture"
    DAMAGED = "damaged"
    UNSUPPORTED = "unsupported"
    DISK_FULL = "disk_full"
    NOT_FOUND = "not_found"
    NOT_ALLOWED = "not_allowed"
    NOT_SHARED = "not_shared"
    OUTSIDE_WORKSPACE = "outside_workspace"
    HOLDS_SECRET = "holds_secret"


class AttachmentError(Exception):
    """`detail` is logged, so it holds no URL, code or file name. A transient failure is tried again."""

    def __init__(self, problem: Problem, detail: str = "", *, transient: bool = False) -> None:
        super().__init__(detail or problem)
        self.problem = problem
        self.detail = detail
        self.transient = transient


@dataclass(frozen=True, slots=True)
class StoredFile:
    """Bytes on disk. Only a checked picture has a width and a height."""

    path: Path
    mime_type: str
    size: int
    width: int = 0
    height: int = 0

    @property
    def is_picture(self) -> bool:
        return self.width > 0


# What the agent gets


@dataclass(frozen=True, slots=True)
class PromptImage:
    """A picture that is fetched, checked and within the model's limits. `number` counts through the turn.

    `piece` names a block that is not simply that picture: "overview", "part-3", or "sheet" for one that starts with it.
    """

    number: int
    path: Path
    mime_type: str
    size: int
    piece: str = ""


@dataclass(frozen=True, slots=True)
class Prompt:
    """`is_command`: it is one of the agent's own commands. That goes as typed, with no earlier pictures attached."""

    images: tuple[PromptImage, ...]
    text: str
    is_command: bool = False


class TurnState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    ANSWERED = "answered"
    FAILED = "failed"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"


class Outcome(StrEnum):
    """Why a turn ended. Each has a notice in the texts' `[end]`, except ANSWERED, REPLACED, DELETED and POSTPONED."""

    ANSWERED = ""
    CUT_SHORT = "cut_short"
    EMPTY = "empty"
    DENIED = "denied"
    # People and operators
    STOPPED = "stopped"
    STEERED = "steered"
    RESET = "reset"
    REVOKED = "revoked"
    # The agent and its model
    REFUSAL = "refusal"
    TIMEOUT = "timeout"
    UNAVAILABLE = "unavailable"
    LOGIN = "login"
    UPLOAD = "upload"
    CRASHED = "crashed"
    REJECTED = "rejected"
    MODEL_KEY = "model_key"
    MODEL_QUOTA = "model_quota"
    MODEL_BUSY = "model_busy"
    FILTERED = "filtered"
    TOO_LONG = "too_long"
    # The bridge
    LOST = "lost"
    AGENT_REMOVED = "agent_removed"
    CANNOT_PLAN = "cannot_plan"
    STALE = "stale"
    RESTORED = "restored"
    UNPREPARABLE = "unpreparable"
    NOTHING_USABLE = "nothing_usable"
    WORKSPACE = "workspace"
    DISK = "disk"
    INTERNAL = "internal"
    REPLACED = "replaced"  # by a turn that holds its pictures and the question that followed them
    DELETED = "deleted"
    POSTPONED = "postponed"  # Never stored: the turn stays queued for the next process.

    @property
    def state(self) -> TurnState:
        match self:
            case Outcome.ANSWERED | Outcome.CUT_SHORT | Outcome.EMPTY | Outcome.DENIED:
                return TurnState.ANSWERED
            case Outcome.STOPPED | Outcome.STEERED | Outcome.RESET | Outcome.REVOKED | Outcome.STALE:
                return TurnState.CANCELLED
            case Outcome.REPLACED | Outcome.DELETED:
                return TurnState.CANCELLED
            case Outcome.LOST | Outcome.RESTORED:
                return TurnState.INTERRUPTED
        return TurnState.FAILED


class StoreError(Exception):
    """The database cannot be opened, read or written, as on a full disk."""


def turn_reference(turn_id: int) -> str:
    """How a turn is named in chats, logs and `trace`."""
    return f"T{turn_id}"


def conversation_key(conversation_id: int) -> str:
    """How a conversation is named in folders, logs and URLs."""
    return f"c{conversation_id}"


def conversation_ids_in(folder: Path) -> list[int]:
    """The conversations that have a folder of their own there."""
    return [int(path.name[1:]) for path in folder.glob("c*") if re.fullmatch(r"c[0-9]{1,18}", path.name)]


# What goes back to the chat


@dataclass(frozen=True, slots=True)
class Choice:
    value: str
    label: str


@dataclass(frozen=True, slots=True)
class Ask:
    """Something the agent waits for a person to decide. `title` and `detail` are literal text.

    A permission's choices are among "approve", "approve-turn", "approve-always" and "deny".
    """

    id: str
    kind: Literal["permission", "question"]
    title: str
    detail: str
    choices: tuple[Choice, ...]
    multiple: bool = False


@dataclass(frozen=True, slots=True)
class OutboundFile:
    path: Path
    name: str
    is_picture: bool = False


@dataclass(frozen=True, slots=True)
class Reply:
    """One message to a chat: text or a file. An answer is markdown; a notice is literal text.

    `id` stays the same when a send is repeated. `whole` is false for a piece of a text that was split. `text` is
    complete without `ask`, which lets an adapter offer buttons instead. `message_id` is the message replied to.
    `also_mention` are the ids of people to mention besides the recipient.
    """

    id: str
    chat: Chat
    recipient: Sender | None
    route: Json
    kind: Literal["answer", "notice"]
    text: str = ""
    file: OutboundFile | None = None
    ask: Ask | None = None
    turn_id: int | None = None
    mention: bool = False
    whole: bool = True
    message_id: str = ""
    also_mention: tuple[str, ...] = ()


class SendError(Exception):
    """`detail` is logged and shown to operators. A permanent failure is not tried again."""

    def __init__(self, detail: str, *, permanent: bool) -> None:
        super().__init__(detail)
        self.permanent = permanent
