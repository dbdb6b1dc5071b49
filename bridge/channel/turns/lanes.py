"""A lane for each conversation: one turn at a time, in order, side by side with the others."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from dataclasses import dataclass, field

import structlog

from bridge.channel.access import Access
from bridge.channel.fetching.downloads import Downloads
from bridge.channel.host import Verdict
from bridge.channel.registries import Channels
from bridge.channel.settings import CurrentSettings
from bridge.channel.turns.batching import has_words, merge, next_batch
from bridge.channel.turns.control import Phase
from bridge.channel.turns.interrupting import interrupt
from bridge.channel.turns.recorder import TurnRecorder, log_fields
from bridge.channel.turns.running import RunningTurn
from bridge.model import Outcome, Sender, TurnState
from bridge.store.records import Conversation, Turn
from bridge.tasks import Tasks, at_most

_TELL_OF_QUEUE_AFTER = 5


@dataclass(eq=False)
class Lane:
    """One conversation's turns. Only `Lanes` changes it. `told_of_queue` are the people who know that theirs wait.

    A turn that the agent began cannot be made to wait. It goes on in `unprompted` while another is `running`, and then
    takes that one's place.
    """

    conversation: Conversation
    waiting: list[Turn] = field(default_factory=list)
    running: RunningTurn | None = None
    unprompted: list[RunningTurn] = field(default_factory=list)
    told_of_queue: set[str] = field(default_factory=set)
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def under_way(self) -> list[RunningTurn]:
        return [self.running, *self.unprompted] if self.running else [*self.unprompted]

    @property
    def with_agent(self) -> RunningTurn | None:
        """The turn to which the agent's tool calls belong."""
        return next((each for each in self.under_way if each.is_with_agent), None)

    @property
    def turns(self) -> list[Turn]:
        """Those that can still be stopped, in order."""
        return [*(each.turn for each in self.under_way if each.control.can_stop), *self.waiting]

    @property
    def is_working(self) -> bool:
        """Whether a turn has got past waiting for the agent, and is not over."""
        return bool(self.running and not self.running.is_waiting and self.running.control.phase < Phase.ENDED)

    @property
    def waiting_count(self) -> int:
        return len(self.waiting) + bool(self.running and self.running.is_waiting)

    def running_as(self, turn: Turn) -> RunningTurn | None:
        return next((each for each in self.under_way if each.turn is turn), None)


