"""An adapter's state that outlives the process. A disk that refuses it must not stop a message."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol, TypeVar

from bridge.model import StoreError
from bridge.tasks import Tasks

T = TypeVar("T")


class Notes(Protocol):
    """A durable key-value space. Values are JSON. Calls raise `StoreError` when the disk refuses them."""

    async def all(self) -> dict[str, Any]: ...

    async def get(self, key: str) -> Any:
        """None if there is no such note."""

    async def put(self, key: str, value: object) -> None: ...

    async def change(self, key: str, new_value: Callable[[Any], T]) -> T:
        """Replaces a value in one step, even while another node does the same. A missing one is None."""

    async def delete(self, key: str) -> None: ...


class BestEffortNotes:
    """Notes whose writes do not raise."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes

    async def all(self) -> dict[str, Any]:
        return await self._notes.all()

    async def put(self, key: str, value: object) -> bool:
        """Whether it was stored."""
        try:
            await self._notes.put(key, value)
        except StoreError:
            return False
        return True

    async def delete(self, key: str) -> None:
        with suppress(StoreError):
            await self._notes.delete(key)


class BatchedNote:
    """One note that changes often. Each write stores all that `snapshot` returns, so it makes up for a failed one."""

    def __init__(self, notes: BestEffortNotes, key: str, snapshot: Callable[[], object]) -> None:
        self._notes = notes
        self._key = key
        self._snapshot = snapshot
        self._timer: asyncio.Handle | None = None
        self._due = 0.0
        self._writes = Tasks()
        self._open = False

    async def load(self) -> Any:
        """Nothing is written before this, or it would replace what an earlier run stored."""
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
        self._writes.spawn(self._notes.put(self._key, self._snapshot()), detached=True)
