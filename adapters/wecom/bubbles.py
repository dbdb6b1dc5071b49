"""The streamed messages that are still open. They are stored, so that a turn's reply ends its own after a crash too."""

import time
import uuid
from typing import NamedTuple

from bridge.kit.notes import BatchedNote, BestEffortNotes
from bridge.model import Json

# WeCom ends a stream six minutes after its first frame.
LIFETIME = 360


class Bubble(NamedTuple):
    id: str
    chat_id: str
    req_id: str
    opened_at: float

    def frame(self, content: str, *, finish: bool) -> Json:
        """Each frame replaces the whole text."""
        return {"msgtype": "stream", "stream": {"id": self.id, "content": content, "finish": finish}}


class Bubbles:
    """At most one for each turn."""

    def __init__(self, notes: BestEffortNotes) -> None:
        self._open: dict[int | None, Bubble] = {}
        self.note = BatchedNote(notes, "bubbles", lambda: list(self._open.items()))

    async def load(self) -> None:
        stored = {turn_id: Bubble(*fields) for turn_id, fields in await self.note.load() or ()}
        self._open |= {turn_id: bubble for turn_id, bubble in stored.items() if _is_alive(bubble)}

    def of(self, turn_id: int | None) -> Bubble | None:
        bubble = self._open.get(turn_id)
        return bubble if bubble and _is_alive(bubble) else None

    def open(self, turn_id: int, chat_id: str, req_id: str) -> Bubble:
        self._open = {turn: bubble for turn, bubble in self._open.items() if _is_alive(bubble)}
        self._open[turn_id] = Bubble(uuid.uuid4().hex, chat_id, req_id, time.time())
        self.note.save_within(0)
        return self._open[turn_id]

    def forget(self, turn_id: int | None) -> None:
        if self._open.pop(turn_id, None):
            self.note.save_within(0)


def _is_alive(bubble: Bubble) -> bool:
    return time.time() < bubble.opened_at + LIFETIME
