"""Reads an agent's events for one turn, and hands each to the part that deals with it."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, field

from bridge.agents import events
from bridge.agents.events import AgentError, AgentEvent
from bridge.agents.protocol import AgentBridge, SessionAddress
from bridge.channel.approvals.turn_requests import TurnRequests
from bridge.channel.turns.control import TurnControl
from bridge.channel.turns.output import TurnOutput
from bridge.channel.turns.recorder import TurnRecorder
from bridge.model import Outcome
from bridge.store.records import Turn
from bridge.store.usage import Spent
from bridge.tasks import Tasks

_STOP_REASONS = {"max_tokens": Outcome.CUT_SHORT, "max_turn_requests": Outcome.CUT_SHORT, "refusal": Outcome.REFUSAL}


@dataclass(slots=True)
class TurnFollower:
    """`saw_the_end` tells whether the agent itself ended the turn, and so needs no cancel.

    `picture_reads` are the ids of the tool calls with which the agent opened a picture by itself.
    """

    turn: Turn
    bridge: AgentBridge
    control: TurnControl
    output: TurnOutput
    requests: TurnRequests
    recorder: TurnRecorder
    spent: Spent
    tasks: Tasks
    on_change: Callable[[], None]
    saw_the_end: bool = False
    picture_reads: set[str] = field(default_factory=set)

    async def follow(self, stream: AsyncGenerator[AgentEvent, None], address: SessionAddress) -> Outcome:
        self.tasks.spawn(self.output.keep_draft())
        async with aclosing(stream):
            async for event in stream:
                self.control.heard()
                if isinstance(event, events.Ended):
                    self.saw_the_end = True
                    self.control.mark_ending()
                    if event.stop_reason == "cancelled":
                        return Outcome.DENIED if self.requests.denial else Outcome.STOPPED
                    return _STOP_REASONS.get(event.stop_reason, Outcome.ANSWERED)
                if not isinstance(event, events.Working):
                    await self._handle(event, address)
                    self.on_change()
                    self.recorder.streamed(self.turn)
                if self.output.buffer.is_full:
                    return Outcome.CUT_SHORT
        raise AgentError("lost", "the events ended before the turn did")

    async def _handle(self, event: AgentEvent, address: SessionAddress) -> None:
        match event:
            case events.PermissionRequest():
                self.tasks.spawn(self.requests.settle(event, self.bridge, address))
            case events.PermissionWithdrawn():
                self.requests.withdraw(event.id)
            case events.ModeRestored():
                await self.recorder.tell(self.turn, "mode_restored", mode=event.mode[:80])
            case events.Accepted():
                await self.recorder.accepted(self.turn, event.handle)
            case events.UsageReported():
                self.spent.input_tokens += event.input_tokens
                self.spent.output_tokens += event.output_tokens
                self.spent.cost += event.cost or 0
                self.spent.currency = event.currency[:8] or self.spent.currency
            case events.ToolCall(reads_picture=True):
                self.picture_reads.add(event.id)
                await self.output.add(event)
            case _:
                await self.output.add(event)
