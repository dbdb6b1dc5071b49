"""`AgentBridge` over a running `qwen serve`."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakSet

import structlog

from bridge.agents.daemon.admission import AdmittedPrompt
from bridge.agents.daemon.background import Background
from bridge.agents.daemon.budget import Budget, Reservation
from bridge.agents.daemon.link import NOT_LIVE, DaemonLink, as_agent_error
from bridge.agents.daemon.requests import daemon_id
from bridge.agents.daemon.sessions import DaemonSessions, SessionState, new_session_id
from bridge.agents.daemon.turn import DaemonTurn
from bridge.agents.daemon.workspace import WorkspaceProbe
from bridge.agents.events import AgentError, AgentEvent, Ended
from bridge.agents.models import offered_models
from bridge.agents.permissions import permission_outcome
from bridge.agents.protocol import AgentStatus, OnUnprompted, OnWait, Session, SessionAddress, SessionSpec
from bridge.kit.nodes import Nodes
from bridge.model import Prompt
from bridge.settings import DAEMON_PICTURE_BYTES, DaemonSettings
from bridge.tasks import Tasks, at_most
from daemon_client import Cursor, DaemonError, DaemonSession, NotFound, Refused, SessionNotFound, Unauthorized

log = structlog.get_logger()

_CHECK_WHEN_READY = 5
_CHECK_WHEN_DOWN = 1
_CANCEL_AGAIN = 0.2
_CLOSE_TIMEOUT = 3


@dataclass(frozen=True)
class SharedDaemon:
    """Several agents can use one daemon, as do an agent's old and new back end during a reload. They share this."""

    budget: Budget = field(default_factory=Budget)
    sessions: WeakSet[DaemonSessions] = field(default_factory=WeakSet)


