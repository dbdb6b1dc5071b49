"""What an adapter may ask of the core."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

from bridge.model import Ask, Chat, Envelope, Json, Language, Sender, TurnState
from bridge.settings import ChannelSettings, Limits

if TYPE_CHECKING:
    from aiohttp import web

    from bridge.channel.signing import Signer
    from bridge.store.history import History
    from bridge.store.notes import Notes

Verdict = Literal["done", "forbidden", "gone"]
AskOutcome = Literal["approved", "denied", "answered", "expired", "cancelled"]


class NotRecorded(Exception):
    """The message could not be stored, so it must not be acknowledged."""


@dataclass(frozen=True, slots=True)
class Intake:
    """What became of a message. "declined" is recorded and answered with a notice; "refused" is not admitted."""

    outcome: Literal["queued", "command", "duplicate", "declined", "refused"]
    conversation_id: int | None = None
    turn_id: int | None = None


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

    The answer and each `Ask` still arrive through `send`, with the turn's id, before `close`.
    """

    def changed(self) -> None:
        """The turn's text or activity changed. Called for every chunk."""

    def settled(self, ask_id: str, outcome: AskOutcome) -> None: ...

    async def close(self, state: TurnState) -> None: ...


class Host(Protocol):
    @property
    def language(self) -> Language: ...

    @property
    def limits(self) -> Limits: ...

    @property
    def state_dir(self) -> Path: ...

    @property
    def channels(self) -> Mapping[str, ChannelSettings]:
        """The settings of each running channel."""

    @property
    def history(self) -> History: ...

    @property
    def signer(self) -> Signer: ...

    def notes(self, scope: str) -> Notes:
        """A durable key-value space for an adapter's own state."""

    async def receive(self, channel: str, envelope: Envelope) -> Intake: ...

    async def open_conversation(self, channel: str, chat: Chat, sender: Sender) -> int:
        """The id of the conversation that this sender's next message in this chat will join."""

    async def delete_conversation(self, conversation_id: int) -> bool:
        """Stops its turns and removes it with its files. False if there is none."""

    def stop(self, channel: str, turn_id: int, by: Sender) -> Verdict:
        """Stops a running or waiting turn, under the rules of `/stop`."""

    def decide(self, channel: str, ask_id: str, by: Sender, values: Sequence[str]) -> Verdict:
        """Settles an `Ask` with the values of its choices, under the rules of the typed commands."""

    async def move_to_front(self, turn_id: int) -> bool:
        """Makes a waiting turn the next to run. False if it is not waiting."""

    def live_turn(self, conversation_id: int) -> LiveTurn | None: ...

    def watch(self, conversation_id: int | None) -> AbstractContextManager[asyncio.Event]:
        """An event set whenever that conversation changes, streamed text included. The watcher clears it.

        With None, whenever something is stored about any conversation.
        """

    async def status(self) -> Json:
        """What `channel status --json` prints."""

    def mask(self, text: str) -> str:
        """The text without any secret that the bridge knows. Replies are masked already."""

    def alert(self, key: str, text: str) -> None:
        """Tells the admins of something that needs a person, once a day at most for each key."""


class Console(Protocol):
    """Pages on the bridge's HTTP port, registered under the entry point group `dingbridge.console`.

    The server has refused foreign `Host` headers already, and sets `request["has_token"]` to whether the request
    bears `[http] token` and `request["secure"]` to whether it came by way of an https `public_url`.
    """

    def __init__(self, host: Host) -> None: ...

    def mount(self, app: web.Application) -> None: ...

    def login_path(self) -> str:
        """The path of a new one-time login link."""

    def share_path(self, conversation_id: int) -> str:
        """The path of an expiring, read-only link to one conversation."""
