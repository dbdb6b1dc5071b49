"""An access token that is renewed ahead of need, and once when it is refused."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from bridge.kit.faults import ApiError, Fault

T = TypeVar("T")

MARGIN = 300


class AccessToken:
    """`issue` asks the platform for a token and its lifetime in seconds. Callers share one such request."""

    def __init__(self, issue: Callable[[], Awaitable[tuple[str, float]]]) -> None:
        self._issue = issue
        self._token = ""
        self._renew_at = 0.0
        self._renewal: asyncio.Task[str] | None = None

    async def get(self) -> str:
        if time.time() < self._renew_at:
            return self._token
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew())
            # Reads the exception, which asyncio would report as lost if every waiter had been cancelled.
            self._renewal.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._renewal)

    async def keep_fresh(self) -> None:
        """Runs until cancelled, so that no picture waits for a token."""
        while True:
            with suppress(ApiError):
                await self.get()
            await asyncio.sleep(max(self._renew_at - time.time(), 60))

    async def use(self, send: Callable[[str], Awaitable[T]]) -> T:
        """Calls `send` with the token, and once more with a new one after `Fault.TOKEN`."""
        renewed = False
        while True:
            token, renewal = await self.get(), self._renewal
            try:
                return await send(token)
            except ApiError as error:
                if error.fault is not Fault.TOKEN or renewed:
                    raise
                renewed = True
                # Only the first caller to be refused asks for a new one.
                if self._renewal is renewal:
                    self._renew_at = 0

    async def close(self) -> None:
        if self._renewal:
            self._renewal.cancel()
            await asyncio.wait([self._renewal])

    async def _renew(self) -> str:
        self._token, lifetime = await self._issue()
        self._renew_at = time.time() + max(lifetime - MARGIN, lifetime / 2)
        return self._token
