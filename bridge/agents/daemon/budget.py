"""The picture bytes that one daemon's running turns may hold. Past about 48 MiB it kills all its sessions."""

import asyncio
from collections import deque
from collections.abc import Callable

TakeOver = Callable[[str, str | None], object]


class Reservation:
    def __init__(self, size: int, limit: int) -> None:
        self.size = size
        self.limit = limit
        self.granted = asyncio.Event()


class Budget:
    """First come, first served. A turn that is larger than the whole budget runs alone."""

    def __init__(self) -> None:
        self._held: set[Reservation] = set()
        self._waiting: deque[Reservation] = deque()
        self._open_bridges: list[TakeOver] = []
        self._left_running: list[tuple[str, str | None]] = []

    def request(self, size: int, limit: int) -> Reservation:
        """Takes a place in the queue, unless the turn has no pictures."""
        if not size:
            return self.reserve_now(0)
        reservation = Reservation(size, limit)
        self._waiting.append(reservation)
        self._admit()
        return reservation

    def reserve_now(self, size: int) -> Reservation:
        """Counts a turn that is already running, whether or not there is room."""
        reservation = Reservation(size, size)
        self._grant(reservation)
        return reservation

    def resize(self, reservation: Reservation, size: int) -> None:
        reservation.size = size
        self._admit()

    def release(self, reservation: Reservation) -> None:
        self._held.discard(reservation)
        if reservation in self._waiting:
            self._waiting.remove(reservation)
        self._admit()

    def join(self, take_over: TakeOver) -> None:
        """`take_over` is called with the session and handle of each picture turn that a closed bridge left running."""
        self._open_bridges.append(take_over)
        self._hand_over()

    def leave(self, take_over: TakeOver, running: list[tuple[str, str | None]]) -> None:
        self._open_bridges = [other for other in self._open_bridges if other != take_over]
        self._left_running += running
        self._hand_over()

    def _hand_over(self) -> None:
        while self._open_bridges and self._left_running:
            self._open_bridges[-1](*self._left_running.pop())

    def _admit(self) -> None:
        while self._waiting:
            first, used = self._waiting[0], sum(reservation.size for reservation in self._held)
            if used and used + first.size > first.limit:
                return
            self._grant(self._waiting.popleft())

    def _grant(self, reservation: Reservation) -> None:
        self._held.add(reservation)
        reservation.granted.set()
