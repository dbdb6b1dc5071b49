"""A lane for each conversation: one turn at a time, in order, side by side with the others."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import structlog

from bridge.channel.access import Access
from bridge.channel.fetching.downloads import Downloads
from bridge.channel.host import Verdict
from bridge.channel.registries import Channels
from bridge.channel.settings import CurrentSettings
from bridge.channel.turns.batching import can_merge, has_words, merge, next_batch
from bridge.channel.turns.control import Phase
from bridge.channel.turns.recorder import TurnRecorder, log_fields
from bridge.channel.turns.running import RunningTurn
from bridge.model import Outcome, Sender, TurnState, turn_reference
from bridge.store.records import Conversation, Turn
from bridge.tasks import Tasks

log = structlog.get_logger()


@dataclass(eq=False)
class Lane:
    conversation: Conversation
    waiting: list[Turn] = field(default_factory=list)
    running: RunningTurn | None = None
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def turns(self) -> list[Turn]:
        """Those that can still be stopped, in order."""
        return [self.running.turn, *self.waiting] if self.running and self.running.control.can_stop else [*self.waiting]

    @property
    def is_working(self) -> bool:
        """Whether a turn has got past waiting for the agent, and is not over."""
        return bool(self.running and Phase.WAITING < self.running.control.phase < Phase.ENDED)

    @property
    def waiting_count(self) -> int:
        return len(self.waiting) + bool(self.running and self.running.control.phase is Phase.WAITING)

    def is_running(self, turn: Turn) -> bool:
        return bool(self.running and self.running.turn is turn)


class Lanes:
    def __init__(
        self,
        channels: Channels,
        access: Access,
        downloads: Downloads,
        recorder: TurnRecorder,
        begin: Callable[[Turn], RunningTurn],
        settings: CurrentSettings,
    ) -> None:
        self._channels = channels
        self._access = access
        self._downloads = downloads
        self._recorder = recorder
        self._begin = begin
        self._settings = settings
        self._lanes: dict[int, Lane] = {}
        self._tasks = Tasks()
        self._is_draining = False

    def submit(self, turn: Turn, *, steers: bool = False) -> None:
        conversation = turn.conversation
        if not (lane := self._lanes.get(conversation.id)):
            lane = self._lanes[conversation.id] = Lane(conversation)
            self._tasks.spawn(self._drive(lane), detached=True)
        with structlog.contextvars.bound_contextvars(**log_fields(turn)):
            for message in turn.messages:
                self._downloads.start(conversation, message)
        lane.waiting.append(turn)
        lane.changed.set()
        if steers and has_words(turn):
            self._steer(lane, turn)

    def get(self, conversation_id: int) -> Lane | None:
        return self._lanes.get(conversation_id)

    def all(self, channel: str | None = None) -> Iterator[Lane]:
        return (lane for lane in list(self._lanes.values()) if channel in (None, lane.conversation.channel))

    def turns_of(self, conversation_id: int) -> list[Turn]:
        return lane.turns if (lane := self.get(conversation_id)) else []

    def find(self, turn_id: int, channel: str | None = None) -> Turn | None:
        return next((turn for lane in self.all(channel) for turn in lane.turns if turn.id == turn_id), None)

    def is_running(self, turn: Turn) -> bool:
        return self._lanes[turn.conversation.id].is_running(turn)

    def may_stop(self, turn: Turn, by: Sender) -> bool:
        return by.id == turn.sender_id or by.id in self._access.admins(turn.conversation.channel)

    def stop_for(self, by: Sender, channel: str, turn_id: int) -> Verdict:
        if not (turn := self.find(turn_id, channel)):
            return "gone"
        if not self.may_stop(turn, by):
            return "forbidden"
        self.stop([turn], Outcome.STOPPED)
        return "done"

    def stop(self, turns: Sequence[Turn], outcome: Outcome) -> None:
        """One person's waiting turns end as one: a single notice, and a single `/retry` brings them all back."""
        waiting = []
        for turn in turns:
            lane = self._lanes[turn.conversation.id]
            if lane.running and lane.is_running(turn):
                lane.running.control.stop(outcome)
            else:
                lane.waiting.remove(turn)
                lane.changed.set()
                waiting.append(turn)
        self.end_unrun(waiting, outcome)

    def end_unrun(self, turns: Sequence[Turn], outcome: Outcome) -> None:
        """Ends turns that are in no lane."""
        by_person: dict[tuple[int, str, TurnState], list[Turn]] = {}
        for turn in turns:
            by_person.setdefault((turn.conversation.id, turn.sender_id, turn.state), []).append(turn)
        for first, *others in by_person.values():
            _merge(first, others)
            with structlog.contextvars.bound_contextvars(**log_fields(first)):
                self._tasks.spawn(self._recorder.end(first, self._recorder.notice_ending(first, outcome)))

    def drop_revoked(self) -> None:
        """Ends every turn not yet sent whose sender is no longer admitted."""
        for lane in self.all():
            is_sent = lane.running and lane.running.control.phase >= Phase.SENT
            unsent = lane.waiting if is_sent else lane.turns
            self.stop([turn for turn in unsent if not self._may_run(turn)], Outcome.REVOKED)

    def move_to_front(self, turn_id: int) -> Turn | None:
        """Makes a waiting turn the next to run, by itself."""
        turn = self.find(turn_id)
        if not turn or turn not in (lane := self._lanes[turn.conversation.id]).waiting:
            return None
        lane.waiting.remove(turn)
        lane.waiting.insert(0, turn)
        turn.alone = True
        lane.changed.set()
        return turn

    def start_no_more(self) -> None:
        """Turns that have not begun wait in the store for the next process."""
        self._is_draining = True
        for lane in self._lanes.values():
            lane.changed.set()
            if lane.running:
                lane.running.postpone_if_idle()

    async def until_idle(self) -> None:
        await self._tasks.wait()

    async def close(self) -> None:
        await self._tasks.close()

    def _may_run(self, turn: Turn) -> bool:
        is_admitted = self._access.admits(turn.conversation.channel, turn.asked_by.envelope)
        return is_admitted or turn.state is TurnState.RUNNING

    def _steer(self, lane: Lane, turn: Turn) -> None:
        running = lane.running
        if not running or not running.control.can_stop or running.turn.sender_id != turn.sender_id:
            return
        settings, most = self._channels.settings(turn.conversation.channel), self._settings().limits.pictures_per_turn
        is_unsent = running.control.phase < Phase.SENT and running.turn.state is TurnState.QUEUED
        same_sender = all(other.sender_id == turn.sender_id for other in lane.turns)
        if is_unsent and same_sender and can_merge(lane.turns, settings, most):
            # The agent has seen nothing yet, so the earlier message and its pictures come along.
            _merge(running.turn, lane.waiting)
            lane.waiting = []
            running.control.restart()
        else:
            running.control.stop(Outcome.STEERED)

    async def _drive(self, lane: Lane) -> None:
        turn = None
        try:
            while lane.waiting and not self._is_draining:
                if turn := await self._next(lane):
                    with structlog.contextvars.bound_contextvars(**log_fields(turn)):
                        await self._run(lane, turn)
        except Exception:
            # This task's failure makes the bridge unhealthy. Those who wait here are told, and not left waiting.
            left, lane.waiting = [*filter(None, [turn]), *lane.waiting], []
            self.end_unrun(left, Outcome.INTERNAL)
            raise
        finally:
            if not lane.waiting:  # Otherwise the bridge is stopping, and `/stop` must still find them.
                del self._lanes[lane.conversation.id]

    async def _run(self, lane: Lane, turn: Turn) -> None:
        if not self._may_run(turn):
            await self._recorder.end(turn, self._recorder.notice_ending(turn, Outcome.REVOKED))
            return
        lane.running = self._begin(turn)
        try:
            await lane.running.run()
        finally:
            lane.running = None

    async def _next(self, lane: Lane) -> Turn | None:
        """None after waiting for more: the queue may have changed, and must be looked at again."""
        head = lane.waiting[0]
        if head.state is TurnState.RUNNING:
            return lane.waiting.pop(0)
        settings = self._channels.settings(lane.conversation.channel)
        batch = next_batch(lane.waiting, settings, self._settings().limits.pictures_per_turn, time.monotonic())
        if isinstance(batch, list):
            lane.waiting = [turn for turn in lane.waiting if turn not in batch]
            _merge(head, batch[1:])
            return head
        lane.changed.clear()
        with suppress(TimeoutError):
            await asyncio.wait_for(lane.changed.wait(), batch - time.monotonic())
        return None


def _merge(into: Turn, others: list[Turn]) -> None:
    for other in others:
        log.info("turn.merged", **log_fields(other), into=turn_reference(into.id))
    merge(into, others)
