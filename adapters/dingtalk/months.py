"""One month's use of DingTalk's allowances, and what a channel has yet to add to the stored count. No I/O."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone

CHINA = timezone(timedelta(hours=8))
DAY = 86400


def month_end(now: float) -> float:
    today = datetime.fromtimestamp(now, CHINA)
    return datetime(today.year + today.month // 12, today.month % 12 + 1, 1, tzinfo=CHINA).timestamp()


@dataclass(slots=True)
class MonthChanges:
    """`exhausted` and `warned` hold the allowances for which that has become true or false."""

    used: Counter[str] = field(default_factory=Counter)
    exhausted: dict[str, bool] = field(default_factory=dict)
    warned: dict[str, bool] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.used or self.exhausted or self.warned)

    def then(self, later: "MonthChanges") -> "MonthChanges":
        return MonthChanges(self.used + later.used, self.exhausted | later.exhausted, self.warned | later.warned)


@dataclass(frozen=True, slots=True)
class Month:
    """`since` is when counting began, which in the first month is not its first day."""

    since: float
    end: float
    used: dict[str, int] = field(default_factory=lambda: {"api": 0, "messages": 0})
    exhausted: list[str] = field(default_factory=list)
    warned: list[str] = field(default_factory=list)

    def at(self, now: float) -> "Month":
        """This month, or a new one if it is over."""
        if now < self.end:
            return self
        end = month_end(now)
        return Month(self.end if month_end(self.end) == end else now, end)

    def after(self, changes: MonthChanges) -> "Month":
        used = {name: count + changes.used[name] for name, count in self.used.items()}
        exhausted, warned = _marked(self.exhausted, changes.exhausted), _marked(self.warned, changes.warned)
        return Month(self.since, self.end, used, exhausted, warned)

    def forecast(self, name: str, now: float) -> int:
        """At the pace so far. That is averaged over a day at least, or one busy first hour would inflate it."""
        return round(self.used[name] * (1 + (self.end - now) / max(now - self.since, DAY)))


def _marked(names: list[str], changes: dict[str, bool]) -> list[str]:
    return [name for name, is_marked in (dict.fromkeys(names, True) | changes).items() if is_marked]
