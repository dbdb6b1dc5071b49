"""A link whose bandwidth all downloads share."""

import asyncio
import time
from collections.abc import Awaitable, Callable

_CATCH_UP = 0.02


class SharedLink:
    def __init__(self) -> None:
        self._free_at = 0.0

    def download(self, bandwidth: float | None) -> Callable[[int], Awaitable[None]]:
        """Starts one. Await the result with each piece's size, before writing that piece."""
        due = time.monotonic()

        async def cross(size: int) -> None:
            nonlocal due
            if bandwidth:
                # Booked from when the last piece was due, so a late timer costs no bandwidth and idling earns none.
                now = time.monotonic()
                due = self._free_at = max(self._free_at, due, now - _CATCH_UP) + size / bandwidth
                await asyncio.sleep(due - now)

        return cross
