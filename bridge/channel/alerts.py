"""Telling admins what needs a person, without repeats."""

import time
from collections.abc import Callable
from contextlib import suppress

import structlog

from bridge.channel.access import Access
from bridge.channel.outbox.delivery import Delivery
from bridge.channel.outbox.replies import private_notices
from bridge.channel.registries import Channels
from bridge.channel.settings import CurrentSettings
from bridge.kit.notes import Notes
from bridge.model import StoreError
from bridge.tasks import Tasks

log = structlog.get_logger()

QUIET_FOR = 86400


class Alerts:
    def __init__(
        self,
        notes: Notes,
        channels: Channels,
        access: Access,
        delivery: Delivery,
        on_alert: Callable[[str, str], object],
        tasks: Tasks,
        settings: CurrentSettings,
        node: str,
    ) -> None:
        self._node = node
        self._notes = notes
        self._channels = channels
        self._access = access
        self._delivery = delivery
        self._on_alert = on_alert
        self._tasks = tasks
        self._settings = settings
        self._raised_at: dict[str, float] = {}

    async def load(self) -> None:
        self._raised_at = await self._notes.all()
        for key in [key for key, at in self._raised_at.items() if time.time() - at > QUIET_FOR]:
            await self._notes.delete(key)

    def alert_about_node(self, key: str, text: str) -> None:
        """For what may be wrong on each node by itself."""
        self.alert(f"{key}@{self._node}" if self._node else key, text)

    def alert(self, key: str, text: str) -> None:
        if abs(time.time() - self._raised_at.get(key, 0)) >= QUIET_FOR:
            self._raised_at[key] = time.time()
            self._tasks.spawn(self._send(key, text), detached=True)

    async def _send(self, key: str, text: str) -> None:
        if not await self._is_first(key):
            return
        log.warning("alert.raised", alert=key)
        settings = self._settings()
        text = settings.say("alert.on_node", node=self._node, text=text) if self._node else text
        text = settings.secrets.mask(settings.say("alert.frame", text=text))
        self._on_alert(key, text)
        for name, channel in list(self._channels.items()):
            await self._delivery.post(name, None, private_notices(channel, self._access.admins(name), text))

    async def _is_first(self, key: str) -> bool:
        """False if another node has raised it."""
        now = self._raised_at[key]
        with suppress(StoreError):
            self._raised_at[key] = await self._notes.change(
                key, lambda at: at if at and abs(now - at) < QUIET_FOR else now
            )
        return self._raised_at[key] == now
