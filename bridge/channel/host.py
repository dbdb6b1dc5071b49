"""What an adapter may ask of the core."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from bridge.kit.nodes import Nodes
from bridge.kit.notes import Notes
from bridge.model import Ask, Envelope, Language, OutboundFile, Sender, TurnState
from bridge.records import TOP, AttachmentRecord, Heading, Listed, PastTurn, Position, Said, Transcript, Trouble
from bridge.settings import Limits

Verdict = Literal["done", "forbidden", "gone"]
AskOutcome = Literal["approved", "denied", "answered", "expired", "cancelled"]


class NotRecorded(Exception):
    """The message could not be stored, so it must not be acknowledged."""


@dataclass(frozen=True, slots=True)
class Intake:
    """What became of a message. "declined" is recorded and answered with a notice; "refused" is not admitted.

    `reason` says why it was declined, also for a duplicate of a declined message.
    """

    outcome: Literal["queued", "command", "duplicate", "declined", "refused"]
    conversation_id: int | None = None
    turn_id: int | None = None
    reason: str = ""


class LiveTurn(Protocol):
    """A turn that has left the queue and not yet ended."""

    @property
    def id(self) -> int: ...

    @property
    def envelope(self) -> Envelope:
        """The message that the answer replies to."""

    @property
    def activity(self) -> str:
        """The title of the tool call under way, or nothing."""

    @property
    def asks(self) -> Sequence[Ask]: ...

    def text(self) -> str:
        """The answer so far, without file markers, whole or half. Costs time in its length: call it on use."""


class Progress(Protocol):
    """Shows that a turn is under way. Its failures never affect the turn.

    It may also have `async def take(self, reply: Reply) -> str | None`, which is offered each of the turn's replies
    until `close`. It returns a receipt if it has shown the reply itself, and None to let it go through `send`.
    """

    def changed(self) -> None:
        """The turn's text or activity changed. Called for every chunk."""

    def settled(self, ask_id: str, outcome: AskOutcome) -> None: ...

    async def close(self, state: TurnState) -> None: ...


class History(Protocol):
    """Stored conversations, for reading. Each call costs a page's worth, however much is stored."""

    async def conversations(self, limit: int, query: str = "", after: Position = TOP) -> list[Listed]: ...

    async def in_trouble(self, trouble: Trouble, limit: int, after: Position = TOP) -> list[Listed]:
        """Those with a turn that failed or was interrupted, or with a reply that could not be delivered."""

    async def holding(self, turn_ids: Collection[int], limit: int, after: Position = TOP) -> list[Listed]:
        """The conversations of those turns. A turn that was merged into another counts as that one."""

    async def undelivered_elsewhere(self, limit: int) -> list[Said]:
        """The latest undeliverable messages that belong to no conversation, such as alerts."""

    async def heading(self, conversation_id: int) -> Heading | None: ...

    async def transcript(
        self, conversation_id: int, limit: int, before: float = math.inf, since: float | None = None
    ) -> Transcript | None:
        """The page that ends at `before`, or else the one that begins at `since`."""

    async def turn(self, conversation_id: int, turn_id: int) -> PastTurn | None: ...

    async def attachment(self, conversation_id: int, attachment_id: int) -> AttachmentRecord | None: ...

    async def sent_file(self, conversation_id: int, outbox_id: int) -> OutboundFile | None: ...

    async def fetching_conversations(self) -> set[int]: ...


class Host(Protocol):
    @property
    def language(self) -> Language: ...

    @property
    def limits(self) -> Limits: ...

    @property
    def state_dir(self) -> Path:
        """Where files are kept. With several nodes, that is `shared_dir`."""

    @property
    def nodes(self) -> Nodes: ...

    @property
    def history(self) -> History: ...

    def notes(self, scope: str) -> Notes:
        """A durable key-value space for an adapter's own state."""

    async def receive(self, channel: str, envelope: Envelope) -> Intake: ...

    def admits(self, channel: str, envelope: Envelope) -> bool:
        """Whether its chat and its sender are let in. Hand in a stranger's too, which the core then answers."""

    def is_command(self, channel: str, envelope: Envelope) -> bool:
        """Whether the core would take it for a command, which helps to tell a mention from the words after it."""

    def stop(self, channel: str, turn_id: int, by: Sender) -> Verdict:
        """Stops a running or waiting turn on this node, under the rules of `/stop`."""

    def decide(self, channel: str, ask_id: str, by: Sender, values: Sequence[str]) -> Verdict:
        """Settles an `Ask` on this node with the values of its choices, under the rules of the typed commands."""

    async def move_to_front(self, turn_id: int) -> bool:
        """Makes a waiting turn the next to run. False if it is not waiting."""

    def mask(self, text: str) -> str:
        """The text without any secret that the bridge knows. Replies are masked already."""

    def alert(self, key: str, text: str) -> None:
        """Tells the admins of something that needs a person, once a day at most for each key."""
