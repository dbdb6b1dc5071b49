"""Keeps a live message up to date in few calls. The newest content wins, and nothing is sent while none changes."""

import asyncio
from collections.abc import Awaitable, Callable

from bridge.kit.backoff import Backoff
from bridge.kit.faults import ApiError, Fault


class LiveUpdates:
    """`snapshot` gives the content, or None to stop updating. `show` sends it, and may raise `ApiError`."""

    def __init__(self, snapshot: Callable[[], str | None], show: Callable[[str], Awaitable[object]]) -> None:
        self._snapshot = snapshot
        self._show = show
        self._changed = asyncio.Event()
        self._sending = asyncio.Lock()
        self._stopped = False

    def changed(self) -> None:
        self._changed.set()

    async def run(self, shown: str, intervals: Backoff, most: int) -> None:
        """Sends up to `most` updates after the content `shown`. Cancel it only after `stop`."""
        sent = 0
        while sent < most:
            await asyncio.sleep(intervals.after(sent + 1))
            await self._changed.wait()
            self._changed.clear()
            if self._stopped or (content := self._snapshot()) is None:
                return
            if content == shown:
                continue
            try:
                async with self._sending:
                    await self._show(content)
            except ApiError as error:
                if not error.transient:
                    return
                self._changed.set()
                sent += error.fault is not Fault.THROTTLED
            else:
                shown, sent = content, sent + 1

    async def stop(self) -> None:
        """Waits for an update under way: if it were cancelled, it could still arrive after the final content."""
        self._stopped = True
        async with self._sending:
            pass
