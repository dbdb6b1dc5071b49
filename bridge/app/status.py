"""The report behind `channel status`, `/healthz`, the metrics and the console's status page."""

import asyncio
import os
import shutil
import time
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from typing import get_args

from bridge.channel.core import Core
from bridge.channel.registries import Agents, Channels
from bridge.cluster.sharing import Sharing
from bridge.model import Json, Language, StoreError
from bridge.settings import MB
from bridge.store.store import Store
from bridge.texts.operating import phrase
from bridge.texts.phrases import translate
from bridge.workspaces.files import size_on_disk
from bridge.workspaces.layout import WORKSPACES

DISK_LOW = 500 * MB
DISK_NEARLY_FULL = 20 * MB
_STUCK_AFTER = 600
_LONGEST_WAIT_FOR_SIZE = 0.03


@cache
def _version() -> str:
    return version("dingbridge")


class Status:
    def __init__(self, store: Store, channels: Channels, agents: Agents, core: Core, sharing: Sharing) -> None:
        self.link_of = sharing.link_of
        self._sharing = sharing
        self.http_url: str | None = None
        self.http_problem = ""
        self.is_stopping = False
        self.dead_task = ""
        self._store = store
        self._channels = channels
        self._agents = agents
        self._core = core
        self._started_at = time.time()
        self._free_bytes, self._folder_error = DISK_LOW, ""
        self._sizes: dict[str, int] = {}
        self._measuring: asyncio.Future[None] | None = None
        self._measure_after = 0.0

    def problems(self) -> list[str]:
        problems: list[str] = [
            phrase("problem.channel_down", name=name)
            for name in self._channels.enabled
            if not self.link_of(self._channels[name]).healthy
        ]
        for name, agent in self._agents.items():
            if (state := agent.bridge.status().state) not in ("ready", "starting"):
                problems.append(phrase(f"problem.agent_{state}", name=name))
        for name in self._channels.enabled:
            if any(time.time() - reply.created_at > _STUCK_AFTER for reply in self._core.delivery.pending(name)):
                problems.append(phrase("problem.stuck", name=name, minutes=_STUCK_AFTER // 60))
        if failure := self._store.database.failure:
            problems.append(phrase("problem.unwritable", error=failure))
        elif self._folder_error:
            problems.append(phrase("problem.unwritable", error=self._folder_error))
        elif self._free_bytes < DISK_NEARLY_FULL:
            problems.append(phrase("problem.disk_full"))
        problems += self.faults()
        if self.is_stopping:
            problems.append(phrase("problem.stopping"))
        return problems

    def faults(self) -> list[str]:
        """What will not mend by itself."""
        damage, task = self._store.database.damage, self.dead_task
        return [
            *([phrase("problem.damaged", error=damage)] if damage else []),
            *([phrase("problem.dead_task", error=task)] if task else []),
        ]

    async def free_bytes(self) -> int:
        """On a thread, since shared storage can stall. `problems` goes by the latest result."""
        try:
            self._free_bytes = (await asyncio.to_thread(shutil.disk_usage, self._store.database.files_dir)).free
            self._folder_error = ""
        except OSError as error:
            self._folder_error = f"{error.filename}: {error.strerror}"
        return self._free_bytes

    async def report(self) -> Json:
        undeliverable: dict[str, int] = {}
        with suppress(StoreError):  # The report then names the damage.
            undeliverable = await self._store.outbox.undeliverable()
        stranded = await self.stranded()
        used, free = await self._used_bytes(), await self.free_bytes()
        problems = self.problems()
        return {
            "healthy": not problems,
            "problems": problems,
            "problems_by_language": {
                language: [translate(language, problem) for problem in problems] for language in get_args(Language)
            },
            "version": _version(),
            "pid": os.getpid(),
            "started_at": self._started_at,
            "http_url": self.http_url,
            "http_problem": self.http_problem,
            "tasks": len(asyncio.all_tasks()),
            "disk": {
                "used_bytes": used,
                "workspaces_bytes": self._sizes.get(WORKSPACES, 0),
                "free_bytes": free,
            },
            "channels": {name: self._channel(name, undeliverable.get(name, 0)) for name in self._channels.enabled},
            "stranded": stranded,
            "nodes": self._sharing.describe_nodes(),
            "agents": {
                name: {"type": agent.settings.type, **asdict(agent.bridge.status())}
                for name, agent in self._agents.items()
            },
        }

    async def stranded(self) -> dict[str, int]:
        """Work that waits for a channel that was renamed, removed or disabled."""
        try:
            unfinished = await self._store.turns.unfinished_by_channel()
        except StoreError:
            return {}
        return {name: count for name, count in unfinished.items() if name not in self._channels}

    def _channel(self, name: str, undeliverable: int) -> Json:
        core, channel = self._core, self._channels[name]
        lanes = list(core.lanes.all(name))
        link = asdict(self.link_of(channel))
        return {
            "type": channel.settings.type,
            "agent": channel.settings.agent,
            **link,
            "last_error": link["last_error"] or core.delivery.last_errors.get(name, ""),
            "last_message_at": core.reception.last_message_at.get(name),
            "admins": len(core.access.admins(name)) if channel.settings.identity else None,
            "waiting": sum(lane.waiting_count for lane in lanes),
            "running": sum(lane.is_working for lane in lanes),
            "outbox": len(core.delivery.pending(name)),
            "undeliverable": undeliverable,
        }

    async def _used_bytes(self) -> int:
        """Exact for a small folder. A large one is measured in the background, and the last figure is given."""
        if (not self._measuring or self._measuring.done()) and time.monotonic() >= self._measure_after:
            self._measuring = asyncio.get_running_loop().run_in_executor(None, self._measure)
        if self._measuring:
            await asyncio.wait([self._measuring], timeout=_LONGEST_WAIT_FOR_SIZE)
        return sum(self._sizes.values()) or sum(map(size_on_disk, self._store.database.files_dir.glob("*.db")))

    def _measure(self) -> None:
        started = time.monotonic()
        self._sizes = {entry.name: size_on_disk(entry) for entry in self._store.database.files_dir.glob("*")}
        self._measure_after = time.monotonic() + 100 * (time.monotonic() - started)
