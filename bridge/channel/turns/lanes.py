"""A lane per conversation: one turn at a time, in order, side by side with the others."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import structlog

from bridge.channel.access import Access
from bridge.channel.active import ActiveTurn, StopReason
from bridge.channel.fetching.downloads import Downloads
from bridge.channel.shared import Shared
from bridge.channel.turns.batching import can_merge, has_words, merge, next_batch
from bridge.channel.turns.runner import Runner
from bridge.model import Sender, TurnState, conversation_key, turn_reference
from bridge.store.database import StoreError
from bridge.store.records import Turn
from bridge.tasks import Tasks
from bridge.texts import local_time

log = structlog.get_logger()


def log_fields(turn: Turn) -> dict[str, str]:
    return {
        "channel": turn.conversation.channel,
        "conversation": conversation_key(turn.conversation.id),
        "turn": turn_reference(turn.id),
        "message_id": turn.asked_by.envelope.message_id,
    }


@dataclass(eq=False)
class Lane:
    waiting: list[Turn] = field(default_factory=list)
    active: ActiveTurn | None = None
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def turns(self) -> list[Turn]:
        """Those that have not ended, in order."""
        is_open = self.active and not self.active.is_over and self.active.stop_reason in (None, "restart")
        return [self.active.turn, *self.waiting] if self.active and is_open else list(self.waiting)


class Lanes:
    def __init__(self, shared: Shared, access: Access, downloads: Downloads, runner: Runner) -> None:
        self._shared = shared
        self._access = access
        self._downloads = downloads
        self._runner = runner
        self._lanes: dict[int, Lane] = {}
        self._tasks = Tasks()
        self._is_draining = False

    def submit(self, turn: Turn, *, steers: bool = False) -> None:
        conversation_id = turn.conversation.id
        lane = self._lanes.get(conversation_id)
        if not lane:
            lane = self._lanes[conversation_id] = Lane()
            self._tasks.spawn(self._drive(conversation_id, lane), detached=True)
        elif other := lane.active.turn if lane.active else next(iter(lane.waiting), None):
            turn.conversation = other.conversation  # Its session may be newer than the row that was read.
        with structlog.contextvars.bound_contextvars(**log_fields(turn)):
            for message in turn.messages:
                self._downloads.start(turn.conversation.channel, conversation_id, message)
        lane.waiting.append(turn)
        lane.changed.set()
        if steers and has_words(turn):
            self._steer(lane, turn)

    def end_unrun(self, turn: Turn, outcome: str) -> None:
        ending = self._runner.notice_ending(turn, outcome, time=local_time(turn.queued_at))
        with structlog.contextvars.bound_contextvars(**log_fields(turn)):
            self._tasks.spawn(self._runner.commit(turn, ending, []))

    def lane(self, conversation_id: int) -> Lane:
        return self._lanes.get(conversation_id) or Lane()

    def all(self, channel: str | None = None) -> Iterator[Lane]:
        for lane in list(self._lanes.values()):
            turn = lane.active.turn if lane.active else next(iter(lane.waiting), None)
            if turn and channel in (None, turn.conversation.channel):
                yield lane

    def find(self, turn_id: int) -> Turn | None:
        return next((turn for lane in self.all() for turn in lane.turns if turn.id == turn_id), None)

    def is_active(self, turn: Turn) -> bool:
        active = self.lane(turn.conversation.id).active
        return bool(active and active.turn is turn)

    def may_stop(self, turn: Turn, by: Sender) -> bool:
        return by.id == turn.sender_id or by.id in self._shared.admins(turn.conversation.channel)

    def stop(self, turns: Sequence[Turn], reason: StopReason) -> None:
        """One person's waiting turns end as one: a single notice, and a single `/retry` brings them all back."""
        waiting: dict[tuple[int, str], list[Turn]] = {}
        for turn in turns:
            lane = self._lanes[turn.conversation.id]
            if lane.active and lane.active.turn is turn:
                lane.active.stop(reason)
            else:
                lane.waiting.remove(turn)
                lane.changed.set()
                waiting.setdefault((turn.conversation.id, turn.sender_id), []).append(turn)
        for first, *others in waiting.values():
            self._merge(first, others)
            with structlog.contextvars.bound_contextvars(**log_fields(first)):
                self._tasks.spawn(self._runner.commit(first, self._runner.notice_ending(first, reason), []))

    def drop_revoked(self) -> None:
        """Ends every turn not yet sent whose sender is no longer admitted."""
        for lane in self.all():
            unsent = [turn for turn in lane.turns if turn.state is TurnState.QUEUED]
            admits = self._access.admits
            self.stop(
                [turn for turn in unsent if not admits(turn.conversation.channel, turn.asked_by.envelope)], "revoked"
            )

    async def move_to_front(self, turn_id: int) -> bool:
        turn = self.find(turn_id)
        lane = self.lane(turn.conversation.id) if turn else None
        if not turn or not lane or turn not in lane.waiting:
            return False
        lane.waiting.remove(turn)
        lane.waiting.insert(0, turn)
        turn.alone = True
        lane.changed.set()
        with suppress(StoreError):  # Only a restart would bring the old order back.
            await self._shared.store.turns.move_to_front(turn_id)
        self._shared.watchers.stored(turn.conversation.id)
        return True

    def start_no_more(self) -> None:
        """Turns that have not begun wait in the store for the next process."""
        self._is_draining = True
        for lane in self._lanes.values():
            lane.changed.set()
            if lane.active and not lane.active.is_sent and not lane.active.has_slot:
                lane.active.stop("shutdown")

    async def until_idle(self) -> None:
        await self._tasks.wait()

    async def close(self) -> None:
        await self._tasks.close()

    def _steer(self, lane: Lane, turn: Turn) -> None:
        active = lane.active
        if not active or active.turn not in lane.turns or active.turn.sender_id != turn.sender_id:
            return
        settings, most = self._shared.settings(turn.conversation.channel), self._shared.limits.pictures_per_turn
        same_sender = all(other.sender_id == turn.sender_id for other in lane.turns)
        if not active.is_sent and same_sender and can_merge(lane.turns, settings, most):
            # The agent has seen nothing yet, so the earlier message and its pictures come along.
            self._merge(active.turn, lane.waiting)
            lane.waiting = []
            active.stop("restart")
        else:
            active.stop("steered")

    @staticmethod
    def _merge(into: Turn, others: list[Turn]) -> None:
        for other in others:
            log.info("turn.merged", **log_fields(other), into=turn_reference(into.id))
        merge(into, others)

    async def _drive(self, conversation_id: int, lane: Lane) -> None:
        try:
            while lane.waiting and not self._is_draining:
                if turn := await self._next(lane):
                    channel = self._shared.channels[turn.conversation.channel]
                    with structlog.contextvars.bound_contextvars(**log_fields(turn)):
                        if turn.state is TurnState.RUNNING or self._access.admits(channel.name, turn.asked_by.envelope):
                            lane.active = ActiveTurn(
                                turn, channel, self._shared.agents[channel.settings.agent], self._shared.secrets
                            )
                            await self._runner.run(lane.active)
                            lane.active = None
                        else:
                            await self._runner.commit(turn, self._runner.notice_ending(turn, "revoked"), [])
        except Exception:
            # The task's failure makes the bridge unhealthy. Those who wait here must not go on waiting.
            for turn in {*lane.turns, *([lane.active.turn] if lane.active else [])}:
                self._tasks.spawn(self._runner.commit(turn, self._runner.notice_ending(turn, "internal"), []))
            lane.waiting = []
            raise
        finally:
            lane.active = None
            if not lane.waiting:  # Otherwise the bridge is stopping, and they can still be stopped.
                del self._lanes[conversation_id]

    async def _next(self, lane: Lane) -> Turn | None:
        """None after waiting for more: the queue may have changed, and must be looked at again."""
        head = lane.waiting[0]
        if head.state is TurnState.RUNNING:
            return lane.waiting.pop(0)
        settings = self._shared.settings(head.conversation.channel)
        batch = next_batch(lane.waiting, settings, self._shared.limits.pictures_per_turn, time.monotonic())
        if isinstance(batch, list):
            lane.waiting = [turn for turn in lane.waiting if turn not in batch]
            self._merge(head, batch[1:])
            return head
        lane.changed.clear()
        with suppress(TimeoutError):
            await asyncio.wait_for(lane.changed.wait(), batch - time.monotonic())
        return None
