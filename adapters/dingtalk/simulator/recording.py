"""The record of everything that the simulator has seen."""

from collections import defaultdict
from dataclasses import dataclass, field

from adapters.dingtalk.simulator.journal import PATIENCE, Changes
from adapters.dingtalk.simulator.records import Api, Call, Card, Download, Message, Push, Reaction, Upload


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


class Recording(Changes):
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
