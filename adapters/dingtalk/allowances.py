"""Counts what a channel spends of DingTalk's two monthly allowances."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from datetime import datetime, timedelta, timezone

import structlog

from adapters.dingtalk.api.client import AllowanceName
from adapters.dingtalk.settings import DingTalkSettings
from adapters.dingtalk.texts import say
from bridge.channel.host import Host
from bridge.channel.reports import Allowance
from bridge.kit.notes import BatchedNote, BestEffortNotes

log = structlog.get_logger()

CHINA = timezone(timedelta(hours=8))
DAY = 86400
# A crash loses the counts of this many seconds at most.
BATCH = 2


def month_end(now: float) -> float:
    today = datetime.fromtimestamp(now, CHINA)
    return datetime(today.year + today.month // 12, today.month % 12 + 1, 1, tzinfo=CHINA).timestamp()


@dataclass(slots=True)
class Month:
    """`since` is when counting began, which in the first month is not its first day."""

    since: float
    end: float
    used: dict[str, int] = field(default_factory=lambda: {"api": 0, "messages": 0})
    exhausted: list[str] = field(default_factory=list)
    warned: list[str] = field(default_factory=list)

    def forecast(self, name: str, now: float) -> int:
        """At the pace so far. That is averaged over a day at least, or one busy first hour would inflate it."""
        return round(self.used[name] * (1 + (self.end - now) / max(now - self.since, DAY)))


class AllowanceMeter:
    def __init__(
        self,
        channel: str,
        host: Host,
        settings: Callable[[], DingTalkSettings],
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._channel = channel
        self._host = host
        self._settings = settings
        self._clock = clock
        self._latest = Month(clock(), month_end(clock()))
        notes = BestEffortNotes(host.notes(f"dingtalk/{channel}"))
        self._note = BatchedNote(notes, "allowances", lambda: asdict(self._latest))

    async def load(self) -> None:
        if stored := await self._note.load():
            early, self._latest = self._latest, Month(**stored)
            for name, count in early.used.items():
                self._month.used[name] += count

    async def close(self) -> None:
        await self._note.close()

    @property
    def running_low(self) -> bool:
        """Whether to do without cards and reactions."""
        return bool(self._month.exhausted) or any(map(self._is_near, self._limits))

    def is_exhausted(self, name: AllowanceName) -> bool:
        return name in self._month.exhausted

    def spent(self, name: AllowanceName) -> None:
        month = self._month
        month.used[name] += 1
        self._note.save_within(BATCH)
        near, warned = self._is_near(name), name in month.warned
        if near and not warned:
            month.warned.append(name)
            numbers = {"used": month.used[name], "limit": self._limits[name]}
            log.warning("allowance.near", channel=self._channel, allowance=name, **numbers)
            self._alert("allowance_near", name, **numbers)
        elif warned and not near:
            month.warned.remove(name)  # The limit was raised.

    def exhausted(self, name: AllowanceName) -> None:
        """DingTalk says so, whatever our count: the organisation's other apps spend it too."""
        if not self.is_exhausted(name):
            self._month.exhausted.append(name)
            self._note.save_within(0)
            log.error("allowance.exhausted", channel=self._channel, allowance=name)
        self._alert("allowance_spent", name)

    def restored(self, name: AllowanceName) -> None:
        if self.is_exhausted(name):
            self._month.exhausted.remove(name)
            self._note.save_within(0)
            log.info("allowance.restored", channel=self._channel, allowance=name)

    def report(self) -> tuple[Allowance, ...]:
        month, now = self._month, self._clock()
        return tuple(
            Allowance(name, month.used[name], limit, month.forecast(name, now), name in month.exhausted)
            for name, limit in self._limits.items()
        )

    def problem(self) -> str:
        """A line for `channel status`, or nothing."""
        names = " and ".join(say("en", name) for name in self._month.exhausted)
        return names and f"DingTalk says that this month's {names} allowance is spent; see 资源管理 in its console"

    @property
    def _month(self) -> Month:
        if (now := self._clock()) >= self._latest.end:
            end = month_end(now)
            follows_on = month_end(self._latest.end) == end
            self._latest = Month(self._latest.end if follows_on else now, end)
        return self._latest

    @property
    def _limits(self) -> dict[str, int]:
        settings = self._settings()
        return {"api": settings.api_allowance, "messages": settings.message_allowance}

    def _is_near(self, name: str) -> bool:
        return self._month.used[name] >= self._limits[name] * self._settings().allowance_warning

    def _alert(self, key: str, name: str, **values: int) -> None:
        language = self._host.language
        text = say(language, key, channel=self._channel, allowance=say(language, name), **values)
        self._host.alert(f"{key}:{self._channel}:{name}", text)
