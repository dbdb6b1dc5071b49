"""When a schedule is due. No I/O, and no clock of its own."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from itertools import islice, pairwise, takewhile
from math import inf
from typing import Literal, Self

_YEAR = 366 * 86400
# More than a whole day of the closest times that the default limit allows.
_TIMES_COMPARED = 300


class ScheduleRefused(Exception):
    """What was asked cannot be done. `key` names the text that says why, and `values` fill it in."""

    def __init__(self, key: str, **values: object) -> None:
        super().__init__(key)
        self.key = key
        self.values = values


@dataclass(frozen=True, slots=True)
class Timing:
    """`rule` is the seconds between runs for "every", and the expression for "cron"."""

    kind: Literal["once", "every", "cron"]
    rule: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {self.rule}".strip()

    @classmethod
    def stored_as(cls, text: str) -> Self:
        kind, _, rule = text.partition(" ")
        return cls("every" if kind == "every" else "cron" if kind == "cron" else "once", rule)

    def after(self, moment: float, known: float, zone: tzinfo) -> float | None:
        """The first due time after `moment`, if there is one. `known` is any one of its due times."""
        if self.kind == "every":
            return known + ((moment - known) // int(self.rule) + 1) * int(self.rule)
        if self.kind == "cron":
            return next(_cron_times(self.rule, moment, zone), None)
        return known if known > moment else None

    def coming(self, first: float, zone: tzinfo, count: int) -> list[float]:
        times = [first]
        while len(times) < count and (later := self.after(times[-1], first, zone)):
            times.append(later)
        return times

    def shortest_gap(self, first: float) -> float:
        """A cron expression is judged without daylight saving, which shortens a gap only once a year."""
        if self.kind != "cron":
            return int(self.rule) if self.kind == "every" else inf
        times = takewhile(lambda at: at < first + _YEAR, _cron_times(self.rule, first - 86400, UTC))
        return min((later - earlier for earlier, later in pairwise(islice(times, _TIMES_COMPARED))), default=inf)


def _cron_times(expression: str, moment: float, zone: tzinfo) -> Iterator[float]:
    from cronsim import CronSim, CronSimError

    try:
        times = CronSim(expression, datetime.fromtimestamp(moment, zone))
    except CronSimError:
        raise ScheduleRefused("bad_cron") from None
    # During an hour that the clocks repeat, it starts with times from the first pass.
    return (at for each in times if (at := each.timestamp()) > moment)
