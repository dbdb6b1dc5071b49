"""Runs the process of one process key: starts it, and starts it again when it is needed."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import structlog

from bridge.agents.acp.agent_process import AgentProcess
from bridge.agents.acp.health import Health
from bridge.agents.acp.modes import wanted_mode
from bridge.agents.acp.sessions import AcpSessions, LiveSession
from bridge.agents.events import AgentError
from bridge.agents.model_errors import MODEL_REFUSALS
from bridge.agents.protocol import Launch, SessionSpec
from bridge.kit.backoff import Backoff
from bridge.settings import AcpSettings
from bridge.tasks import Tasks, at_most

log = structlog.get_logger()

_RESTARTS = Backoff(first=0.25, longest=60)
_STEADY_AFTER = 60


class Supervisor:
    def __init__(
        self,
        name: str,
        settings: AcpSettings,
        health: Health,
        key: str,
        launch: Callable[[], Awaitable[Launch]],
        *,
        keeps_up: bool,
    ) -> None:
        """With `keeps_up`, a process that ends is started again with back-off. Otherwise it waits to be needed."""
        self.key = key
        self.sessions: AcpSessions | None = None
        self.is_starting = True
        self._name = name
        self._settings = settings
        self._health = health
        self._launch = launch
        self._keeps_up = keeps_up
        self._tasks = Tasks()
        self._process: AgentProcess | None = None
        self._wanted = asyncio.Event()
        self._attempt: asyncio.Future[AcpSessions | AgentError] | None = None
        self._closed = False
        self._login_needed = False

    @property
    def is_running(self) -> bool:
        return self.sessions is not None and self.sessions.process.alive

    def start(self) -> None:
        if not self._tasks and not self._closed:
            self._tasks.spawn(self._supervise(), detached=True)

    def abort(self) -> None:
        self._closed = True
        if self._process:
            self._process.abort("the bridge has stopped it")

    async def close(self) -> None:
        self._closed = True
        await self._tasks.close()
        if self._process:
            await self._process.stop()
        self._announce(AgentError("unavailable", "the bridge has stopped it"))

    async def running(self) -> AcpSessions:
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

    async def open_session(self, spec: SessionSpec) -> tuple[AcpSessions, LiveSession]:
        await self._refresh_login()
        sessions = await self.running()
        had_sessions = bool(sessions)
        try:
            session = (await sessions.find(spec.resume, spec) if spec.resume else None) or await sessions.create(spec)
            await sessions.adjust(session, spec)
        except AgentError as error:
            self.note_failure(error)
            raise
        # Sessions from before a login expired still open, so only the first one proves that the login works.
        if not had_sessions:
            self._note_login()
        return sessions, session

    def note_answer(self) -> None:
        self._note_login()
        self._health.model_refused = False

    def _note_login(self) -> None:
        self._login_needed = False
        self._health.logins.succeed(self.key)

    def note_failure(self, error: AgentError) -> AgentError:
        self._health.last_error = str(error)
        self._health.model_refused |= error.failure in MODEL_REFUSALS
        if error.failure == "login":
            if not self._login_needed:
                log.error("agent.login_needed", agent=self._name, reason=str(error))
            self._login_needed = True
            self._health.logins.fail(self.key)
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

    async def _supervise(self) -> None:
        if self.key:
            structlog.contextvars.bind_contextvars(process=self.key)
        failures = 0
        while True:
            began = time.monotonic()
            await self._run_once()
            failures = 1 if time.monotonic() - began > _STEADY_AFTER else failures + 1
            delay = _RESTARTS.after(failures) if self._keeps_up else None
            log.warning("agent.down", agent=self._name, reason=self._health.last_error, retry_in=delay)
            await asyncio.sleep(_RESTARTS.first)
            async with at_most(None if delay is None else delay - _RESTARTS.first):
                await self._wanted.wait()
            self._health.restarts += 1

    async def _run_once(self) -> None:
        self.is_starting = True
        try:
            process = self._process = AgentProcess(self._name, self._settings, await self._ask_launcher())
            await process.start()
            self.sessions, self.is_starting = AcpSessions(process, self._log_missing_mode), False
            self._health.starts.succeed(self.key)
            self._announce(self.sessions)
            reason = await process.ended()
            if not self._login_needed:
                self._health.last_error = reason
        except AgentError as error:
            self.is_starting = False
            self._health.starts.fail(self.key)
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

    def _announce(self, outcome: AcpSessions | AgentError) -> None:
        self._wanted.clear()
        if self._attempt:
            self._attempt.set_result(outcome)
            self._attempt = None

    def _log_missing_mode(self, offered: list[str]) -> None:
        if not self._health.logged_missing_mode:
            self._health.logged_missing_mode = True
            log.warning("agent.mode_missing", agent=self._name, mode=wanted_mode(self._settings), offered=offered[:20])
