"""A turn's place among the `max_turns` that an agent runs at once."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from bridge.kit.fairness import FairSlots

Notify = Callable[[], Awaitable[None]]


class TurnSlot:
    """Held for the length of an `async with`, except while the turn waits for something other than the agent."""

    def __init__(self, slots: FairSlots, person: str) -> None:
        self.is_held = False
        self._slots = slots
        self._person = person
        self._is_entered = False
        self._open_loans = 0
        self._taking = asyncio.Lock()

    @property
    def is_awaited(self) -> bool:
        return self._taking.locked()

    async def __aenter__(self) -> None:
        self._is_entered = True
        await self._take()

    async def __aexit__(self, *_: object) -> None:
        self._is_entered = False
        self._give_back()

    @asynccontextmanager
    async def lent(self) -> AsyncIterator[None]:
        """Lets another turn have the slot during the block. Blocks may overlap; the last to end takes it again."""
        self._open_loans += 1
        self._give_back()
        try:
            yield
        finally:
            self._open_loans -= 1
        await self._take()

    @asynccontextmanager
    async def lent_on_wait(self, notify: Notify) -> AsyncIterator[Notify]:
        """Yields an `on_wait` that gives the slot back until the block ends.

        A back end that is full has room again only once other turns finish, and those may be waiting for a slot.
        """

        async def on_wait() -> None:
            self._give_back()
            await notify()

        yield on_wait
        await self._take()

    @property
    def _is_needed(self) -> bool:
        return self._is_entered and not self._open_loans

    async def _take(self) -> None:
        async with self._taking:
            if self._is_needed and not self.is_held:
                await self._slots.take(self._person)
                self.is_held = True
        if not self._is_needed:
            self._give_back()

    def _give_back(self) -> None:
        if self.is_held:
            self.is_held = False
            self._slots.give_back(self._person)
