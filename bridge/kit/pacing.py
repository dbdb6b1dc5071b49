"""Staying under a platform's rate limits."""

import asyncio
import time
from collections import OrderedDict, deque

# Network delays can bunch calls together, so the period is taken to be a little longer.
MARGIN = 1.05


class Pacer:
    """Lets `limit` calls for each key through at once, and no more in any `period`. Callers keep their order."""

    def __init__(self, period: float) -> None:
        self._period = period * MARGIN
        self._slots: OrderedDict[str, deque[float]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._slots)

    def reserve(self, key: str, limit: int, now: float) -> float:
        """Books the next free slot and returns the time until it."""
        expired = now - self._period
        while self._slots and next(iter(self._slots.values()))[-1] <= expired:
            self._slots.popitem(last=False)
        slots = self._slots.setdefault(key, deque())
        self._slots.move_to_end(key)
        while slots and slots[0] <= expired:
            slots.popleft()
        slots.append(now if len(slots) < limit else slots[-limit] + self._period)
        return slots[-1] - now

    async def wait(self, key: str, limit: int) -> None:
        if delay := self.reserve(key, limit, time.monotonic()):
            await asyncio.sleep(delay)
