"""Watching the bridge's health, and alerting the admins to what needs a person."""

import asyncio
import time
from contextlib import suppress

from bridge.app.status import DISK_LOW, Status
from bridge.channel.alerts import Alerts
from bridge.channel.registries import Agents, Channels
from bridge.channel.reports import Allowance
from bridge.channel.settings import CurrentSettings
from bridge.kit.outages import Outage
from bridge.model import StoreError
from bridge.settings import MB
from bridge.store.store import Store
from bridge.texts import local_time
from bridge.texts.phrases import translate

_WATCH_EVERY = 2
_AGENT_DOWN_BEFORE_ALERT = 3
_OFFLINE_BEFORE_ALERT = 120
# A restart or a reconnection takes less than this.
_LONGEST_USUAL_GAP = 5
_OUTAGE_IS_NEWS_FOR = 600


class HealthWatch:
    def __init__(
        self,
        store: Store,
        channels: Channels,
        agents: Agents,
        status: Status,
        alerts: Alerts,
        settings: CurrentSettings,
    ) -> None:
        self._store = store
        self._channels = channels
        self._agents = agents
        self._status = status
        self._alerts = alerts
        self._settings = settings
        self._down_since: dict[str, float] = {}

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_WATCH_EVERY)
            if self._status.is_stopping:  # Its agents and connections now end on purpose.
                return
            for name, agent in self._agents.items():
                self._check_agent(name, agent.bridge.status().state)
            for name, channel in self._channels.enabled.items():
                link = self._status.link_of(channel)
                for outage in link.outages:
                    self._check_outage(name, outage)
                for allowance in link.allowances:
                    self._check_forecast(name, allowance)
            for fault in self._status.faults():
                self._alert_about_node(f"fault:{fault}", "fault", detail=translate(self._settings().language, fault))
            await self._check_disk()

    def _check_agent(self, name: str, state: str) -> None:
        if state == "ready":
            self._down_since.pop(name, None)
        elif state != "starting":
            since = self._down_since.setdefault(name, time.monotonic())
            if state != "down" or time.monotonic() - since > _AGENT_DOWN_BEFORE_ALERT:
                self._alert_about_node(
                    f"agent:{name}", "agent", name=name, state=self._settings().say(f"agent.{state}")
                )

    def _check_outage(self, name: str, outage: Outage) -> None:
        if outage.end is None:
            if time.time() - outage.start > _OFFLINE_BEFORE_ALERT:
                self._alert(f"offline:{name}:{outage.start:.0f}", "channel_down", name=name)
        elif outage.end - outage.start > _LONGEST_USUAL_GAP and time.time() - outage.end < _OUTAGE_IS_NEWS_FOR:
            times = {"start": local_time(outage.start), "end": local_time(outage.end)}
            self._alert(f"outage:{name}:{outage.start:.0f}", "outage", name=name, **times)

    def _check_forecast(self, name: str, allowance: Allowance) -> None:
        """The first hours of a month predict little, so a tenth of the allowance must have gone."""
        if allowance.forecast > allowance.limit > allowance.used >= allowance.limit / 10:
            figures = {"used": allowance.used, "limit": allowance.limit, "forecast": allowance.forecast}
            self._alert(f"forecast:{name}:{allowance.name}", "forecast", name=name, allowance=allowance.name, **figures)

    async def _check_disk(self) -> None:
        cannot_write = self._store.database.failure
        if (free := await self._status.free_bytes()) < DISK_LOW or cannot_write:
            self._alert_about_node("disk", "disk", megabytes=free // MB)
        if cannot_write:
            with suppress(StoreError):  # The first write that works makes the bridge healthy again.
                await self._store.notes("bridge").put("written_at", time.time())

    def _alert_about_node(self, key: str, text_key: str, **values: object) -> None:
        self._alerts.alert_about_node(key, self._settings().say(f"alert.{text_key}", **values))

    def _alert(self, key: str, text_key: str, **values: object) -> None:
        self._alerts.alert(key, self._settings().say(f"alert.{text_key}", **values))
