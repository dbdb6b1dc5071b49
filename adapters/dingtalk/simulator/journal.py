"""Waiting for something to happen."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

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
