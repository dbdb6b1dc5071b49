"""Waking the pages that show a conversation when it changes."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager


class Watchers:
    def __init__(self) -> None:
        self._events: dict[int | None, set[asyncio.Event]] = {}

    @contextmanager
    def watch(self, conversation_id: int | None) -> Iterator[asyncio.Event]:
        event = asyncio.Event()
        events = self._events.setdefault(conversation_id, set())
        events.add(event)
        try:
            yield event
        finally:
            events.remove(event)
            if not events:
                del self._events[conversation_id]

    def streamed(self, conversation_id: int | None) -> None:
        for event in self._events.get(conversation_id, ()):
            event.set()

    def stored(self, conversation_id: int | None) -> None:
        """Also wakes those who watch the list of all conversations."""
        self.streamed(conversation_id)
        self.streamed(None)
