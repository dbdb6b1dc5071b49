"""Gathers what one session says with no prompt open into stretches, each of which is read like a turn."""

import asyncio
import itertools
from collections import deque
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field

from bridge.agents.event_queue import EventQueue
from bridge.agents.events import (
    AgentError,
    AgentEvent,
    Ended,
    ImageOutput,
    PermissionRequest,
    PermissionWithdrawn,
    Resource,
    Text,
    ToolCall,
    UsageReported,
)

# Ends a stretch whose end the agent does not announce.
QUIET = 2.0
# How long work in the background may keep a session from being idle, and how long a stretch may be silent.
LONGEST_BACKGROUND = 3600.0
_UNREPORTED_USAGES = 10_000

Announce = Callable[[AsyncGenerator[AgentEvent, None]], None]


@dataclass(slots=True)
class _Stretch:
    queue: EventQueue = field(default_factory=EventQueue)
    unfinished: set[str] = field(default_factory=set)  # The ids of tool calls and of requests.
    is_announced: bool = False
    is_read: bool = False
    ending: Ended | AgentError = field(default_factory=lambda: Ended("end_turn"))

    async def events(self) -> AsyncGenerator[AgentEvent, None]:
        self.is_read = True
        try:
            while event := await self.queue.next_event():
                yield event
            if isinstance(self.ending, AgentError):
                raise AgentError(self.ending.failure, str(self.ending))
            yield self.ending
        finally:
            self.queue.abandon()


class Unprompted:
    """`on_change` is called when `is_active` may have changed."""

    def __init__(self, announce: Announce | None, on_change: Callable[[], None]) -> None:
        self.announce = announce
        self._on_change = on_change
        self._stretch: _Stretch | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._numbers = itertools.count(1)
        self._unreported: deque[UsageReported] = deque(maxlen=_UNREPORTED_USAGES)
        self._own_turn_over = asyncio.Event()
        self._own_turn_over.set()

    @property
    def in_own_turn(self) -> bool:
        """Whether the agent has announced a turn of its own, and not yet its end."""
        return not self._own_turn_over.is_set()

    @property
    def is_active(self) -> bool:
        return self._stretch is not None or self.in_own_turn

    @property
    def is_read(self) -> bool:
        return self._stretch is not None and self._stretch.is_read

    def begin_own_turn(self) -> None:
        self._own_turn_over.clear()
        self._wait_for_quiet()
        self._on_change()

    def end_own_turn(self, stop_reason: str) -> None:
        self._own_turn_over.set()
        self.end_stretch(Ended(stop_reason or "end_turn"))

    async def until_own_turn_ends(self) -> None:
        """Qwen Code drops a turn of its own when a prompt comes, and the result of its background work with it."""
        await self._own_turn_over.wait()

    def add(self, event: AgentEvent) -> None:
        if not self.announce:
            return
        if isinstance(event, UsageReported) and not (self._stretch and self._stretch.is_announced):
            self._unreported.append(event)
            return
        if not self._stretch and not (_is_for_a_person(event) or _opened_by(event)):
            return
        stretch = self._stretch = self._stretch or _Stretch()
        if isinstance(event, Text) and event.stands_alone:
            # Text that stands alone is always sent. With no prompt open, it may be only narration before a tool call.
            event = Text(event.text, message_id=f"unprompted:{next(self._numbers)}")
        stretch.queue.add(event)
        if opened := _opened_by(event):
            stretch.unfinished.add(opened)
        elif isinstance(event, PermissionWithdrawn) or (isinstance(event, ToolCall) and event.status):
            stretch.unfinished.discard(event.id)
        self._wait_for_quiet()
        self._on_change()
        if not stretch.is_announced and _is_for_a_person(event):
            stretch.is_announced = True
            self._report_usage(stretch.queue.add)
            self.announce(stretch.events())
        if stretch.queue.overflowing:
            self.end_stretch(AgentError("rejected", "its output came faster than it could be taken"))

    def decided(self, request_id: str) -> None:
        if self._stretch:
            self._stretch.unfinished.discard(request_id)
            self._wait_for_quiet()

    def give_way(self, turn: Callable[[AgentEvent], None]) -> None:
        """Ends the stretch because a prompt has come. Its turn gets the usage that no stretch has reported."""
        self.end_stretch(Ended("end_turn"))
        self._report_usage(turn)

    def end_stretch(self, ending: Ended | AgentError) -> None:
        if stretch := self._stretch:
            self._stretch, stretch.ending = None, ending
            stretch.queue.end()
        self._wait_for_quiet()
        self._on_change()

    def close(self, ending: Ended | AgentError) -> None:
        self._own_turn_over.set()
        self.end_stretch(ending)

    def _report_usage(self, add: Callable[[AgentEvent], None]) -> None:
        while self._unreported:
            add(self._unreported.popleft())

    def _wait_for_quiet(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self.is_active:
            expects_more = self.in_own_turn or (self._stretch and self._stretch.unfinished)
            delay = LONGEST_BACKGROUND if expects_more else QUIET
            self._timer = asyncio.get_running_loop().call_later(delay, self.close, Ended("end_turn"))


def _is_for_a_person(event: AgentEvent) -> bool:
    if isinstance(event, Text):
        return bool(event.text.strip())
    return isinstance(event, ImageOutput | Resource | PermissionRequest)


def _opened_by(event: AgentEvent) -> str:
    match event:
        case PermissionRequest():
            return event.id
        case ToolCall(is_plan=False) if (event.title or event.status) and event.status not in ("completed", "failed"):
            return event.id
    return ""
