"""The events of one turn that its reader has not taken yet."""

import asyncio
from collections import deque
from dataclasses import replace

from bridge.agents.events import AgentEvent, ImageOutput, Resource, Text, Working

_UNREAD_BYTES = 256 << 20
_EVENT_BYTES = 256


class EventQueue:
    def __init__(self) -> None:
        self.has_reader = True
        self._events: deque[AgentEvent] = deque()
        self._unread = 0
        self._news = asyncio.Event()
        self._ended = False

    @property
    def overflowing(self) -> bool:
        return self._unread > _UNREAD_BYTES

    def add(self, event: AgentEvent) -> None:
        if self.has_reader and not (self._events and isinstance(event, Working)):
            self._unread += _EVENT_BYTES + _payload_size(event)
            self._events.append(event)
            self._news.set()

    def end(self) -> None:
        self._ended = True
        self._news.set()

    def abandon(self) -> None:
        self.has_reader = False
        self._events.clear()

    def take_all(self) -> deque[AgentEvent]:
        events, self._events = self._events, deque()
        return events

    async def next_event(self) -> AgentEvent | None:
        """None at the end. Chunks of one message that have piled up come as one."""
        while not self._events:
            if self._ended:
                return None
            self._news.clear()
            await self._news.wait()
        event = self._events.popleft()
        if isinstance(event, Text) and not event.stands_alone:
            texts = [event.text]
            while self._events and isinstance(more := self._events[0], Text) and _continues(event, more):
                texts.append(more.text)
                self._events.popleft()
            event = replace(event, text="".join(texts))
        if not self._events:
            self._unread = 0
        return event


def _continues(first: Text, more: Text) -> bool:
    return more.message_id == first.message_id and not (more.stands_alone or more.replaces)


def _payload_size(event: AgentEvent) -> int:
    match event:
        case Text(text=payload) | ImageOutput(base64=payload):
            return len(payload)
        case Resource():
            return len(event.text) + len(event.base64)
    return 0
