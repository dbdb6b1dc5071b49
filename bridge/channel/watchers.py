"""Waking the pages that show a conversation when it changes."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Watchers:
    """`on_change` passes each change on to the other nodes, which call `wake`."""

    def __init__(self) -> None:
        self.on_change: Callable[[int | None], object] = lambda _: None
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

    def wake(self, conversation_id: int | None) -> None:
        for event in self._events.get(conversation_id, ()):
            event.set()

    def streamed(self, conversation_id: int | None) -> None:
        self.wake(conversation_id)
        self.on_change(conversation_id)

    def stored(self, conversation_id: int | None) -> None:
        """Also wakes those who watch the list of all conversations."""
        self.streamed(conversation_id)
        self.streamed(None)
