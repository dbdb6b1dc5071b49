"""What the contract suite needs of a platform. Each file in `drivers/` has a class `Driver` that is a `Platform`."""

import asyncio
import importlib
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

# "acks": a message is acknowledged, and comes again if it was not. "sends_once": a repeated send shows once.
# "writes_first": the robot can open a private chat. "notifies": it can mention people in a message that answers none.
Promise = Literal["acks", "sends_once", "writes_first", "notifies"]


@dataclass(frozen=True)
class Picture:
    """Its first byte waits until `gate` is set. The platform refuses to serve one that is `gone`."""

    data: bytes = field(repr=False)
    gate: asyncio.Event | None = None
    gone: bool = False


@dataclass(frozen=True)
class Shown:
    """A finished message from the robot, as a person sees it. `original` is the driver's own record of it."""

    kind: Literal["text", "picture", "file"]
    text: str = ""
    name: str = ""
    data: bytes = field(default=b"", repr=False)
    notified: tuple[str, ...] = ()
    original: object = field(default=None, repr=False)


class Chat(Protocol):
    """One person in a private chat, or in the platform's group. Sending returns a handle on the message."""

    async def say(self, *parts: str | Picture) -> object:
        """One message with these parts in order. In a group, it mentions the robot."""

    async def send_file(self, name: str, data: bytes) -> object: ...

    async def quote(self, shown: Shown, words: str) -> object:
        """Replies to a text of the robot's, with only as much of it as the platform passes on."""

    async def next(self) -> Shown:
        """Waits for the robot's oldest message in this chat that has not been returned yet."""


class Platform(Protocol):
    """A simulated platform with one robot. It serves one loopback port inside `async with`.

    `cannot` gives the reason for each promise that the platform does not allow an adapter to keep. `secret_key` is the
    config key of the robot's secret. `downloads` counts requests for files, and `connections` the sockets ever opened.
    If a file's address takes API calls to get, `calls_before_download` tells the benchmark how many.
    """

    cannot: dict[Promise, str]
    secret_key: str
    group_id: str
    port: int
    downloads: int
    connections: int

    def __init__(self, host: str = "127.0.0.1", tls: ssl.SSLContext | None = None) -> None:
        """`host` is the name in every address that it hands out."""

    def channel(self) -> dict:
        """The `type`, credentials and addresses for a `[channels.*]` table."""

    def secrets(self) -> list[str]:
        """Everything that must stay out of the log: the secret, and the tokens and keys handed out so far."""

    def chat(self, user: str, *, in_group: bool = False) -> Chat: ...

    async def connected(self) -> None:
        """Waits until a message would reach the bridge."""

    async def disconnected(self) -> None:
        """Waits until no socket is open."""

    async def acked(self, sent: object, times: int = 1) -> None:
        """Not called on a platform that cannot promise "acks"."""

    async def redeliver(self, sent: object) -> None: ...

    def drop(self) -> None:
        """Closes every socket without a word."""

    def go_silent(self) -> None:
        """Leaves the sockets open, but nothing passes on them any more."""

    async def swallow_next_send(self, *, shown: bool) -> None:
        """Never answers the robot's next send, and returns once that has come. If `shown`, it takes effect."""

    def expire_replies(self) -> None:
        """Ends whatever lets the robot reply directly to the messages sent so far."""

    def set_link(self, api_delay: float, first_byte: float, bandwidth: float | None) -> None:
        """For benchmarks: seconds for each call and before each file, and the bytes a second that files share."""


def drivers() -> dict[str, type[Platform]]:
    names = sorted(path.stem for path in Path(__file__).with_name("drivers").glob("*.py"))
    return {name: importlib.import_module(f"tests.contract.drivers.{name}").Driver for name in names}
