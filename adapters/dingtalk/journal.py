"""State that changes often and must outlive the process, written in batches."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from bridge.store.database import StoreError
from bridge.store.notes import Notes
from bridge.tasks import Tasks


class Journal:
    """One note, holding whatever `snapshot` returns. A write that the disk refuses is made up for by the next."""

    def __init__(self, notes: Notes, key: str, snapshot: Callable[[], object]) -> None:
        self._notes = notes
        self._key = key
        self._snapshot = snapshot
        self._timer: asyncio.Handle | None = None
        self._due = 0.0
        self._writes = Tasks()
        self._open = False

    async def load(self) -> Any:
        """Nothing is written before this, lest it replace what an earlier run left."""
        stored = (await self._notes.all()).get(self._key)
        self._open = True
        return stored

    def save_within(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        if self._open and (self._timer is None or self._due > loop.time() + seconds):
            if self._timer:
                self._timer.cancel()
            self._timer, self._due = loop.call_later(seconds, self._save), loop.time() + seconds

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._save()
        self._open = False
        await self._writes.wait()

    def _save(self) -> None:
        self._timer = None
        self._writes.spawn(self._write(), detached=True)

    async def _write(self) -> None:
        with suppress(StoreError):
            await self._notes.put(self._key, self._snapshot())
