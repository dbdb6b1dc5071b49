"""A turn between leaving the queue and ending: what it has produced, and how to stop it."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import Literal

from bridge.agents.events import ImageOutput, Text, ToolCall
from bridge.channel.host import Progress
from bridge.channel.outbox.markers import take_markers
from bridge.channel.outbox.replies import Addressee
from bridge.channel.shared import Agent, Channel
from bridge.kit.fairness import FairSlots
from bridge.masking import Secrets
from bridge.model import Ask, Envelope, TurnState
from bridge.store.records import Step, Turn
from bridge.tasks import Tasks

# "restart" builds the prompt again, before anything was sent. "shutdown" leaves the turn queued.
StopReason = Literal["stopped", "steered", "reset", "revoked", "deleted", "restart", "shutdown"]

_TOOL_CALLS_KEPT = 500


def well_formed(text: str) -> str:
    """Agents cut text at UTF-16 units, which can leave the halves of an emoji in separate chunks."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


@dataclass(eq=False)
class ActiveTurn:
    turn: Turn
    channel: Channel
    agent: Agent
    secrets: Secrets
    session_id: str | None = None
    is_over: bool = False
    is_committed: bool = False
    stop_reason: StopReason | None = None
    progress: Progress | None = None
    activity: str = ""
    asks: list[Ask] = field(default_factory=list)
    was_denied: bool = False
    was_told_to_wait: bool = False
    was_reopened: bool = False
    approved_by: str = ""
    images: list[ImageOutput] = field(default_factory=list)
    announced: list[str] = field(default_factory=list)
    length: int = 0
    steps: list[Step] = field(default_factory=list)
    tasks: Tasks = field(default_factory=Tasks)
    started: float = field(default_factory=time.monotonic)
    deadline: asyncio.Timeout | None = None
    _chunks: list[str] = field(default_factory=list)
    _narration: list[str] = field(default_factory=list)
    _tools: dict[str, Step] = field(default_factory=dict)
    _slot: FairSlots | None = None
    is_waiting: bool = False
    shown: list[int] = field(default_factory=list)

    @property
    def id(self) -> int:
        return self.turn.id

    @property
    def envelope(self) -> Envelope:
        return self.turn.asked_by.envelope

    @property
    def is_sent(self) -> bool:
        return self.turn.state is not TurnState.QUEUED

    @property
    def has_slot(self) -> bool:
        return self._slot is not None

    @property
    def asker(self) -> Addressee:
        return Addressee.of(self.channel, self.envelope, self.id)

    def text(self) -> str:
        text = self.secrets.mask_unfinished(well_formed("".join(self._chunks or self._narration)))
        return take_markers(text, unfinished=True)[0]

    def final_message(self) -> str:
        """An agent that ends on a tool call, such as ticking off its plan, said its last words before it."""
        message = "".join(self._chunks)
        return self.secrets.mask(
            well_formed(message if message.strip() or self.was_denied else "".join(self._narration))
        )

    def add_text(self, event: Text, longest: int) -> None:
        if event.replaces:
            self._chunks, self.length = [], 0
        self._chunks.append(event.text[: longest - self.length])
        self.length += len(event.text)
        self.activity = ""

    def add_tool_call(self, event: ToolCall) -> None:
        if event.id not in self._tools:
            if any(chunk.strip() for chunk in self._chunks):
                self._narration = self._chunks
                # The words were narration, but a file named among them is still meant for the chat.
                self.announced += take_markers(well_formed("".join(self._chunks)))[1]
            self._chunks, self.length = [], 0
            self._tools[event.id] = Step(time.time(), "tool", {"title": "", "status": ""})
            if len(self._tools) <= _TOOL_CALLS_KEPT:
                self.steps.append(self._tools[event.id])
        data = self._tools[event.id].data
        data["title"] = well_formed(self.secrets.mask(event.title)[:300]) or data["title"]
        data["status"] = well_formed(event.status[:40]) or data["status"]
        self.activity = "" if data["status"] in ("completed", "failed") else data["title"]

    def note_wait(self, reason: str, since: float) -> None:
        if (seconds := time.monotonic() - since) >= 0.05:
            self.steps.append(Step(time.time(), "wait", {"reason": reason, "seconds": round(seconds, 2)}))

    def stop(self, reason: StopReason) -> bool:
        """False if it is too late."""
        if self.is_over or self.stop_reason not in (None, "restart"):
            return False
        self.stop_reason = reason
        if self.deadline and not self.deadline.expired():
            self.deadline.reschedule(0)
        return True

    def expect_life(self) -> None:
        """Restarts the silence clock, which stands still while a person is being asked."""
        if not self.deadline or self.deadline.expired() or self.stop_reason or not self.is_sent:
            return
        timeout, current = self.agent.settings.turn_timeout, self.deadline.when()
        when = None if self.asks else asyncio.get_running_loop().time() + timeout
        if when is None or current is None or when - current > timeout / 100:
            self.deadline.reschedule(when)

    async def take_slot(self) -> None:
        if not self._slot:
            slots = self.agent.slots
            await slots.take(self.turn.sender_id)
            self.give_slot()  # Two requests settled together both come here.
            self._slot = slots

    def give_slot(self) -> None:
        if self._slot:
            self._slot.give_back(self.turn.sender_id)
            self._slot = None
