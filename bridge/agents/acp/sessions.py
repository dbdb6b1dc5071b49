"""The sessions that are live in one run of the agent: opening them in the right mode, and freeing them."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import structlog

from bridge.agents.acp.agent_process import AgentProcess
from bridge.agents.acp.modes import (
    ASKING_MODE,
    ModeSwitch,
    current_mode,
    may_run_in_its_own_mode,
    offered_modes,
    wanted_mode,
)
from bridge.agents.acp.output import SessionOutput
from bridge.agents.acp.rpc import AUTH_REQUIRED, RpcError
from bridge.agents.acp.tool_servers import ToolServers
from bridge.agents.events import AgentError, Ended
from bridge.agents.json_values import object_at, text_at
from bridge.agents.models import ModelMenu, offered_models
from bridge.agents.permissions import PLANNING_MODE
from bridge.agents.protocol import SessionSpec, ToolServer
from bridge.model import Json

log = structlog.get_logger()
T = TypeVar("T")

# Only an agent that cannot close or resume its sessions ever has this many.
MOST_SESSIONS = 10_000
_MODE_CHARS = 40


@dataclass(slots=True)
class LiveSession:
    id: str
    folder: Path
    resumed: bool
    asks: bool
    switch: ModeSwitch | None  # How its mode was set, if it was.
    working_switch: ModeSwitch | None  # The way back from planning.
    menu: ModelMenu
    tool_servers: tuple[ToolServer, ...]
    output: SessionOutput
    drifted_to: str = ""
    mode_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    idle_timer: asyncio.TimerHandle | None = None

    @property
    def must_be_restored(self) -> bool:
        return self.drifted_to not in ("", PLANNING_MODE)


class AcpSessions:
    def __init__(self, process: AgentProcess, on_missing_mode: Callable[[list[str]], None]) -> None:
        self.process = process
        self._on_missing_mode = on_missing_mode
        self._live: dict[str, LiveSession] = {}
        self._changes: dict[str, asyncio.Task[Any]] = {}
        self._modes: dict[str, ModeSwitch] | None = None
        self._menu = ModelMenu()
        self.tools = ToolServers(process.program)
        self._default_model = ""
        process.on_update = self._watch_mode

    def __len__(self) -> int:
        return len(self._live)

    async def create(self, spec: SessionSpec) -> LiveSession:
        return await self._uninterrupted(self._create(spec))

    async def find(self, session_id: str, spec: SessionSpec) -> LiveSession | None:
        """The session, resumed if need be; None if the agent no longer has it."""
        while change := self._changes.get(session_id):
            await asyncio.wait([change])
        self.touch(session_id)
        return self._live.get(session_id) or await self._uninterrupted(self._resume(session_id, spec), session_id)

    async def release(self, session_id: str, *, force: bool = False) -> None:
        """Does nothing if the agent cannot close sessions, or could not resume this one afterwards.

        `force` is for when its turn has been stopped, and its work in the background is to end too.
        """
        output = self.process.outputs.get(session_id)
        busy = session_id in self.process.turns or (output is not None and output.is_kept)
        can_close = self._close_method and self._resume_methods and session_id not in self._changes
        if (force or not busy) and can_close and self.forget(session_id):
            self._drop_output(session_id)
            await self._uninterrupted(self._close(session_id), session_id)

    async def adjust(self, session: LiveSession, spec: SessionSpec) -> None:
        """Applies the parts of a spec that can change while the session is live."""
        planning = self._planning_switch if spec.plans else None
        if session.output.plans != (planning is not None):
            session.output.plans = planning is not None
            session.switch, session.drifted_to = planning or session.working_switch, PLANNING_MODE
            await self.restore_mode(session)
        if wanted := session.menu.change_for(spec.model, self._default_model):
            try:
                await self.process.request(*session.menu.request(session.id, wanted))
            except RpcError as error:
                raise self.process.explain(error, "rejected") from None
            session.menu.current = wanted

    @property
    def _planning_switch(self) -> ModeSwitch | None:
        return (self._modes or {}).get(PLANNING_MODE)

    async def restore_mode(self, session: LiveSession) -> None:
        """Returns once the session is in its approval mode. If that fails, it has to be opened again."""
        async with session.mode_lock:
            while session.switch and (mode := session.drifted_to):
                session.drifted_to = ""
                try:
                    async with asyncio.timeout(self.process.settings.cancel_timeout):
                        await self._apply(session.switch, session.id)
                except (RpcError, TimeoutError):
                    session.drifted_to = mode
                    self.forget(session.id)
                    raise AgentError("rejected", "it left the approval mode, and could not be put back") from None
                except BaseException:
                    session.drifted_to = mode
                    raise
                if mode != PLANNING_MODE and (turn := self.process.turns.get(session.id)):
                    turn.report_mode(mode[:_MODE_CHARS])

    def _watch_mode(self, session_id: str, update: Json) -> None:
        if (session := self._live.get(session_id)) and session.switch and (mode := session.switch.mode_in(update)):
            was_due = session.must_be_restored
            session.drifted_to = "" if mode == session.switch.mode else mode
            if session.must_be_restored and not was_due:
                self.process.tasks.spawn(self._restore_or_end_turn(session))

    async def _restore_or_end_turn(self, session: LiveSession) -> None:
        try:
            await self.restore_mode(session)
        except AgentError as error:
            if turn := self.process.turns.get(session.id):
                self.process.fail_turn(session.id, turn, str(error))

    def touch(self, session_id: str) -> None:
        """Starts its idle time again."""
        if session := self.forget(session_id):
            self._keep(session)

    def forget(self, session_id: str) -> LiveSession | None:
        if (session := self._live.pop(session_id, None)) and session.idle_timer:
            session.idle_timer.cancel()
        return session

    def _drop_output(self, session_id: str) -> None:
        if output := self.process.outputs.pop(session_id, None):
            output.close(Ended("cancelled"))

    def forget_all(self) -> None:
        for session_id in list(self._live):
            self.forget(session_id)

    def _keep(self, session: LiveSession) -> LiveSession:
        if self.process.alive:
            self._live[session.id] = session
            session.idle_timer = asyncio.get_running_loop().call_later(
                self.process.settings.session_idle, lambda: self.process.tasks.spawn(self.release(session.id))
            )
        if len(self._live) > MOST_SESSIONS:
            self.forget(oldest := next(iter(self._live)))
            self._drop_output(oldest)
        return session

    async def _uninterrupted(self, change: Coroutine[Any, Any, T], session_id: str = "") -> T:
        """Runs to its end even if the caller leaves, so that no session is left open without its mode or timer."""

        async def run() -> T | AgentError:
            try:
                return await change
            except RpcError as error:
                return self.process.explain(error, "unavailable")
            except AgentError as error:
                return error
            finally:
                self._changes.pop(session_id, None)

        task = self.process.tasks.spawn(run())
        if session_id:
            self._changes[session_id] = task
        if isinstance(outcome := await asyncio.shield(task), AgentError):
            raise outcome
        return outcome

    def _offers(self, ability: str) -> bool:
        return object_at(self.process.abilities, "sessionCapabilities").get(ability) not in (None, False)

    @property
    def _resume_methods(self) -> list[str]:
        offered = {"session/resume": self._offers("resume"), "session/load": self.process.abilities.get("loadSession")}
        return [method for method in offered if offered[method]]

    @property
    def _close_method(self) -> str:
        if self._offers("close"):
            return "session/close"
        return "qwen/control/session/close" if self.process.program == "qwen-code" else ""

    def folder_for(self, spec: SessionSpec) -> Path:
        return spec.folder or self.process.launch.cwd

    def _opening_params(self, spec: SessionSpec) -> Json:
        folder = self.folder_for(spec)
        return {"cwd": str(folder), "mcpServers": self.tools.for_opening(folder, spec.tool_servers)}

    async def _create(self, spec: SessionSpec) -> LiveSession:
        opened = await self.process.request_logged_in("session/new", self._opening_params(spec))
        if not (session_id := text_at(opened, "sessionId")):
            raise AgentError("unavailable", "it answered session/new without a session id")
        self._modes = offered_modes(opened)
        return await self._set_up(session_id, spec, opened, resumed=False)

    async def _resume(self, session_id: str, spec: SessionSpec) -> LiveSession | None:
        """The history that `session/load` replays is dropped, because the session has no output yet."""
        problem = "it cannot resume sessions"
        self._drop_output(session_id)
        for method in self._resume_methods:
            self.process.redactor.in_conversation = True
            try:
                opened = await self.process.request_logged_in(
                    method, {"sessionId": session_id, **self._opening_params(spec)}
                )
            except RpcError as error:
                # Agents do not agree on a code for a session that they do not know.
                if error.code == AUTH_REQUIRED:
                    raise
                problem = str(self.process.explain(error, "lost"))
            else:
                self._modes = offered_modes(opened) or self._modes
                return await self._set_up(session_id, spec, opened, resumed=True)
        log.info("agent.session_lost", agent=self.process.name, reason=problem)
        return None

    async def _set_up(self, session_id: str, spec: SessionSpec, opened: Json, *, resumed: bool) -> LiveSession:
        await self.tools.until_listed(spec.tool_servers)
        try:
            switch = await self._set_mode(session_id, spec)
            working = switch or self._own_working_switch(opened, resumed=resumed)
            if working and not switch and working.mode != current_mode(opened):
                await self._apply(working, session_id)
        except RpcError as error:
            await self._close(session_id)
            cause = self.process.explain(error, "unavailable")
            raise AgentError(cause.failure, f"the approval mode could not be set: {cause}") from None
        asks = switch is not None and switch.mode == wanted_mode(self.process.settings)
        if not asks:
            self._on_missing_mode(list(self._modes or ()))
        menu = offered_models(opened)
        self._menu = menu = menu if menu.models else replace(self._menu, current="")
        if not resumed:
            self._default_model = menu.current
        process, servers = self.process, spec.tool_servers
        output = process.outputs[session_id] = SessionOutput(
            process.connection, process.program, servers, resumed=resumed
        )
        output.on_idle = lambda: self.touch(session_id)
        folder = self.folder_for(spec)
        return self._keep(LiveSession(session_id, folder, resumed, asks, switch, working, menu, servers, output))

    def _own_working_switch(self, opened: Json, *, resumed: bool) -> ModeSwitch | None:
        """The mode to work in, for an agent that has none that asks.

        That is the session's current mode. If it resumed in the plan mode, it is the first that the agent lists.
        """
        modes, mode = self._modes or {}, current_mode(opened)
        return next(iter(modes.values()), None) if resumed and mode == PLANNING_MODE else modes.get(mode)

    async def _set_mode(self, session_id: str, spec: SessionSpec) -> ModeSwitch | None:
        settings = self.process.settings
        wanted = wanted_mode(settings)
        if self._modes is None:
            # A resume need not list the modes. If trying fails, a new session tells whether the agent has this one.
            with suppress(RpcError):
                return await self._apply(ModeSwitch(wanted), session_id)
            params = {"cwd": str(self.folder_for(spec)), "mcpServers": []}
            opened = await self.process.request_logged_in("session/new", params)
            self._modes = offered_modes(opened)
            await self._close(text_at(opened, "sessionId"))
        # A misspelt approval_mode must not leave the agent free to act.
        if switch := self._modes.get(wanted) or self._modes.get(ASKING_MODE):
            return await self._apply(switch, session_id)
        if may_run_in_its_own_mode(settings, has_modes=bool(self._modes)):
            return None
        await self._close(session_id)
        offered = ", ".join(mode[:100] for mode in list(self._modes)[:20])
        fix = f"its modes are {offered}; set approval_mode to the one that asks"
        fix = fix if offered else "it has no modes; remove approval_mode"
        raise AgentError("unavailable", f'it has no mode "{wanted}", and might act without asking: {fix}')

    async def _apply(self, switch: ModeSwitch, session_id: str) -> ModeSwitch:
        if switch.contradicted_by(await self.process.request(*switch.request(session_id))):
            raise RpcError({"message": "it stayed in another mode"})
        return switch

    async def _close(self, session_id: str) -> None:
        if self._close_method:
            with suppress(RpcError, AgentError):
                await self.process.request(self._close_method, {"sessionId": session_id})
