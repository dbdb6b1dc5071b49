"""Decides which process keys have a process: at most `max_processes`, given out in the order of asking."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from bridge.agents.acp.health import Health
from bridge.agents.acp.supervisor import Supervisor
from bridge.agents.events import AgentError
from bridge.agents.protocol import Launch, Launcher, OnWait
from bridge.settings import AcpSettings
from bridge.tasks import Tasks

SHARED_KEY = ""


@dataclass(eq=False, slots=True)
class ProcessLease:
    """Keeps a process from being stopped to make room. Releasing it twice does no harm."""

    supervisor: Supervisor
    _on_release: Callable[["ProcessLease"], None]

    def release(self) -> None:
        self._on_release(self)


@dataclass(slots=True)
class _Member:
    supervisor: Supervisor
    leases: set[ProcessLease] = field(default_factory=set)
    idle_since: float = 0


class ProcessPool:
    """`shared` is the process that is always kept up, if there is one. It does not count towards the limit."""

    def __init__(
        self, name: str, settings: AcpSettings, launcher: Launcher, max_processes: int, keeps_shared_process: bool
    ) -> None:
        self.health = Health()
        self._supervise = partial(Supervisor, name, settings, self.health)
        self._launcher = launcher
        self._limit = max_processes
        self._members: dict[str, _Member] = {}
        self._waiting: deque[tuple[str, asyncio.Future[ProcessLease | None]]] = deque()
        self._stopping: dict[asyncio.Task[None], str] = {}
        self._warming = Tasks()
        self._stops = Tasks()
        self.closed = False
        self.shared: Supervisor | None = None
        if keeps_shared_process:
            self.shared = self._supervise(SHARED_KEY, partial(launcher, SHARED_KEY), keeps_up=True)

    @property
    def supervisors(self) -> list[Supervisor]:
        return [*filter(None, [self.shared]), *(member.supervisor for member in self._members.values())]

    def find(self, key: str) -> Supervisor | None:
        return next((supervisor for supervisor in self.supervisors if supervisor.key == key), None)

    async def lease(self, key: str, on_wait: OnWait | None) -> ProcessLease:
        lease = self._lease_now(key) or await self._wait_in_line(key, on_wait)
        if lease is None:
            raise AgentError("unavailable", "the bridge has stopped it")
        return lease

    def keep(self, key: str) -> Callable[[], None]:
        """Keeps a process that is already running, ahead of those who wait, until the result is called."""
        lease = self._grant(key) if key in self._members else None
        return lease.release if lease else lambda: None

    def warm(self, key: str) -> None:
        if lease := self._lease_now(key):
            self._warming.spawn(_start(lease.supervisor), detached=True).add_done_callback(lambda _: lease.release())

    async def stop(self, key: str) -> bool:
        member = self._members.get(key)
        if (member and member.leases) or (self.shared and key == SHARED_KEY):
            return False
        if member:
            self._remove(key)
        if stopping := self._stopping_for(key):
            await asyncio.wait(stopping)
        return True

    async def close(self) -> None:
        self.closed = True
        while self._waiting:
            self._waiting.popleft()[1].set_result(None)
        for key in list(self._members):
            self._remove(key)
        if self.shared:
            self._stops.spawn(self.shared.close())
        await self._warming.close()
        await self._stops.wait()

    def _lease_now(self, key: str) -> ProcessLease | None:
        """Even a key that has a process queues behind others, or a process that is never idle could starve them."""
        if self.shared and key == SHARED_KEY:
            return ProcessLease(self.shared, lambda _: None)
        return None if self._waiting or self.closed else self._grant(key)

    async def _wait_in_line(self, key: str, on_wait: OnWait | None) -> ProcessLease | None:
        if self.closed:
            return None
        granted: asyncio.Future[ProcessLease | None] = asyncio.Future()
        self._waiting.append((key, granted))
        try:
            if on_wait:
                await on_wait()
            return await asyncio.shield(granted)
        except BaseException:
            if not granted.done():
                self._waiting.remove((key, granted))
                self._serve_waiting()
            elif lease := granted.result():
                lease.release()
            raise

    def _serve_waiting(self) -> None:
        while self._waiting and (lease := self._grant(self._waiting[0][0])):
            self._waiting.popleft()[1].set_result(lease)

    def _grant(self, key: str) -> ProcessLease | None:
        if key not in self._members:
            if len(self._members) >= self._limit and not self._remove_longest_idle():
                return None
            # The limit also counts processes that are still exiting, and one key never has two.
            is_full = len(self._members) + len(self._stopping) >= self._limit
            launch = partial(self._launch_after, list(self._stopping) if is_full else self._stopping_for(key), key)
            self._members[key] = _Member(self._supervise(key, launch, keeps_up=False))
        member = self._members[key]
        member.leases.add(lease := ProcessLease(member.supervisor, partial(self._release, member)))
        return lease

    def _release(self, member: _Member, lease: ProcessLease) -> None:
        if lease in member.leases:
            member.leases.remove(lease)
            member.idle_since = time.monotonic()
            self._serve_waiting()

    def _remove_longest_idle(self) -> bool:
        """A key whose process has exited goes before any that is running."""
        idle = [member for member in self._members.values() if not member.leases]
        if idle:
            self._remove(min(idle, key=lambda each: (each.supervisor.is_running, each.idle_since)).supervisor.key)
        return bool(idle)

    def _remove(self, key: str) -> None:
        task = self._stops.spawn(self._members.pop(key).supervisor.close(), detached=True)
        self._stopping[task] = key
        task.add_done_callback(self._stopping.pop)

    def _stopping_for(self, key: str) -> list[asyncio.Task[None]]:
        return [task for task, owner in self._stopping.items() if owner == key]

    async def _launch_after(self, stopping: list[asyncio.Task[None]], key: str) -> Launch:
        if stopping:
            await asyncio.wait(stopping)
        return await self._launcher(key)


async def _start(supervisor: Supervisor) -> None:
    with suppress(AgentError):  # The supervisor logs it, and the next turn tries again.
        await supervisor.running()
