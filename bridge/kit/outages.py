"""The times when no connection was open. A platform may drop the messages sent in them."""

import time
from collections import deque
from dataclasses import dataclass

from bridge.kit.notes import BatchedNote, BestEffortNotes

KEPT = 20
# After a crash, the outage is taken to have begun up to this much earlier than it did.
HEARTBEAT = 30


@dataclass(frozen=True, slots=True)
class Outage:
    """A time with no connection. `end` is None while it lasts."""

    start: float
    end: float | None


class Outages:
    def __init__(self, notes: BestEffortNotes) -> None:
        self._past: deque[tuple[float, float]] = deque(maxlen=KEPT)
        self._last_up: float | None = None
        self._note = BatchedNote(notes, "outages", lambda: {"past": list(self._past), "last_up": self._last_up})
        self.is_down = True

    async def load(self) -> None:
        if stored := await self._note.load():
            self._past.extend(map(tuple, stored["past"]))
            self._last_up = stored["last_up"]

    def heard(self) -> None:
        """Some connection is alive."""
        now = time.time()
        if self.is_down and self._last_up is not None:
            self._past.append((min(self._last_up, now), now))
        self._note.save_within(0 if self.is_down else HEARTBEAT)
        self.is_down, self._last_up = False, now

    def silent(self, since: float) -> None:
        """A connection has been dead since then. If no other was heard after that, an outage has begun."""
        if self._last_up is not None and self._last_up < since:
            self.is_down = True
            self._note.save_within(0)

    def down(self) -> None:
        if not self.is_down:
            self.is_down, self._last_up = True, time.time()
            self._note.save_within(0)

    def report(self) -> tuple[Outage, ...]:
        lasting = [Outage(self._last_up, None)] if self.is_down and self._last_up is not None else []
        return (*(Outage(start, end) for start, end in self._past), *lasting)

    async def close(self) -> None:
        self.down()
        await self._note.close()
