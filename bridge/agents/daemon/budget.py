"""The picture bytes that one daemon's running turns may hold. Past about 48 MiB it kills all its sessions."""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import cache

Heir = Callable[[str, str | None], object]


class Share:
    def __init__(self, size: int, limit: int) -> None:
        self.size = size
        self.limit = limit
        self.granted = asyncio.Event()


class Budget:
    """First come, first served. A turn that is larger than the whole budget runs alone."""

    def __init__(self) -> None:
        self._held: set[Share] = set()
        self._waiting: deque[Share] = deque()
        self._heirs: list[Heir] = []
        self._orphans: list[tuple[str, str | None]] = []

    def request(self, size: int, limit: int) -> Share:
        """Takes a place in the queue, which a turn with no pictures passes by."""
        if not size:
            return self.seize(0)
        share = Share(size, limit)
        self._waiting.append(share)
        self._admit()
        return share

    def seize(self, size: int) -> Share:
        """Counts a turn that is already running, whether or not there is room."""
        share = Share(size, size)
        self._grant(share)
        return share

    def resize(self, share: Share, size: int) -> None:
        share.size = size
        self._admit()

    def release(self, share: Share) -> None:
        self._held.discard(share)
        if share in self._waiting:
            self._waiting.remove(share)
        self._admit()

    def join(self, heir: Heir) -> None:
        """`heir` is called with the session and handle of each picture turn that a closed bridge left running."""
        self._heirs.append(heir)
        self._hand_over()

    def leave(self, heir: Heir, running: list[tuple[str, str | None]]) -> None:
        self._heirs = [other for other in self._heirs if other != heir]
        self._orphans += running
        self._hand_over()

    def _hand_over(self) -> None:
        while self._heirs and self._orphans:
            self._heirs[-1](*self._orphans.pop())

    def _admit(self) -> None:
        while self._waiting:
            first, used = self._waiting[0], sum(share.size for share in self._held)
            if used and used + first.size > first.limit:
                return
            self._grant(self._waiting.popleft())

    def _grant(self, share: Share) -> None:
        self._held.add(share)
        share.granted.set()


@cache
def budget_for(address: str) -> Budget:
    """The allowance is the daemon's, so it outlives a bridge and is shared by all that reach that address."""
    return Budget()