class DaemonBridge:
    def __init__(
        self, name: str, settings: DaemonSettings, daemons: dict[str, SharedDaemon], nodes: Nodes | None = None
    ) -> None:
        """`daemons` is keyed by address, and gains an entry if this daemon is new."""
        self._nodes = nodes or Nodes()
        self._name = name
        self._settings = settings
        self._link = DaemonLink(name, settings)
        shared = daemons.setdefault(self._link.client.address, SharedDaemon())
        self._sessions = DaemonSessions(self._link, shared.sessions)
        self._workspace = WorkspaceProbe(self._link)
        self._budget = shared.budget
        self._turns: set[DaemonTurn] = set()
        self._tasks = Tasks()
        self._closed = False
        self._on_unprompted: OnUnprompted | None = None
        self._default_model = ""

    def start(self, on_unprompted: OnUnprompted | None = None) -> None:
        self._on_unprompted = on_unprompted
        self._tasks.spawn(self._watch(), detached=True)
        self._budget.join(self._take_over)

    def warm(self, process_key: str) -> None:
        """The daemon runs its own processes."""

    async def stop_process(self, process_key: str) -> bool:
        return True

    async def open_session(self, spec: SessionSpec, on_wait: OnWait | None = None) -> Session:
        self._require_open()
        try:
            if spec.resume:
                try:
                    return await self._open(spec.resume, spec, on_wait, never_prompted=False)
                except Refused as error:
                    # A conflict means that `cwd` has changed since the session began.
                    if error.code not in ("session_not_found", "session_workspace_conflict"):
                        raise
                    log.info("agent.session_lost", agent=self._name, reason=error.code)
            return await self._open(new_session_id(), spec, on_wait, never_prompted=True)
        except DaemonError as error:
            raise as_agent_error(error) from None

    @asynccontextmanager
    async def prepare(
        self, session: Session, prompt: Prompt, on_wait: OnWait | None = None, *, accept_change: bool = False
    ) -> AsyncIterator[DaemonTurn]:
        self._require_open()
        if (size := sum(image.size for image in prompt.images)) > DAEMON_PICTURE_BYTES:
            cause = f"its {size} bytes of pictures would kill every session on the daemon; lower turn_picture_bytes"
            raise AgentError("upload", cause)
        # Other nodes may use the same daemon.
        reservation = self._budget.request(size, self._nodes.part_of(self._settings.picture_budget))
        turn = self._new_turn(session.address, reservation, plans=session.plans)
        turn.begin(self._tasks, prompt, on_wait, knows_of_resume=session.resumed, accept_change=accept_change)
        try:
            await self._tracked(turn).until_prepared()
            yield turn
        finally:
            if not turn.committed.is_set():
                turn.stop()
            turn.drop_reader()

    async def recover(self, address: SessionAddress, handle: str | None) -> AsyncGenerator[AgentEvent, None]:
        self._require_open()
        async with aclosing(self._recover(address, handle).events()) as events:
            async for event in events:
                yield event

    async def decide(
        self, address: SessionAddress, request_id: str, option_id: str | None, answers: Sequence[str] = ()
    ) -> None:
        self._require_open()
        holders = [turn.follower.requests for turn in self._turns_in(address.id) if turn.follower]
        if background := self._sessions.background_of(address.id):
            holders.append(background.requests)
            background.unprompted.decided(request_id)
        if any(holder.has_passed_on(request_id) for holder in holders):
            return
        for holder in holders:
            holder.decided(request_id)
        outcome = permission_outcome(option_id, answers)
        try:
            with self._sessions.using(address.id) as state, suppress(NotFound):
                await self._sessions.call(state, lambda session: session.vote(daemon_id(request_id), outcome))
        except DaemonError as error:
            raise as_agent_error(error) from None

    async def cancel(self, address: SessionAddress, *, background: bool = False) -> None:
        if self._closed:
            return
        turns = self._turns_in(address.id)
        for turn in turns:
            turn.stop()
        work = self._sessions.background_of(address.id)
        stops_stretch = work is not None and (background or work.unprompted.is_read)
        if work and stops_stretch:
            work.stop(Ended("cancelled"))
        try:
            async with asyncio.timeout(self._settings.cancel_timeout):
                await self._cancel(address.id, turns, stops_own_turn=stops_stretch)
                if work and background:
                    await work.check_tasks()
        except TimeoutError:
            log.warning("agent.cancel_forced", agent=self._name, session=address.id)
            for turn in turns:
                turn.finish(Ended("cancelled"))
            await self._close_session(address.id, force=True)
        if background and self.has_background_work(address):
            await self._close_session(address.id, force=True)

    def has_background_work(self, address: SessionAddress) -> bool:
        background = self._sessions.background_of(address.id)
        return background is not None and background.has_work

    async def release(self, address: SessionAddress) -> None:
        await self._close_session(address.id, force=False)

    def status(self) -> AgentStatus:
        if self._closed:
            return AgentStatus("stopped")
        link = self._link
        restarts = link.outages if link.state == "ready" else max(link.outages - 1, 0)
        if link.state == "ready" and link.model_refusal:
            return AgentStatus("model_refused", len(self._sessions), restarts, link.model_refusal)
        return AgentStatus(link.state, len(self._sessions), restarts, link.last_error)

    async def close(self, *, at_once: bool = False) -> None:
        """Sessions stay live and turns run on, for the next bridge or process to pick up."""
        self._closed = True
        running = [turn for turn in self._turns if turn.committed.is_set() and turn.reservation.size]
        self._budget.leave(
            self._take_over, [(turn.session_id, turn.admission and turn.admission.handle) for turn in running]
        )
        for turn in self._turns:
            turn.finish(AgentError("lost" if turn.committed.is_set() else "unavailable", "the bridge was closed"))
        await self._tasks.close()
        await self._link.client.close()

    def _require_open(self) -> None:
        if self._closed:
            raise AgentError("unavailable", "the bridge was closed")

    async def _watch(self) -> None:
        while True:
            with suppress(DaemonError):
                await self._link.check()
                await self._sessions.close_expired()
            pause = _CHECK_WHEN_READY if self._link.state == "ready" else _CHECK_WHEN_DOWN
            await asyncio.sleep(min(pause, self._settings.session_idle))

    async def _open(
        self, session_id: str, spec: SessionSpec, on_wait: OnWait | None, *, never_prompted: bool
    ) -> Session:
        with self._sessions.using(session_id, on_wait) as state:
            state.never_prompted |= never_prompted
            folder, asks = await self._folder_and_mode(state, spec.plans)
            if never_prompted:
                self._default_model = state.menu.current
            if wanted := state.menu.change_for(spec.model, self._default_model):
                await self._sessions.call(state, lambda session: session.set_model(wanted))
                state.menu.current = wanted
            workspace = await self._workspace.if_shared(folder)
            state.expects_prompt = True
            return Session(
                SessionAddress(spec.process_key, session_id),
                state.resumed,
                self._settings.images,
                workspace,
                asks,
                resume_drops_pictures=True,
                plans=spec.plans and asks,
                models=state.menu.models,
                model=state.menu.current,
            )

    async def _folder_and_mode(self, state: SessionState, plans: bool) -> tuple[str, bool]:
        """A warm session costs no request: its turn sets the mode anyway, and so finds out if it was reloaded."""
        if state.joined and self._sessions.is_warm(state) and state.plans == plans:
            return state.joined.workspace, True
        folder, asks = await self._sessions.call(state, partial(self._set_mode, self._link.mode(plans=plans)))
        if "session_context" in self._link.features:
            state.menu = offered_models(await self._sessions.call(state, DaemonSession.options))
        state.opened_in, state.plans = self._link.outages if asks else None, plans
        return folder, asks

    async def _set_mode(self, mode: str, session: DaemonSession) -> tuple[str, bool]:
        try:
            await session.set_approval_mode(mode)
        except Refused as error:
            if error.transient or isinstance(error, (*NOT_LIVE, Unauthorized)):
                raise
            log.warning("agent.mode_missing", agent=self._name, mode=mode, reason=str(error))
            return session.workspace, False
        return session.workspace, True

    def _new_turn(self, address: SessionAddress, reservation: Reservation, *, plans: bool) -> DaemonTurn:
        watch = partial(self._watch_background, address)
        return DaemonTurn(self._link, self._sessions, self._budget, address.id, reservation, watch, plans=plans)

    def _watch_background(self, address: SessionAddress, state: SessionState, cursor: Cursor) -> Background:
        if not state.background or state.background.is_closed:
            announce = partial(self._on_unprompted, address) if self._on_unprompted else None
            state.background = Background(self._link.client.session(address.id), announce)
            self._tasks.spawn(state.background.follow(cursor), detached=True)
        return state.background

    def _tracked(self, turn: DaemonTurn) -> DaemonTurn:
        self._turns.add(turn)
        turn.task.add_done_callback(lambda _: self._turns.discard(turn))
        return turn

    def _turns_in(self, session_id: str) -> list[DaemonTurn]:
        return [turn for turn in self._turns if turn.session_id == session_id]

    def _recover(self, address: SessionAddress, handle: str | None) -> DaemonTurn:
        admission = AdmittedPrompt.from_handle(handle) if handle else None
        # Until its size is known, a turn counts as the whole budget.
        size = self._settings.picture_budget if admission is None or admission.size is None else admission.size
        turn = self._new_turn(address, self._budget.reserve_now(size), plans=admission is not None and admission.plans)
        turn.recover(self._tasks, admission)
        return self._tracked(turn)

    def _take_over(self, session_id: str, handle: str | None) -> None:
        self._recover(SessionAddress("", session_id), handle).drop_reader()

    async def _cancel(self, session_id: str, turns: list[DaemonTurn], *, stops_own_turn: bool) -> None:
        """Asks again and again, since a prompt may be on its way or queued behind another."""
        session = self._link.client.session(session_id)
        while True:
            busy = True
            with suppress(DaemonError):
                try:
                    current, work = await session.turn(), self._sessions.background_of(session_id)
                    busy = current.in_flight and not (work and current.prompt_id == work.own_turn_id)
                    if busy := busy or (stops_own_turn and (await session.status()).has_active_prompt):
                        await session.cancel()
                except SessionNotFound:
                    busy = False
            if following := [turn.task for turn in turns if not turn.task.done()]:
                await asyncio.wait(following, timeout=_CANCEL_AGAIN)
            elif busy:
                await asyncio.sleep(_CANCEL_AGAIN)
            else:
                return

    async def _close_session(self, session_id: str, *, force: bool) -> None:
        if not self._closed:
            async with at_most(_CLOSE_TIMEOUT):
                await self._sessions.close(session_id, force=force)
