"""Keeping what each node holds in memory in step with what the others change."""

import asyncio
from collections.abc import Awaitable, Callable

from bridge.channel.core import Core
from bridge.cluster.peers import Peers
from bridge.model import Json
from bridge.tasks import Tasks

_PAUSE = 0.05


class Mirrors:
    """The pairings, the schedules, and the console pages that wait for a conversation to change."""

    def __init__(self, peers: Peers, core: Core, tasks: Tasks) -> None:
        self._peers = peers
        self._core = core
        self._changed: set[int | None] = set()
        self._pairings, self._schedules, self._to_tell = asyncio.Event(), asyncio.Event(), asyncio.Event()
        peers.on("pairings", lambda _: self._pairings.set())
        peers.on("schedules", lambda _: self._schedules.set())
        peers.on("changed", self._wake_watchers)
        peers.on("withdrawn", lambda message: core.delivery.withdraw(message["channel"], message["reply"]))
        core.watchers.on_change = self._note_change
        tasks.spawn(_whenever(self._pairings, self._load_pairings))
        tasks.spawn(_whenever(self._schedules, self._load_schedules))
        tasks.spawn(_whenever(self._to_tell, self._tell_of_changes))

    def load_again(self) -> None:
        """For when a notification may have been missed."""
        self._pairings.set()
        self._schedules.set()

    async def _load_pairings(self) -> None:
        await self._core.access.load()
        self._core.lanes.drop_revoked()

    async def _load_schedules(self) -> None:
        await self._core.schedules.load()
        self._core.schedules.changed.set()

    def _note_change(self, conversation_id: int | None) -> None:
        if self._peers.others:
            self._changed.add(conversation_id)
            self._to_tell.set()

    async def _tell_of_changes(self) -> None:
        await asyncio.sleep(_PAUSE)  # The turn that made the change goes first.
        changed, self._changed = list(self._changed), set()
        await self._peers.tell("changed", conversations=changed)

    def _wake_watchers(self, message: Json) -> None:
        for conversation_id in message["conversations"]:
            self._core.watchers.wake(conversation_id)


async def _whenever(is_due: asyncio.Event, work: Callable[[], Awaitable[None]]) -> None:
    while True:
        await is_due.wait()
        is_due.clear()
        await work()
        await asyncio.sleep(_PAUSE)
