"""The record of everything seen, and waiting for it to change."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from adapters.dingtalk.simulator.records import Api, Call, Card, Download, Message, Push, Reaction, Upload

T = TypeVar("T")
PATIENCE = 30.0


class Changes:
    """Lets tasks wait for a condition without polling."""

    def __init__(self) -> None:
        self._changed = asyncio.Event()

    def changed(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def until(self, condition: Callable[[], T | None], timeout: float | None = PATIENCE) -> T:
        """Returns the condition's first true value, or raises TimeoutError."""
        async with asyncio.timeout(timeout):
            while not (value := condition()):
                await self._changed.wait()
        return value


@dataclass(slots=True)
class Feed:
    """Messages in order, and how many of them have been taken."""

    messages: list[Message] = field(default_factory=list)
    taken: int = 0

    def take(self) -> Message | None:
        if self.taken == len(self.messages):
            return None
        self.taken += 1
        return self.messages[self.taken - 1]


class Journal(Changes):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.pushes: list[Push] = []
        self.downloads: list[Download] = []
        self.uploads: list[Upload] = []
        self.cards: list[Card] = []
        self.reactions: list[Reaction] = []
        self.messages: list[Message] = []
        self.violations: list[str] = []  # frames from a client that were not a valid ack
        self._everything = Feed(self.messages)
        self._feeds: defaultdict[tuple[str, str], Feed] = defaultdict(Feed)

    def feed(self, client_id: str, chat_id: str) -> Feed:
        return self._feeds[client_id, chat_id]

    def show(self, message: Message) -> None:
        self.messages.append(message)
        self.feed(message.client_id, message.chat_id).messages.append(message)
        self.changed()

    def calls_to(self, *apis: Api) -> list[Call]:
        return [call for call in self.calls if call.api in apis]

    async def next_message(self, timeout: float | None = PATIENCE) -> Message:
        """The oldest message, in any chat, that this method has not returned yet."""
        return await self.until(self._everything.take, timeout)
