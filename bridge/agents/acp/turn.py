"""One prompt, from when it is prepared until the agent has answered it."""

import asyncio

from bridge.agents.acp.rpc import RpcCall
from bridge.agents.event_queue import EventQueue
from bridge.agents.events import AgentError, ModeRestored


class AcpTurn:
    def __init__(self) -> None:
        self.events = EventQueue()
        self.call: RpcCall | None = None
        self.stopping: asyncio.Task[None] | None = None
        self.failure = ""
        self.cancelled = False
        self._modes_reported: set[str] = set()

    @property
    def in_flight(self) -> bool:
        return self.call is not None and not self.call.outcome.done()

    @property
    def was_taken(self) -> bool:
        """Whether the agent got the whole prompt and has answered it."""
        call = self.call
        return bool(call and call.sent and call.outcome.done() and not isinstance(call.outcome.result(), AgentError))

    @property
    def is_wanted(self) -> bool:
        return self.events.has_reader and not self.cancelled

    def report_mode(self, mode: str) -> None:
        """Unlike other events, this one may come just after the agent has ended the turn."""
        if mode not in self._modes_reported:
            self._modes_reported.add(mode)
            self.events.add(ModeRestored(mode))
