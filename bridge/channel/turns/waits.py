"""What a turn has had to wait for, noted for `trace` and told to its sender."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import structlog

from bridge.records import Step
from bridge.tasks import Tasks

log = structlog.get_logger()

_TELL_AFTER = 2
_SHORTEST_NOTED = 0.05


class Waits:
    """`steps` is the turn's list of steps that are not stored yet. `tell` says to the chat that the turn waits."""

    def __init__(self, steps: list[Step], tell: Callable[[], Awaitable[None]], tasks: Tasks) -> None:
        self._steps = steps
        self._tell = tell
        self._tasks = tasks
        self._was_told = False

    def note(self, reason: str, since: float) -> None:
        if (seconds := time.monotonic() - since) >= _SHORTEST_NOTED:
            self._steps.append(Step(time.time(), "wait", {"reason": reason, "seconds": round(seconds, 2)}))

    @contextmanager
    def timing(self, reason: str) -> Iterator[None]:
        since = time.monotonic()
        yield
        self.note(reason, since)

    async def tell_once(self) -> None:
        if not self._was_told:
            self._was_told = True
            log.info("turn.waiting")
            await self._tell()

    @contextmanager
    def telling_if_long(self) -> Iterator[None]:
        timer = asyncio.get_running_loop().call_later(_TELL_AFTER, lambda: self._tasks.spawn(self.tell_once()))
        try:
            yield
        finally:
            timer.cancel()
