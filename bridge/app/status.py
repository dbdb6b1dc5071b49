"""The report behind `channel status`, `/healthz`, the metrics and the console's status page."""

import asyncio
import os
import shutil
import time
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from pathlib import Path

from bridge.channel.hub import Hub
from bridge.model import Json
from bridge.settings import MB
from bridge.store.database import StoreError

DISK_NEARLY_FULL = 20 * MB
_STUCK_AFTER = 600
_LONGEST_WAIT_FOR_SIZE = 0.03


@cache
def _version() -> str:
    return version("dingbridge")


def _size_of(folder: str | Path) -> int:
    size = 0
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                size += _size_of(entry.path) if entry.is_dir(follow_symlinks=False) else entry.stat().st_size
    return size


class Status:
    def __init__(self, hub: Hub) -> None:
        self.http_url: str | None = None
        self.http_problem = ""
        self.is_stopping = False
        self.dead_task = ""
        self._hub = hub
        self._started_at = time.time()
        self._used = 0
        self._measuring: asyncio.Future[None] | None = None
        self._measure_after = 0.0

    def problems(self) -> list[str]:
        shared = self._hub.shared
        problems = [
            f"channel {name} is down" for name in self._hub.channels if not shared.channels[name].status().healthy
        ]
        for name, agent in shared.agents.items():
            if (state := agent.bridge.status().state) not in ("ready", "starting"):
                problems.append(f"agent {name}: {state.replace('_', ' ')}")
        for name in self._hub.channels:
            if any(time.time() - reply.created_at > _STUCK_AFTER for reply in self._hub.delivery.pending(name)):
                problems.append(f"channel {name} has been unable to deliver a reply for over {_STUCK_AFTER // 60} min")
        if failure := shared.store.database.failure:
            problems.append(f"the state cannot be written: {failure}")
        elif self.free_bytes() < DISK_NEARLY_FULL:
            problems.append("the disk is full")
        problems += self.faults()
        if self.is_stopping:
            problems.append("the bridge is stopping")
        return problems

    def faults(self) -> list[str]:
        """What will not mend by itself."""
        damage, task = self._hub.shared.store.database.damage, self.dead_task
        return [
            *([f"the database is damaged ({damage}); restore a backup"] if damage else []),
            *([f"a task died of {task}; see task.failed in the log, and restart"] if task else []),
        ]

    def free_bytes(self) -> int:
        return shutil.disk_usage(self._hub.state_dir).free

    async def report(self) -> Json:
        shared = self._hub.shared
        undeliverable: dict[str, int] = {}
        with suppress(StoreError):  # The report then names the damage.
            undeliverable = await shared.store.outbox.undeliverable()
        stranded = await self.stranded()
        used = await self._used_bytes()
        problems = self.problems()
        return {
            "healthy": not problems,
            "problems": problems,
            "version": _version(),
            "pid": os.getpid(),
            "started_at": self._started_at,
            "http_url": self.http_url,
            "http_problem": self.http_problem,
            "tasks": len(asyncio.all_tasks()),
            "disk": {"used_bytes": used, "free_bytes": self.free_bytes()},
            "channels": {name: self._channel(name, undeliverable.get(name, 0)) for name in self._hub.channels},
            "stranded": stranded,
            "agents": {
                name: {"type": agent.settings.type, **asdict(agent.bridge.status())}
                for name, agent in shared.agents.items()
            },
        }

    async def stranded(self) -> dict[str, int]:
        """Work that waits for a channel that was renamed, removed or disabled."""
        try:
            unfinished = await self._hub.shared.store.turns.unfinished_by_channel()
        except StoreError:
            return {}
        return {name: count for name, count in unfinished.items() if name not in self._hub.shared.channels}

    def _channel(self, name: str, undeliverable: int) -> Json:
        hub, channel = self._hub, self._hub.shared.channels[name]
        lanes = list(hub.lanes.all(name))
        link = asdict(channel.status())
        return {
            "type": channel.settings.type,
            "agent": channel.settings.agent,
            **link,
            "last_error": link["last_error"] or hub.delivery.last_errors.get(name, ""),
            "last_message_at": hub.reception.last_message_at.get(name),
            "admins": len(hub.shared.admins(name)),
            "waiting": sum(len(lane.waiting) + bool(lane.active and lane.active.is_waiting) for lane in lanes),
            "running": sum(bool(lane.active and not lane.active.is_waiting) for lane in lanes),
            "outbox": len(hub.delivery.pending(name)),
            "undeliverable": undeliverable,
        }

    async def _used_bytes(self) -> int:
        """Exact for a small folder. A large one is measured in the background, and the last figure is given."""
        if (not self._measuring or self._measuring.done()) and time.monotonic() >= self._measure_after:
            self._measuring = asyncio.get_running_loop().run_in_executor(None, self._measure)
        if self._measuring:
            await asyncio.wait([self._measuring], timeout=_LONGEST_WAIT_FOR_SIZE)
        return self._used or sum(entry.stat().st_size for entry in self._hub.state_dir.glob("*.db"))

    def _measure(self) -> None:
        started = time.monotonic()
        self._used = _size_of(self._hub.state_dir)
        self._measure_after = time.monotonic() + 100 * (time.monotonic() - started)
