"""Schedules in words, in the bridge's language and time zone."""

import re
from dataclasses import dataclass
from datetime import datetime, tzinfo
from pathlib import Path

from bridge.channel.schedules.timing import ScheduleRefused, Timing
from bridge.channel.triggers.texts import in_label
from bridge.model import Language
from bridge.store.schedules import Schedule
from bridge.texts import Catalogue

_TEXTS = Catalogue(Path(__file__).parent)
_TIMES_SHOWN = 3
_UNITS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
_COMMON_CRON = re.compile(r"([0-9]+) ([0-9]+) (?:\* \* (\*|1-5|[0-7](?:,[0-7])*)|([0-9]+) \* \*)")


@dataclass(frozen=True, slots=True)
class Wording:
    language: Language
    zone: tzinfo

    def say(self, key: str, /, **values: object) -> str:
        return _TEXTS.say(self.language, key, **values)

    def refusal(self, refused: ScheduleRefused) -> str:
        return self.say(f"refused.{refused.key}", **refused.values)

    def moment(self, at: float) -> str:
        local = datetime.fromtimestamp(at, self.zone)
        clock = f"{local:%H:%M:%S}".removesuffix(":00")
        return self.say("moment", date=local.date(), weekday=self._weekday(local.isoweekday()), clock=clock)

    def span(self, seconds: float) -> str:
        unit, size = next(((unit, size) for unit, size in _UNITS.items() if seconds % size == 0), ("seconds", 1))
        return self.say(f"span.{unit.removesuffix('s') if seconds == size else unit}", count=round(seconds / size))

    def timing(self, schedule: Schedule) -> str:
        timing = Timing.stored_as(schedule.timing)
        if timing.kind == "once":
            return self.say("timing.once")
        if timing.kind == "every":
            return self.say("timing.every", span=self.span(int(timing.rule)))
        if not (found := _COMMON_CRON.fullmatch(timing.rule)):
            return self.say("timing.cron", expression=timing.rule)
        clock, weekdays = f"{int(found[2]):02}:{int(found[1]):02}", found[3]
        if not weekdays:
            return self.say("timing.monthly", day=int(found[4]), clock=clock)
        if weekdays in ("*", "1-5"):
            return self.say("timing.daily" if weekdays == "*" else "timing.weekdays", clock=clock)
        days = self.say("comma").join(self._weekday(int(each)) for each in weekdays.split(","))
        return self.say("timing.weekly", days=days, clock=clock)

    def plan(self, schedule: Schedule) -> str:
        """Its timing and its next few times."""
        times = Timing.stored_as(schedule.timing).coming(schedule.next_at, self.zone, _TIMES_SHOWN)
        return self.say("plan", timing=self.timing(schedule), zone=self.zone, times="\n".join(map(self.moment, times)))

    def line(self, schedule: Schedule) -> str:
        state = self.say("is_paused") if schedule.is_paused else self.say("next", time=self.moment(schedule.next_at))
        text = in_label(schedule.text, 60)
        return self.say("line", id=schedule.id, text=text, timing=self.timing(schedule), state=state)

    def label(self, schedule: Schedule, *, is_late: bool = False) -> str:
        """Heads all that its chat is told of it."""
        name = in_label(schedule.owner.name or schedule.owner.id)
        key = "label_in_group" if schedule.chat.is_group else "label"
        label = self.say(key, id=schedule.id, name=name, text=in_label(schedule.text))
        return self.say("late", label=label, time=self.moment(schedule.next_at)) if is_late else label

    def _weekday(self, number: int) -> str:
        return self.say("weekdays").split()[number % 7]
