"""One prompt in flight: what the agent has said of it, and the permission requests that are open."""

import asyncio
import os
from collections import deque
from collections.abc import Sequence

from bridge.agents.acp.rpc import Call, Connection, RequestId
from bridge.agents.events import (
    AgentError,
    AgentEvent,
    ImageOutput,
    ModeRestored,
    PermissionWithdrawn,
    Text,
    ToolCall,
    Working,
)
from bridge.agents.updates import interpret_permission, object_at, objects_at, permission_outcome, text_at
from bridge.model import Json

_REMEMBERED_CALLS = 32
_OPEN_REQUESTS = 100
_UNREAD_BYTES = 256 << 20
_EVENT_BYTES = 256


class AcpTurn:
    def __init__(self, connection: Connection) -> None:
        self.call: Call | None = None
        self.stopping: asyncio.Task[None] | None = None
        self.failure = ""
        self.cancelled = False
        self._connection = connection
        self._has_reader = True
        self._events: deque[AgentEvent] = deque()
        self._unread = 0
        self._news = asyncio.Event()
        self._requests: dict[str, tuple[RequestId, set[str]]] = {}
        self._tool_calls: dict[str, Json] = {}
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
    def overflowing(self) -> bool:
        return self._unread > _UNREAD_BYTES

    @property
    def _is_wanted(self) -> bool:
        return self.in_flight and self._has_reader and not self.cancelled

    def begin(self, call: Call) -> None:
        self.call = call
        call.outcome.add_done_callback(lambda _: self._finish())

    def _finish(self) -> None:
        self.cancel_requests()
        self._news.set()

    def abandon(self) -> None:
        """Nobody reads its events any more."""
        self._has_reader = False
        self._events.clear()
        self._tool_calls.clear()

    async def next_event(self) -> AgentEvent | None:
        """None at the end. Chunks that have piled up come as one."""
        while not self._events:
            if not self.in_flight:
                return None
            self._news.clear()
            await self._news.wait()
        event = self._events.popleft()
        if isinstance(event, Text):
            texts = [event.text]
            while self._events and isinstance(following := self._events[0], Text):
                texts.append(following.text)
                self._events.popleft()
            event = Text("".join(texts))
        if not self._events:
            self._unread = 0
        return event

    def add(self, event: AgentEvent) -> None:
        if not self._is_wanted or (self._events and isinstance(event, Working)):
            return
        payload = event.text if isinstance(event, Text) else event.base64 if isinstance(event, ImageOutput) else ""
        self._unread += _EVENT_BYTES + len(payload)
        self._events.append(event)
        self._news.set()

    def report_mode(self, mode: str) -> None:
        """Unlike other events, this one may come just after the agent has ended the turn."""
        if self._has_reader and mode not in self._modes_reported:
            self._modes_reported.add(mode)
            self._events.append(ModeRestored(mode))
            self._news.set()

    def remember(self, call: ToolCall, update: Json) -> None:
        """A permission request may name a tool call by its id alone."""
        known = self._tool_calls.pop(call.id, {})
        if call.status not in ("completed", "failed"):
            self._tool_calls[call.id] = _merged(known, update)
        if len(self._tool_calls) > _REMEMBERED_CALLS:
            del self._tool_calls[next(iter(self._tool_calls))]

    def ask(self, rpc_id: RequestId, params: Json) -> bool:
        """False if nobody would see the request."""
        if not self._is_wanted or len(self._requests) >= _OPEN_REQUESTS:
            return False
        call = object_at(params, "toolCall")
        call = _completed(call, self._tool_calls.get(text_at(call, "toolCallId"), {}))
        # The agent's own ids start again with each process.
        request = interpret_permission(os.urandom(8).hex(), params | {"toolCall": call})
        self._requests[request.id] = (rpc_id, {option.id for option in request.options})
        self.add(request)
        return True

    def decide(self, request_id: str, option_id: str | None, answers: Sequence[str] = ()) -> None:
        if request := self._requests.pop(request_id, None):
            rpc_id, offered = request
            self._connection.answer(rpc_id, permission_outcome(option_id if option_id in offered else None, answers))

    def withdraw(self, rpc_id: object) -> None:
        for request_id in [request_id for request_id, request in self._requests.items() if request[0] == rpc_id]:
            self.decide(request_id, None)
            self.add(PermissionWithdrawn(request_id))

    def cancel_requests(self) -> None:
        for request_id in list(self._requests):
            self.decide(request_id, None)


def _completed(asked: Json, known: Json) -> Json:
    """Keeps the words that the call was announced with: Kimi gives a whole command there, and then only its start."""
    call = _merged(known, asked)
    content = objects_at(call, "content")
    words = [item for item in objects_at(known, "content") if item.get("type") == "content" and item not in content]
    return call | {"content": content + words}


def _merged(known: Json, update: Json) -> Json:
    return known | {key: value for key, value in update.items() if value}
