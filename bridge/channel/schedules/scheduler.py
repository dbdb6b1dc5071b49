"""Starting each schedule's turn when it is due, once."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from datetime import tzinfo

import structlog

from bridge.channel.host import NotRecorded
from bridge.channel.schedules.schedules import Schedules, envelope_of
from bridge.channel.schedules.timing import Timing
from bridge.channel.triggers.starting import Triggers
from bridge.kit.notes import Notes
from bridge.model import Outcome, StoreError, TurnState
from bridge.store.schedules import Schedule
from bridge.store.triggers import Run, TriggerRecords
from bridge.tasks import at_most, report_failure

log = structlog.get_logger()

FAILURES_BEFORE_A_PAUSE = 3
# Timers follow a clock that neither a suspend nor a change of the time moves, so the time is looked at often.
LONGEST_SLEEP = 10
_WHILE_HELD_UP = 1
_AFTER_A_STORE_FAILURE = 60
_LATE_AFTER = 60
_AT_ONCE = 32
# When the clock goes back by less than this, a schedule that counts spans just waits that much longer.
_SMALL_CORRECTION = 3 * 3600


class Scheduler:
    """A run's message id is made of its due time. So after a crash it is simply handed in again, and runs once."""

    def __init__(self, schedules: Schedules, triggers: Triggers, records: TriggerRecords, notes: Notes) -> None:
        self._schedules = schedules
        self._triggers = triggers
        self._records = records
        self._notes = notes
        self._restored_at = 0.0
        self._planned_in: tzinfo | None = None
        self._last_look = 0.0
        self._store_failed = False

    async def load(self) -> None:
        await self._schedules.load()
        self._restored_at = (await self._notes.all()).get("restored_at", 0)

    async def run(self) -> None:
        while True:
            self._schedules.changed.clear()
            await self.look()
            async with at_most(self._pause()):
                await self._schedules.changed.wait()

    def _pause(self) -> float:
        if self._store_failed:  # Each new attempt tells the chat that it could not be saved.
            return _AFTER_A_STORE_FAILURE
        now = self._schedules.clock()
        waits = (
            _WHILE_HELD_UP if each.next_at <= self._last_look else each.next_at - now
            for each in self._schedules.current()
            if not each.is_paused
        )
        return min([LONGEST_SLEEP, *waits])

    async def look(self) -> None:
        """Does all that is due now."""
        schedules, now = self._schedules, self._schedules.clock()
        was_set_back, self._last_look, self._store_failed = now < self._last_look, now, False
        if not schedules.current():
            return
        if was_set_back or schedules.zone != self._planned_in:
            self._planned_in = schedules.zone
            await self._each(self._plan_again, [each for each in schedules.current() if each.next_at > now])
        try:
            await self._count_failures()
        except StoreError as error:
            self._note_store_failure(error)
        due = [each for each in schedules.current() if each.next_at <= now and not each.is_paused and not each.last_run]
        ready = {channel for channel in {each.channel for each in due} if self._triggers.is_ready(channel)}
        await self._each(self._fire, [each for each in due if each.channel in ready])

    async def _each(self, work: Callable[[Schedule], Awaitable[None]], schedules: Sequence[Schedule]) -> None:
        """A few at a time, which share their commits. One's failure stops no other."""

        async def guarded(schedule: Schedule) -> None:
            try:
                if self._schedules.get(schedule.id) is schedule:
                    await work(schedule)
            except (StoreError, NotRecorded) as error:
                self._note_store_failure(error)
            except Exception as error:
                report_failure(error)

        for start in range(0, len(schedules), _AT_ONCE):
            await asyncio.gather(*map(guarded, schedules[start : start + _AT_ONCE]))

    def _note_store_failure(self, error: Exception) -> None:
        if not self._store_failed:
            log.error("store.failed", detail=str(error))
        self._store_failed = True

    async def _plan_again(self, schedule: Schedule) -> None:
        """Finds its next time after the zone has changed or the clock was set back. No due time runs twice."""
        is_by_the_wall_clock = Timing.stored_as(schedule.timing).kind == "cron"
        next_at = self._after(self._last_look + (0 if is_by_the_wall_clock else _SMALL_CORRECTION), schedule)
        if next_at and (next_at < schedule.next_at or (is_by_the_wall_clock and next_at > schedule.next_at)):
            await self._schedules.update(replace(schedule, next_at=next_at))

    async def _count_failures(self) -> None:
        """Until its last run is counted, a schedule does not fire, and so never overlaps itself."""
        waiting = [each for each in self._schedules.current() if each.last_run]
        found = await self._records.runs([each.last_run for each in waiting]) if waiting else []
        runs = {each.id: run for each, run in zip(waiting, found, strict=True)}

        def is_over(schedule: Schedule) -> bool:
            run = runs[schedule.id]
            return not run or not (run.is_unfinished or (run.is_being_sent and schedule.next_at > self._last_look))

        await self._each(lambda each: self._count(each, runs[each.id]), list(filter(is_over, waiting)))

    async def _count(self, schedule: Schedule, run: Run | None) -> None:
        failures = schedule.failures + 1 if run and _has_failed(run) else 0
        is_paused = failures >= FAILURES_BEFORE_A_PAUSE
        if is_paused:  # Told first: after a crash, a second notice is better than none.
            log.warning("schedule.paused", schedule=schedule.id, failures=failures)
            await self._schedules.tell(schedule, "paused", count=failures, id=schedule.id)
        await self._schedules.update(replace(schedule, last_run="", failures=failures, is_paused=is_paused))

    async def _fire(self, schedule: Schedule) -> None:
        schedules, due, now = self._schedules, schedule.next_at, self._last_look
        if not schedules.is_admitted(schedule):
            if self._triggers.is_ready(schedule.channel):
                await schedules.end(schedule, "revoked")
            return
        if due < self._restored_at:
            if not (next_at := self._after(self._restored_at, schedule)):
                await schedules.tell(schedule, "restored")
            await self._move_on(schedule, next_at)
            return
        message_id = f"schedule:{schedule.id}:{round(due)}"
        label = schedules.wording.label(schedule, is_late=now - due > _LATE_AFTER)
        intake = await self._triggers.hand_in(schedule.channel, envelope_of(schedule, message_id, label))
        if intake.outcome != "duplicate":
            log.info("schedule.fired", schedule=schedule.id, message_id=message_id, late=round(now - due))
        # A duplicate ran before a crash, so what fell due during the downtime has yet to run.
        next_at = self._after(due if intake.outcome == "duplicate" else now, schedule)
        await self._move_on(replace(schedule, last_run=message_id), next_at)

    async def _move_on(self, schedule: Schedule, next_at: float | None) -> None:
        if next_at:
            await self._schedules.update(replace(schedule, next_at=next_at))
        else:
            await self._schedules.end(schedule, "done")

    def _after(self, moment: float, schedule: Schedule) -> float | None:
        return Timing.stored_as(schedule.timing).after(moment, schedule.next_at, self._schedules.zone)


def _has_failed(run: Run) -> bool:
    """An answer that no chat takes, as when the bot has left its group, is a failure too."""
    if run.outcome is None or run.is_undeliverable:
        return True
    return run.outcome.state in (TurnState.FAILED, TurnState.INTERRUPTED) or run.outcome is Outcome.DENIED