class Lanes:
    def __init__(
        self,
        channels: Channels,
        access: Access,
        downloads: Downloads,
        recorder: TurnRecorder,
        begin: Callable[[Turn], RunningTurn | None],
        warm_up: Callable[[Turn], Coroutine[None, None, None]],
        settings: CurrentSettings,
    ) -> None:
        self._channels = channels
        self._access = access
        self._downloads = downloads
        self._recorder = recorder
        self._begin = begin
        self._warm_up = warm_up
        self._settings = settings
        self._lanes: dict[int, Lane] = {}
        self._tasks = Tasks()
        self._helping = Tasks()
        self._is_draining = False

    def submit(self, turn: Turn, *, steers: bool = False) -> None:
        lane = self._lane_of(turn.conversation)
        with structlog.contextvars.bound_contextvars(**log_fields(turn)):
            for message in turn.messages:
                self._downloads.start(turn.conversation, message)
            is_behind = lane.running or lane.waiting
            if is_behind and turn.origin == "person" and not turn.is_recovered and not self._is_draining:
                self._helping.spawn(self._tell_of_queue(lane, turn))
            if not is_behind and not has_words(turn) and not self._is_draining:
                self._helping.spawn(self._warm_up(turn))
        lane.waiting.append(turn)
        lane.changed.set()
        if lane.running and has_words(turn) and turn.origin == "person":
            settings, limits = self._channels.settings(turn.conversation.channel), self._settings().limits
            lane.waiting = interrupt(lane.running, lane.waiting, settings, limits.pictures_per_turn, steers=steers)

    def submit_unprompted(self, running: RunningTurn) -> None:
        lane = self._lane_of(running.turn.conversation)
        ending = [each.is_over for each in lane.under_way if not each.control.can_stop]
        lane.unprompted.append(running)
        lane.changed.set()
        with structlog.contextvars.bound_contextvars(**log_fields(running.turn)):
            self._tasks.spawn(self._run_unprompted(lane, running, ending))

    def get(self, conversation_id: int) -> Lane | None:
        return self._lanes.get(conversation_id)

    def all(self, channel: str | None = None) -> Iterator[Lane]:
        return (lane for lane in list(self._lanes.values()) if channel in (None, lane.conversation.channel))

    def turns_of(self, conversation_id: int) -> list[Turn]:
        return lane.turns if (lane := self.get(conversation_id)) else []

    def turns_under_way(self, conversation_id: int) -> list[Turn]:
        return [each.turn for each in lane.under_way] if (lane := self.get(conversation_id)) else []

    def note_told_of_queue(self, conversation_id: int, person: str) -> None:
        """For someone who has heard in other words that their message waits, and so needs no notice."""
        if lane := self.get(conversation_id):
            lane.told_of_queue.add(person)

    def find(self, turn_id: int, channel: str | None = None) -> Turn | None:
        return next((turn for lane in self.all(channel) for turn in lane.turns if turn.id == turn_id), None)

    def is_running(self, turn: Turn) -> bool:
        return self._lanes[turn.conversation.id].running_as(turn) is not None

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
            if running := lane.running_as(turn):
                running.control.stop(outcome)
            else:
                lane.waiting.remove(turn)
                lane.changed.set()
                waiting.append(turn)
        self.end_without_running(waiting, outcome)

    def end_without_running(self, turns: Sequence[Turn], outcome: Outcome) -> None:
        """Ends turns that are in no lane."""
        by_person: dict[tuple[int, str, TurnState], list[Turn]] = {}
        for turn in turns:
            by_person.setdefault((turn.conversation.id, turn.sender_id, turn.state), []).append(turn)
        for first, *others in by_person.values():
            merge(first, others)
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

    def forget(self, lane: Lane) -> None:
        """For a lane with only waiting turns, which another node is to run."""
        del self._lanes[lane.conversation.id]

    async def until_idle(self) -> None:
        await self._tasks.wait()

    async def close(self) -> None:
        await self._helping.close()
        await self._tasks.close()

    def _may_run(self, turn: Turn) -> bool:
        is_admitted = self._access.admits(turn.conversation.channel, turn.asked_by.envelope)
        return is_admitted or turn.state is TurnState.RUNNING

    def _lane_of(self, conversation: Conversation) -> Lane:
        if conversation.id not in self._lanes:
            self._lanes[conversation.id] = Lane(conversation)
            self._tasks.spawn(self._drive(self._lanes[conversation.id]), detached=True)
        return self._lanes[conversation.id]

    async def _tell_of_queue(self, lane: Lane, turn: Turn) -> None:
        """One notice covers all that a person sends while one turn runs."""
        after = min(_TELL_OF_QUEUE_AFTER, self._channels.settings(lane.conversation.channel).progress_after)
        await asyncio.sleep(after)
        is_behind = lane.running and lane.running.control.can_stop and turn in lane.waiting
        if after and is_behind and turn.sender_id not in lane.told_of_queue:
            lane.told_of_queue.add(turn.sender_id)
            await self._recorder.tell(turn, "queued")

    async def _drive(self, lane: Lane) -> None:
        turn = None
        try:
            while lane.unprompted or (lane.waiting and not self._is_draining):
                if lane.unprompted:
                    lane.running = lane.unprompted.pop(0)
                    await lane.running.is_over.wait()
                    lane.running = None
                    lane.told_of_queue.clear()
                elif turn := await self._next(lane):
                    with structlog.contextvars.bound_contextvars(**log_fields(turn)):
                        await self._run(lane, turn)
        except Exception:
            # This task's failure makes the bridge unhealthy. Those who wait here are told, and not left waiting.
            left, lane.waiting = lane.waiting, []
            self.end_without_running([turn] if turn else [], Outcome.INTERNAL)
            self.end_without_running(left, Outcome.INTERNAL)
            raise
        finally:
            if not lane.waiting:  # Otherwise the bridge is stopping, and `/stop` must still find them.
                self._lanes.pop(lane.conversation.id, None)

    async def _run(self, lane: Lane, turn: Turn) -> None:
        if not self._may_run(turn):
            await self._recorder.end(turn, self._recorder.notice_ending(turn, Outcome.REVOKED))
            return
        lane.running = self._begin(turn)
        if not lane.running:
            await self._recorder.end(turn, self._recorder.notice_ending(turn, Outcome.AGENT_REMOVED, name=turn.agent))
            return
        try:
            if not await lane.running.run():
                lane.waiting.insert(0, turn)
        finally:
            lane.running = None
            lane.told_of_queue.clear()

    @staticmethod
    async def _run_unprompted(lane: Lane, running: RunningTurn, after: Sequence[asyncio.Event]) -> None:
        """`after` are the turns that were ending when it began, whose answers must come first."""
        try:
            for is_over in after:
                await is_over.wait()
            await running.run()
        finally:
            if running in lane.unprompted:
                lane.unprompted.remove(running)

    async def _next(self, lane: Lane) -> Turn | None:
        """None after waiting for more: the queue may have changed, and must be looked at again."""
        head = lane.waiting[0]
        if head.state is TurnState.RUNNING:
            return lane.waiting.pop(0)
        settings = self._channels.settings(lane.conversation.channel)
        batch = next_batch(lane.waiting, settings, self._settings().limits.pictures_per_turn, time.monotonic())
        if isinstance(batch, list):
            lane.waiting = [turn for turn in lane.waiting if turn not in batch]
            merge(head, batch[1:])
            return head
        lane.changed.clear()
        async with at_most(batch - time.monotonic()):
            await lane.changed.wait()
        return None
