"""Telling admins what needs a person, without repeats."""

import time
from collections.abc import Callable
from contextlib import suppress

import structlog

from bridge.channel.outbox.delivery import Delivery
from bridge.channel.outbox.replies import Addressee
from bridge.channel.shared import Shared
from bridge.store.database import StoreError
from bridge.tasks import Tasks

log = structlog.get_logger()

QUIET_FOR = 86400


class Alerts:
    def __init__(self, shared: Shared, delivery: Delivery, tasks: Tasks) -> None:
        self._shared = shared
        self._delivery = delivery
        self._tasks = tasks
        self._notes = shared.store.notes("alerts")
        self._raised: dict[str, float] = {}
        self.on_alert: Callable[[str, str], object] = lambda _key, _text: None

    async def load(self) -> None:
        self._raised = await self._notes.all()
        for key in [key for key, at in self._raised.items() if time.time() - at > QUIET_FOR]:
            await self._notes.delete(key)

    def alert(self, key: str, text: str) -> None:
        if abs(time.time() - self._raised.get(key, 0)) >= QUIET_FOR:
            self._raised[key] = time.time()
            self._tasks.spawn(self._send(key, text), detached=True)

    async def _send(self, key: str, text: str) -> None:
        log.warning("alert.raised", alert=key)
        text = self._shared.say("alert.frame", text=text)
        self.on_alert(key, text)
        for name, channel in list(self._shared.channels.items()):
            admins = [Addressee.privately(channel, admin) for admin in self._shared.admins(name)]
            await self._delivery.post(name, None, [reply for admin in admins for reply in admin.notice(text)])
        with suppress(StoreError):
            await self._notes.put(key, self._raised[key])
