"""What an adapter implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from bridge.channel.host import Host, Intake, LiveTurn, Progress
from bridge.channel.reports import Check, LinkStatus
from bridge.model import Attachment, Envelope, Reply
from bridge.settings import ChannelSettings

S = TypeVar("S", bound=ChannelSettings)


class ReconfigureError(Exception):
    """The new settings do not work, and the old ones are still in use."""


@dataclass(frozen=True, slots=True)
class FileName:
    """What `fetch` yields when the platform names a file only in its download."""

    name: str


class ChannelBase(ABC, Generic[S]):
    """A chat platform. Implement the four abstract methods, and call `receive` with each message."""

    settings_model: ClassVar[type[ChannelSettings]] = ChannelSettings
    # The name by which agents are told where they are. By default, the channel's type.
    platform: ClassVar[str] = ""
    # Whether the platform allows an account only one connection. Of several nodes, only one then calls `connect`.
    has_one_connection: ClassVar[bool] = False

    def __init__(self, name: str, settings: S, host: Host) -> None:
        self.name = name
        self.settings = settings
        self.host = host

    async def receive(self, envelope: Envelope) -> Intake:
        """Admits and durably records a message; acknowledge it as soon as this returns.

        Messages keep the order of the calls, which may overlap. On `NotRecorded`, do not acknowledge: the core
        has told the sender.
        """
        return await self.host.receive(self.name, envelope)

    @abstractmethod
    async def connect(self) -> None:
        """Starts taking messages. Returns without waiting for the network, and keeps trying by itself."""

    @abstractmethod
    def fetch(self, attachment: Attachment) -> AsyncGenerator[bytes | FileName, None]:
        """Yields the bytes a piece at a time, or raises `AttachmentError`. The core retries a transient one."""

    @abstractmethod
    async def send(self, reply: Reply) -> str:
        """Delivers one message and returns the platform's receipt, if any. The core retries on `SendError`."""

    @abstractmethod
    async def close(self) -> None: ...

    # Optional abilities

    async def stop_intake(self) -> None:
        """Takes no more messages, while `fetch` and `send` go on working."""
        return

    async def reconfigure(self, settings: S) -> None:
        """Applies a reload, or raises `ReconfigureError`."""
        self.settings = settings

    def split(self, text: str, *, markdown: bool) -> list[str]:
        """Cuts a text into pieces that `send` can deliver."""
        return [text]

    def show_progress(self, turn: LiveTurn) -> Progress | None:
        """Called as a turn leaves the queue. Must not block."""
        return None

    async def react(self, envelope: Envelope) -> bool:
        """Marks a message as taken, such as with an emoji. If it returns False, the core says so in words."""
        return False

    def wants_progress_lines(self) -> bool:
        """Whether a long turn should say now and then that it is still working. Each line costs a message."""
        return True

    def status(self) -> LinkStatus:
        return LinkStatus(healthy=True)

    @classmethod
    async def diagnose(cls, settings: S) -> list[Check]:
        """Checks for `doctor`. They must take no messages from a running bridge."""
        return []
