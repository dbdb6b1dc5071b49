"""Counts what a channel spends of DingTalk's two monthly allowances."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict

import structlog

from adapters.dingtalk.api.client import AllowanceName
from adapters.dingtalk.months import Month, MonthChanges, month_end
from adapters.dingtalk.settings import DingTalkSettings
from adapters.dingtalk.texts import say
from bridge.channel.host import Host
from bridge.channel.reports import Allowance
from bridge.model import Json, StoreError
from bridge.tasks import Tasks, at_most

log = structlog.get_logger()

# A crash loses the counts of this many seconds at most.
BATCH = 2
_NOTE = "allowances"


class AllowanceMeter:
    """All nodes share one stored count. Each adds to it what it has spent since it last did, and reads the sum."""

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
        self._unsaved = MonthChanges()
        self._notes = host.notes(f"dingtalk/{channel}")
        self._has_changed, self._is_urgent = asyncio.Event(), asyncio.Event()
        self._is_closing = False
        self._tasks = Tasks()

    async def load(self) -> None:
        await self._exchange()
        self._tasks.spawn(self._exchange_until_closed(), detached=True)

    async def close(self) -> None:
        """A write under way is left to finish, since nothing else would tell whether it was counted."""
        self._is_closing = True
        self._has_changed.set()
        self._is_urgent.set()
        await self._tasks.wait()
        if self._unsaved:
            await self._exchange()

    @property
    def running_low(self) -> bool:
        """Whether to do without cards and reactions."""
        return bool(self._month.exhausted) or any(map(self._is_near, self._limits))

    def is_exhausted(self, name: AllowanceName) -> bool:
        return name in self._month.exhausted

    def spent(self, name: AllowanceName) -> None:
        self._apply(MonthChanges(used=Counter([name])))
        self._warn_if_near(name)

    def exhausted(self, name: AllowanceName) -> None:
        """DingTalk says so, whatever our count: the organisation's other apps spend it too."""
        if not self.is_exhausted(name):
            self._apply(MonthChanges(exhausted={name: True}))
            log.error("allowance.exhausted", channel=self._channel, allowance=name)
        self._alert("allowance_spent", name)

    def restored(self, name: AllowanceName) -> None:
        if self.is_exhausted(name):
            self._apply(MonthChanges(exhausted={name: False}))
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
            self._latest, self._unsaved = self._latest.at(now), MonthChanges()
        return self._latest

    @property
    def _limits(self) -> dict[str, int]:
        settings = self._settings()
        return {"api": settings.api_allowance, "messages": settings.message_allowance}

    def _apply(self, changes: MonthChanges) -> None:
        self._latest = self._month.after(changes)
        self._unsaved = self._unsaved.then(changes)
        self._has_changed.set()
        if changes.exhausted:
            self._is_urgent.set()

    async def _exchange_until_closed(self) -> None:
        while not self._is_closing:
            if not self._host.nodes.name:  # On one machine, nobody else adds to the count.
                await self._has_changed.wait()
            async with at_most(BATCH):
                await self._is_urgent.wait()
            if not self._is_closing:
                self._has_changed.clear()
                self._is_urgent.clear()
                await self._exchange()

    async def _exchange(self) -> None:
        """Adds what is unsaved to the stored count, and takes over the sum."""
        now, month = self._clock(), self._month
        changes, self._unsaved = self._unsaved, MonthChanges()

        def added_to(stored: Json | None) -> Json:
            return asdict((Month(**stored).at(now) if stored else Month(month.since, month.end)).after(changes))

        try:
            total = await (self._notes.change(_NOTE, added_to) if changes else self._notes.get(_NOTE))
        except StoreError:
            if self._month.end == month.end:
                self._unsaved = changes.then(self._unsaved)
            return
        if total and self._month.end == month.end:
            self._latest = Month(**total).at(now).after(self._unsaved)
            for name in changes.used:
                self._warn_if_near(name)

    def _warn_if_near(self, name: str) -> None:
        near = self._is_near(name)
        if near != (name in self._month.warned):  # It stops being near when the limit is raised.
            self._apply(MonthChanges(warned={name: near}))
            if near:
                numbers = {"used": self._month.used[name], "limit": self._limits[name]}
                log.warning("allowance.near", channel=self._channel, allowance=name, **numbers)
                self._alert("allowance_near", name, **numbers)

    def _is_near(self, name: str) -> bool:
        return self._month.used[name] >= self._limits[name] * self._settings().allowance_warning

    def _alert(self, key: str, name: str, **values: int) -> None:
        language = self._host.language
        text = say(language, key, channel=self._channel, allowance=say(language, name), **values)
        self._host.alert(f"{key}:{self._channel}:{name}", text)
