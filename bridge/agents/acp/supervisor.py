"""Keeps the agent running: starts it, and starts it again with back-off."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

import structlog

from bridge.agents.acp.agent_process import AgentProcess
from bridge.agents.acp.sessions import LiveSession, Sessions
from bridge.agents.events import AgentError
from bridge.agents.model_errors import MODEL_REFUSALS
from bridge.agents.protocol import AgentStatus, Launch, SessionSpec
from bridge.kit.backoff import Backoff
from bridge.settings import AcpSettings
from bridge.tasks import Tasks

log = structlog.get_logger()

_RESTARTS = Backoff(first=0.25, longest=60)
_STEADY_AFTER = 60


class Supervisor:
    def __init__(self, name: str, settings: AcpSettings, launch: Callable[[], Awaitable[Launch]]) -> None:
        self.sessions: Sessions | None = None
        self._name = name
        self._settings = settings
        self._launch = launch
        self._tasks = Tasks()
        self._process: AgentProcess | None = None
        self._wanted = asyncio.Event()
        self._attempt: asyncio.Future[Sessions | AgentError] | None = None
        self._starting = True
        self._closed = False
        self._login_needed = False
        self._model_refused = False
        self._logged_missing_mode = False
        self._restarts = 0
        self._last_error = ""

    def start(self) -> None:
        if not self._tasks and not self._closed:
            self._tasks.spawn(self._keep_up(), detached=True)

    async def close(self) -> None:
        self._closed = True
        await self._tasks.close()
        if self._process:
            await self._process.stop()
        self._announce(AgentError("unavailable", "the bridge has stopped it"))

    def status(self) -> AgentStatus:
        status = AgentStatus("stopped", len(self.sessions or ()), self._restarts, self._last_error)
        if not self._tasks:
            return status
        if self._login_needed:
            return replace(status, state="login_needed")
        if self.sessions is not None and self.sessions.process.alive:
            return replace(status, state="model_refused" if self._model_refused else "ready")
        return replace(status, state="starting" if self._starting else "down")

    async def running(self) -> Sessions:
        """The sessions of the running process. If it is down, it starts at once, and a failed start is raised."""
        if self._closed:
            raise AgentError("unavailable", "the bridge has stopped it")
        self.start()
        if self.sessions is not None and self.sessions.process.alive:
            return self.sessions
        self._attempt = self._attempt or asyncio.Future()
        self._wanted.set()
        if isinstance(outcome := await asyncio.shield(self._attempt), AgentError):
            raise AgentError(outcome.failure, str(outcome))
        return outcome

    async def open_session(self, spec: SessionSpec) -> tuple[Sessions, LiveSession]:
        await self._refresh_login()
        sessions = await self.running()
        had_sessions = bool(sessions)
        try:
            session = (await sessions.find(spec.resume, spec) if spec.resume else None) or await sessions.create(spec)
        except AgentError as error:
            self.note_failure(error)
            raise
        # Sessions from before a login expired still open, so only the first one proves that the login works.
        if not had_sessions:
            self._login_needed = False
        return sessions, session

    def note_answer(self) -> None:
        self._login_needed = self._model_refused = False

    def note_failure(self, error: AgentError) -> AgentError:
        self._last_error = str(error)
        self._model_refused |= error.failure in MODEL_REFUSALS
        if error.failure == "login" and not self._login_needed:
            self._login_needed = True
            log.error("agent.login_needed", agent=self._name, reason=str(error))
        return error

    async def _refresh_login(self) -> None:
        """Agents read their credentials as they start, so an unused process that lacks them is started again."""
        if (
            self._login_needed
            and (sessions := self.sessions) is not None
            and not sessions
            and not sessions.process.tasks
        ):
            await sessions.process.stop()

    async def _keep_up(self) -> None:
        failures = 0
        while True:
            began = time.monotonic()
            await self._run_once()
            failures = 1 if time.monotonic() - began > _STEADY_AFTER else failures + 1
            delay = _RESTARTS.after(failures)
            log.warning("agent.down", agent=self._name, reason=self._last_error, retry_in=delay)
            await asyncio.sleep(_RESTARTS.first)
            with suppress(TimeoutError):
                async with asyncio.timeout(delay - _RESTARTS.first):
                    await self._wanted.wait()
            self._restarts += 1

    async def _run_once(self) -> None:
        self._starting = True
        try:
            process = self._process = AgentProcess(self._name, self._settings, await self._ask_launcher())
            await process.start()
            self.sessions, self._starting = Sessions(process, self._log_missing_mode), False
            self._announce(self.sessions)
            reason = await process.ended()
            if not self._login_needed:
                self._last_error = reason
        except AgentError as error:
            self._starting = False
            self._announce(self.note_failure(error))
        finally:
            if self._process:
                await self._process.stop()
            if self.sessions is not None:
                self.sessions.forget_all()
            self.sessions = self._process = None

    async def _ask_launcher(self) -> Launch:
        try:
            return await self._launch()
        except AgentError:
            raise
        except Exception as error:
            log.exception("task.failed")
            raise AgentError("unavailable", f"its launcher failed with {type(error).__name__}") from None

    def _announce(self, outcome: Sessions | AgentError) -> None:
        self._wanted.clear()
        if self._attempt:
            self._attempt.set_result(outcome)
            self._attempt = None

    def _log_missing_mode(self, offered: list[str]) -> None:
        if not self._logged_missing_mode:
            self._logged_missing_mode = True
            log.warning("agent.mode_missing", agent=self._name, mode=self._settings.approval_mode, offered=offered[:20])
