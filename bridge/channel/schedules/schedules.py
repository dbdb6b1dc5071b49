"""The schedules that exist: making, changing and ending them."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import structlog

from bridge.channel.access import Access
from bridge.channel.outbox.delivery import Delivery
from bridge.channel.outbox.replies import Addressee
from bridge.channel.registries import Channels
from bridge.channel.schedules.parsing import Parsed
from bridge.channel.schedules.timing import ScheduleRefused, Timing
from bridge.channel.schedules.wording import Wording
from bridge.channel.settings import CurrentSettings
from bridge.model import Envelope, ScheduleSummary, Trigger
from bridge.store.schedules import Schedule, StoredSchedules

log = structlog.get_logger()

_LONGEST_TEXT = 4000


class Schedules:
    """Each change is stored before it shows here. `clock` is the only source of the time, for `Scheduler` too."""

    def __init__(
        self, stored: StoredSchedules, channels: Channels, access: Access, delivery: Delivery, settings: CurrentSettings
    ) -> None:
        self.clock: Callable[[], float] = time.time
        self.changed = asyncio.Event()
        self._stored = stored
        self._channels = channels
        self._access = access
        self._delivery = delivery
        self._settings = settings
        self._schedules: dict[int, Schedule] = {}
        self._adding = asyncio.Lock()

    async def load(self) -> None:
        self._schedules = {schedule.id: schedule for schedule in await self._stored.all_in_order()}

    @property
    def zone(self) -> tzinfo:
        name = self._settings().timezone
        return ZoneInfo(name) if name else _zone_of_the_machine()

    @property
    def wording(self) -> Wording:
        return Wording(self._settings().language, self.zone)

    def current(self) -> list[Schedule]:
        return list(self._schedules.values())

    def get(self, schedule_id: int) -> Schedule | None:
        return self._schedules.get(schedule_id)

    def all(self) -> list[ScheduleSummary]:
        wording = self.wording
        return [
            ScheduleSummary(
                each.id,
                each.channel,
                each.owner.name or each.owner.id,
                each.chat.title,
                wording.timing(each),
                each.text,
                each.next_at,
                each.is_paused,
            )
            for each in self._schedules.values()
        ]

    def draft(self, channel: str, asker: Envelope, agent: str, when: Parsed, text: str) -> Schedule:
        """A schedule that is not stored yet. Raises `ScheduleRefused`."""
        shortest = self._settings().limits.schedule_interval
        if not text:
            raise ScheduleRefused("no_text")
        if len(text) > _LONGEST_TEXT:
            raise ScheduleRefused("too_long", count=_LONGEST_TEXT)
        if when.timing.shortest_gap(when.first) < shortest:
            raise ScheduleRefused("too_often", span=self.wording.span(shortest))
        return Schedule(0, channel, asker.chat, asker.sender, agent, str(when.timing), text, when.first)

    def check_room_for(self, draft: Schedule) -> None:
        most = self._settings().limits.schedules_per_person
        if sum((each.channel, each.owner.id) == (draft.channel, draft.owner.id) for each in self.current()) >= most:
            raise ScheduleRefused("too_many", count=most)

    async def add(self, draft: Schedule) -> Schedule:
        """Raises `ScheduleRefused`. It is finished even if the caller is cancelled, since the commit would be."""
        return await asyncio.shield(self._add(draft))

    async def _add(self, draft: Schedule) -> Schedule:
        async with self._adding:
            if made := next((each for each in self.current() if draft.made_by and each.made_by == draft.made_by), None):
                return made
            self.check_room_for(draft)
            schedule = await self._stored.add(draft)
            self._schedules[schedule.id] = schedule
        log.info("schedule.made", schedule=schedule.id, channel=schedule.channel, owner=schedule.owner.id)
        self.changed.set()
        return schedule

    async def update(self, schedule: Schedule) -> None:
        await self._stored.save_progress(schedule)
        if schedule.id in self._schedules:  # It may have been cancelled meanwhile.
            self._schedules[schedule.id] = schedule

    async def resume(self, schedule: Schedule) -> Schedule:
        """What fell due during the pause is left out. Raises `ScheduleRefused`."""
        if not schedule.is_paused:
            raise ScheduleRefused("not_paused", id=schedule.id)
        next_at = Timing.stored_as(schedule.timing).after(self.clock(), schedule.next_at, self.zone)
        schedule = replace(schedule, next_at=next_at or schedule.next_at, failures=0, is_paused=False)
        await self.update(schedule)
        self.changed.set()
        return schedule

    async def cancel(self, schedule_id: int, *, tells_chat: bool = True) -> bool:
        """False if there is no such schedule. A run that has begun goes on."""
        if not (schedule := self.get(schedule_id)):
            return False
        await self.end(schedule, "cancelled")
        if tells_chat:
            await self.tell(schedule, "cancelled")
        return True

    async def end(self, schedule: Schedule, reason: str) -> None:
        await asyncio.shield(self._end(schedule, reason))

    async def _end(self, schedule: Schedule, reason: str) -> None:
        await self._stored.delete(schedule.id)
        if self._schedules.pop(schedule.id, None):
            log.info("schedule.ended", schedule=schedule.id, reason=reason)

    async def end_revoked(self) -> None:
        """A channel that is not running admits nobody, but its schedules wait for it to come back."""
        running = self._channels.enabled
        lost = [each for each in self.current() if each.channel in running and not self.is_admitted(each)]
        await asyncio.gather(*(self.end(each, "revoked") for each in lost))

    def is_admitted(self, schedule: Schedule) -> bool:
        return self._access.admits(schedule.channel, envelope_of(schedule, "", ""))

    async def tell(self, schedule: Schedule, key: str, **values: object) -> None:
        if self.is_admitted(schedule):
            wording = self.wording
            text = f"{wording.label(schedule)}\n{wording.say(f'told.{key}', **values)}"
            owner = Addressee(self._channels[schedule.channel], schedule.chat, schedule.owner, {})
            await self._delivery.post(schedule.channel, None, owner.notice(text))


def envelope_of(schedule: Schedule, message_id: str, label: str) -> Envelope:
    trigger = Trigger("schedule", label, agent=schedule.agent)
    return Envelope(message_id, schedule.chat, schedule.owner, (schedule.text,), trigger=trigger)


def _zone_of_the_machine() -> tzinfo:
    from tzlocal import get_localzone

    try:
        return get_localzone()
    except ZoneInfoNotFoundError:  # TZ holds a rule, such as "CST-8", and not a zone's name.
        return datetime.now().astimezone().tzinfo or ZoneInfo("UTC")
