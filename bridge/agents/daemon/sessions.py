"""Keeps the sessions in use live on the daemon, and closes idle ones to stay under its cap."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TypeVar
from weakref import WeakSet

import structlog

from bridge.agents.daemon.background import Background
from bridge.agents.daemon.link import NOT_LIVE, DaemonLink
from bridge.agents.events import Ended
from bridge.agents.models import ModelMenu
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
class SessionState:
    """What we know of a session. The daemon cannot resume one that was never prompted, so that is made anew."""

    id: str
    joined: DaemonSession | None = None
    recovered: bool = False  # live, though we may not have joined it
    must_close: bool = False  # it may still run a turn that was cancelled
    resumed: bool = False  # the model has lost its pictures
    opened_in: int | None = None  # `DaemonLink.outages` when it was last opened in our approval mode
    never_prompted: bool = False
    menu: ModelMenu = field(default_factory=ModelMenu)
    plans: bool = False  # the mode that it took on being opened
    background: Background | None = None
    users: int = 0
    last_used: float = 0.0
    expects_prompt: bool = False
    on_wait: OnWait | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def has_work(self) -> bool:
        return self.background is not None and self.background.has_work

    @property
    def can_be_closed(self) -> bool:
        return not self.users and not (self.expects_prompt and time.monotonic() - self.last_used < _PROMPT_GRACE)


class _ClosedAgain(DaemonError):
    """Unlike `SessionNotFound`, this does not mean that its history is gone."""

    transient = True
    retry_after = 0

    def __init__(self) -> None:
        super().__init__("the session was closed again as soon as it was live")


class DaemonSessions:
    def __init__(self, link: DaemonLink, peers: WeakSet["DaemonSessions"]) -> None:
        """`peers` holds the `DaemonSessions` of every back end that uses this daemon."""
        self._link = link
        self._states: dict[str, SessionState] = {}
        self._next_idle = asyncio.Event()
        self._peers = peers
        peers.add(self)

    def __len__(self) -> int:
        return len(self._states)

    @contextmanager
    def using(self, session_id: str, on_wait: OnWait | None = None) -> Iterator[SessionState]:
        """A session in use is never closed to make room. `on_wait` is called once if it has to wait for room itself."""
        state = self._states.setdefault(session_id, SessionState(session_id))
        state.users += 1
        state.on_wait = on_wait or state.on_wait
        try:
            yield state
        finally:
            state.users -= 1
            if state.on_wait is on_wait:
                state.on_wait = None
            state.last_used = time.monotonic()
            if not (state.users or state.joined or state.recovered or state.must_close):
                del self._states[session_id]

    def background_of(self, session_id: str) -> Background | None:
        state = self._states.get(session_id)
        return state.background if state else None

    def is_warm(self, state: SessionState) -> bool:
        """Whether nothing suggests that it has changed since it was last opened."""
        return state.opened_in == self._link.outages and not (state.resumed or state.must_close or state.lock.locked())

    def prompt_arrived(self, session_id: str) -> None:
        if state := self._states.get(session_id):
            state.expects_prompt = False

    def wake_waiting(self) -> None:
        """Tells those who wait for room under the cap that a session may be idle now."""
        self._next_idle.set()
        self._next_idle = asyncio.Event()

    async def call(
        self, state: SessionState, request: Callable[[DaemonSession], Awaitable[T]], attempts: int | None = None
    ) -> T:
        """Makes a request with retries, resuming the session if need be. `SessionNotFound` means gone for good."""

        async def attempt() -> T:
            session = await self._join(state)
            with suppress(*NOT_LIVE):
                return await request(session)
            session = await self._join(state, stale=session)
            with suppress(*NOT_LIVE):
                return await request(session)
            raise _ClosedAgain

        return await self._link.retry(attempt, attempts)

    async def close(self, session_id: str, *, force: bool = False) -> bool:
        """Whether it is closed now. Unless forced, it stays if we or another client are working in it.

        A forced close that fails is repeated when the daemon is back, and before the session is used again.
        """
        with self.using(session_id) as state, suppress(DaemonError):
            state.must_close |= force
            async with state.lock:
                return await self._unload(state)
        return False

    async def close_expired(self) -> None:
        oldest = time.monotonic() - self._link.settings.session_idle
        for state in list(self._states.values()):
            if state.background and state.has_work and not state.must_close:
                state.last_used = time.monotonic()
                if state.background.is_overdue and not state.users:
                    await self.close(state.id, force=True)
            elif state.must_close or (not state.users and state.last_used < oldest):
                await self.close(state.id)

    async def _unload(self, state: SessionState) -> bool:
        session = self._link.client.session(state.id)
        with suppress(SessionNotFound):
            if not state.must_close and ((await session.status()).busy or state.users > 1 or state.has_work):
                return False
            if state.background:
                state.background.close(Ended("cancelled"))
            await session.close()
        log.debug("daemon.session_closed", session=state.id, forced=state.must_close)
        state.joined = state.opened_in = state.background = None
        state.recovered = state.must_close = False
        return True

    async def _join(self, state: SessionState, stale: DaemonSession | None = None) -> DaemonSession:
        async with state.lock:
            if state.must_close:
                await self._unload(state)
            if stale and state.joined is stale:
                state.joined = state.opened_in = None
                state.resumed = not state.never_prompted
            while not state.joined:
                try:
                    state.joined = await self._load(state)
                except SessionLimitReached as full:
                    if not await self._make_room(state, full.retry_after or 0):
                        full.retry_after = 0  # `_make_room` has already waited that long.
                        raise
            return state.joined

    async def _load(self, state: SessionState) -> DaemonSession:
        client, cwd = self._link.client, self._link.settings.cwd
        folder = str(cwd) if cwd else None
        if state.never_prompted:
            with suppress(SessionExists):
                return await client.create_session(session_id=state.id, cwd=folder)
        try:
            session = await client.resume_session(state.id, cwd=folder)
        except SessionNotFound:
            if state.never_prompted:
                raise _ClosedAgain from None
            raise
        if not session.was_live:
            state.resumed = True
            log.info("daemon.session_resumed", session=state.id)
        return session

    async def _make_room(self, state: SessionState, longest_wait: float) -> bool:
        deadline = asyncio.get_running_loop().time() + min(longest_wait, self._link.settings.start_timeout)
        while True:
            next_idle = self._next_idle
            if await self._close_one():
                return True
            if on_wait := state.on_wait:
                state.on_wait = None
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
        ours = [name for name in idle if name in self._states or is_ours(name)]
        for session_id in sorted(ours, key=lambda name: self._states[name].last_used if name in self._states else 0):
            if self._can_be_closed(session_id) and await self.close(session_id):
                return True
        return False

    def _can_be_closed(self, session_id: str) -> bool:
        return all(each._states[session_id].can_be_closed for each in self._peers if session_id in each._states)
