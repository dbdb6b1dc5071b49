"""Sharing a limited number of slots between people."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class FairSlots:
    """A free slot goes to the waiting person who holds the fewest.

    The last quarter is kept for people who hold none, so that one person's stalled work cannot shut others out.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}

    def resize(self, size: int) -> None:
        self._size = size
        self._grant()

    def is_free_for(self, person: str) -> bool:
        return self._size - self._held.total() > (self._size // 4 if self._held[person] else 0)

    async def take(self, person: str) -> None:
        granted: asyncio.Future[None] = asyncio.Future()
        self._waiting.setdefault(person, deque()).append(granted)
        self._grant()
        try:
            await granted
        except asyncio.CancelledError:
            if not granted.cancelled():
                self.give_back(person)
            raise

    def give_back(self, person: str) -> None:
        self._held -= Counter([person])
        self._grant()

    @asynccontextmanager
    async def holding(self, person: str) -> AsyncIterator[None]:
        await self.take(person)
        try:
            yield
        finally:
            self.give_back(person)

    def _grant(self) -> None:
        while self._waiting and self.is_free_for(person := min(self._waiting, key=self._held.__getitem__)):
            queue = self._waiting.pop(person)
            if not (granted := queue.popleft()).cancelled():
                self._held[person] += 1
                granted.set_result(None)
            if queue:
                self._waiting[person] = queue  # At the back, so that people who hold as many take turns.
