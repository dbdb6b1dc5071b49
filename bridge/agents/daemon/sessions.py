"""Keeps the sessions in use live on the daemon, and closes idle ones to stay under its cap."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import ClassVar, TypeVar
from weakref import WeakSet

import structlog

from bridge.agents.daemon.link import NOT_LIVE, Link
from bridge.agents.protocol import OnWait
from daemon_client import DaemonError, DaemonSession, SessionExists, SessionLimitReached, SessionNotFound

log = structlog.get_logger()
T = TypeVar("T")

# Our ids end in this, so that sessions left live by an earlier process can be told from other clients'.
_SIGNATURE = "d1b71d9e"
# How long a session that was opened is kept for the prompt that is about to follow.
_PROMPT_GRACE = 5


def new_session_id() -> str:
    return str(uuid.uuid4())[: -len(_SIGNATURE)] + _SIGNATURE


def is_ours(session_id: str) -> bool:
    return session_id.endswith(_SIGNATURE)


@dataclass(eq=False)
class Slot:
    """What we know of a session. The daemon forgets a `blank` one, which has had no prompt, so that is made anew."""

    id: str
    joined: DaemonSession | None = None
    recovered: bool = False  # live, though we may not have joined it
    must_close: bool = False  # it may still run a turn that was cancelled
    resumed: bool = False  # the model has lost its pictures
    resume_told: bool = False  # the next prompt is built knowing that
    opened_in: int | None = None  # the link's count of outages when it last took our approval mode on being opened
    blank: bool = False
    users: int = 0
    last_used: float = 0.0
    expects_prompt: bool = False
    on_wait: OnWait | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def is_spare(self) -> bool:
        return not self.users and not (self.expects_prompt and time.monotonic() - self.last_used < _PROMPT_GRACE)


class _Snatched(DaemonError):
    """Unlike `SessionNotFound`, this does not mean that its history is gone."""

    transient = True
    retry_after = 0

    def __init__(self) -> None:
        super().__init__("the session was closed again as soon as it was live")


class Sessions:
    # Several agents can use one daemon, as do an agent's old and new bridge during a reload.
    _all: ClassVar[WeakSet["Sessions"]] = WeakSet()

    def __init__(self, link: Link) -> None:
        self._link = link
        self._slots: dict[str, Slot] = {}
        self._next_idle = asyncio.Event()
        self._all.add(self)

    def __len__(self) -> int:
        return len(self._slots)

    @contextmanager
    def using(self, session_id: str, on_wait: OnWait | None = None) -> Iterator[Slot]:
        """A session in use is never closed to make room. `on_wait` is called once if it has to wait for room itself."""
        slot = self._slots.setdefault(session_id, Slot(session_id))
        slot.users += 1
        slot.on_wait = on_wait or slot.on_wait
        try:
            yield slot
        finally:
            slot.users -= 1
            if slot.on_wait is on_wait:
                slot.on_wait = None
            slot.last_used = time.monotonic()
            if not (slot.users or slot.joined or slot.recovered or slot.must_close):
                del self._slots[session_id]

    def is_warm(self, slot: Slot) -> bool:
        """Whether nothing suggests that it has changed since it was last opened."""
        return slot.opened_in == self._link.outages and not (slot.resumed or slot.must_close or slot.lock.locked())

    def claim(self, session_id: str) -> bool:
        """Notes that the expected prompt has come, and tells whether it was built for a resumed session."""
        if not (slot := self._slots.get(session_id)):
            return False
        was_told, slot.resume_told, slot.expects_prompt = slot.resume_told, False, False
        return was_told

    def wake_waiting(self) -> None:
        """Tells those who wait for room under the cap that a session may be idle now."""
        self._next_idle.set()
        self._next_idle = asyncio.Event()

    async def call(
        self, slot: Slot, request: Callable[[DaemonSession], Awaitable[T]], attempts: int | None = None
    ) -> T:
        """Makes a request with retries, resuming the session if need be. `SessionNotFound` means gone for good."""

        async def attempt() -> T:
            session = await self._join(slot)
            with suppress(*NOT_LIVE):
                return await request(session)
            session = await self._join(slot, stale=session)
            with suppress(*NOT_LIVE):
                return await request(session)
            raise _Snatched

        return await self._link.persist(attempt, attempts)

    async def close(self, session_id: str, *, force: bool = False) -> bool:
        """Whether it is closed now. Unless forced, it stays if we or another client are working in it.

        A forced close that fails is made up for when the daemon is back, and before the session is used again.
        """
        with self.using(session_id) as slot, suppress(DaemonError):
            slot.must_close |= force
            async with slot.lock:
                return await self._unload(slot)
        return False

    async def close_expired(self) -> None:
        oldest = time.monotonic() - self._link.settings.session_idle
        for slot in list(self._slots.values()):
            if slot.must_close or (not slot.users and slot.last_used < oldest):
                await self.close(slot.id)

    async def _unload(self, slot: Slot) -> bool:
        session = self._link.client.session(slot.id)
        with suppress(SessionNotFound):
            if not slot.must_close and ((await session.status()).busy or slot.users > 1):
                return False
            await session.close()
        log.debug("daemon.session_closed", session=slot.id, forced=slot.must_close)
        slot.joined = slot.opened_in = None
        slot.recovered = slot.must_close = False
        return True

    async def _join(self, slot: Slot, stale: DaemonSession | None = None) -> DaemonSession:
        async with slot.lock:
            if slot.must_close:
                await self._unload(slot)
            if stale and slot.joined is stale:
                slot.joined = slot.opened_in = None
                slot.resumed = not slot.blank
            while not slot.joined:
                try:
                    slot.joined = await self._load(slot)
                except SessionLimitReached as full:
                    if not await self._make_room(slot, full.retry_after or 0):
                        full.retry_after = 0  # That time has passed.
                        raise
            return slot.joined

    async def _load(self, slot: Slot) -> DaemonSession:
        client, cwd = self._link.client, self._link.settings.cwd
        folder = str(cwd) if cwd else None
        if slot.blank:
            with suppress(SessionExists):
                return await client.create_session(session_id=slot.id, cwd=folder)
        try:
            session = await client.resume_session(slot.id, cwd=folder)
        except SessionNotFound:
            if slot.blank:
                raise _Snatched from None
            raise
        if not session.was_live:
            slot.resumed = True
            log.info("daemon.session_resumed", session=slot.id)
        return session

    async def _make_room(self, slot: Slot, patience: float) -> bool:
        deadline = asyncio.get_running_loop().time() + min(patience, self._link.settings.start_timeout)
        while True:
            next_idle = self._next_idle
            if await self._close_one():
                return True
            if on_wait := slot.on_wait:
                slot.on_wait = None
                log.info("daemon.session_wait")
                await on_wait()
            try:
                async with asyncio.timeout_at(deadline):
                    await next_idle.wait()
            except TimeoutError:
                return False

    async def _close_one(self) -> bool:
        """Closes one idle session: one that we no longer hold, or else the least recently used."""
        live = await self._link.client.live_sessions(self._link.workspace)
        idle = [status.session_id for status in live if not status.busy]
        ours = [name for name in idle if name in self._slots or is_ours(name)]
        for session_id in sorted(ours, key=lambda name: self._slots[name].last_used if name in self._slots else 0):
            if self._is_spare(session_id) and await self.close(session_id):
                return True
        return False

    def _is_spare(self, session_id: str) -> bool:
        return all(each._slots[session_id].is_spare for each in self._all if session_id in each._slots)
