"""Reads a back end's turn as the core would, in the background."""

import asyncio
from contextlib import aclosing
from dataclasses import dataclass

from bridge.agents.events import Accepted, AgentError, Ended, Text
from tests.support.agent_turns import turn_events, until


@dataclass(frozen=True)
class Waited:
    """Stands among a turn's events where the back end called `on_wait`."""


class Stretches:
    """An `on_unprompted` that starts a `Listener` for each stretch. Each has the session's `address`."""

    def __init__(self):
        self.listeners = []

    def __call__(self, address, events):
        self.listeners.append(Listener(events))
        self.listeners[-1].address = address

    async def next(self, number=1):
        await until(lambda: len(self.listeners) >= number, 60)
        return self.listeners[number - 1]


class Listener:
    def __init__(self, turn):
        self.events = []
        self.failure = None
        self._arrived = asyncio.Event()
        self._task = asyncio.create_task(self._read(turn))
        self._task.add_done_callback(lambda _: self._arrived.set())

    @classmethod
    def asking(cls, backend, session, prompt, **options):
        async def on_wait():
            listener.events.append(Waited())
            listener._arrived.set()

        listener = cls(turn_events(backend, session, prompt, on_wait, **options))
        return listener

    async def _read(self, turn):
        try:
            async with aclosing(turn):
                async for event in turn:
                    self.events.append(event)
                    self._arrived.set()
        except AgentError as error:
            self.failure = error.failure

    def all(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    async def next(self, kind, number=1):
        """The event of that kind with that number, once it has come."""
        async with asyncio.timeout(60):
            while len(self.all(kind)) < number:
                assert not self._task.done(), f"the turn is over: {self.failure or self.events}"
                self._arrived.clear()
                await self._arrived.wait()
        return self.all(kind)[number - 1]

    async def handle(self):
        return (await self.next(Accepted)).handle

    async def outcome(self):
        """The stop reason, or the failure."""
        await asyncio.wait_for(self._task, 60)
        return self.failure or self.events[-1].stop_reason

    async def answer(self):
        assert await self.outcome() == "end_turn"
        assert len(self.all(Ended)) == 1
        text = ""
        for event in self.all(Text):
            text = event.text if event.replaces else text + event.text
        return text

    async def drop(self):
        self._task.cancel()
        await asyncio.wait([self._task])
