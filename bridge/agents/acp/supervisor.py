"""Keeps the agent running: starts it, and starts it again with back-off."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import structlog

from bridge.agents.acp.agent import Agent
from bridge.agents.acp.sessions import Sessions
from bridge.agents.events import AgentError
from bridge.agents.model_errors import MODEL_REFUSALS
from bridge.agents.protocol import AgentStatus
from bridge.settings import AcpSettings
from bridge.tasks import Tasks

log = structlog.get_logger()

FIRST_DELAY = 0.25
_LONGEST_DELAY = 60
_STEADY_AFTER = 60


class Supervisor:
    def __init__(self, name: str, settings: AcpSettings, environment: Mapping[str, str]) -> None:
        self.sessions: Sessions | None = None
        self._name = name
        self._settings = settings
        self._environment = environment
        self._tasks = Tasks()
        self._agent: Agent | None = None
        self._wanted = asyncio.Event()
        self._attempt: asyncio.Future[Sessions | AgentError] | None = None
        self._starting = True
        self._closed = False
        self._login_needed = False
        self._model_refused = False
        self._told_of_mode = False
        self._restarts = 0
        self._last_error = ""

    def start(self) -> None:
        if not self._tasks and not self._closed:
            self._tasks.spawn(self._keep_up(), detached=True)

    async def close(self) -> None:
        self._closed = True
        await self._tasks.close()
        if self._agent:
            await self._agent.stop()
        self._announce(AgentError("unavailable", "the bridge has stopped it"))

    def status(self) -> AgentStatus:
        status = AgentStatus("stopped", len(self.sessions or ()), self._restarts, self._last_error)
        if not self._tasks:
            return status
        if self._login_needed:
            return replace(status, state="login_needed")
        if self.sessions is not None and self.sessions.agent.alive:
            return replace(status, state="model_refused" if self._model_refused else "ready")
        return replace(status, state="starting" if self._starting else "down")

    async def running(self) -> Sessions:
        """The running agent's sessions. If there is none, cuts the back-off short and shares that attempt's fate."""
        if self._closed:
            raise AgentError("unavailable", "the bridge has stopped it")
        self.start()
        if self.sessions is not None and self.sessions.agent.alive:
            return self.sessions
        self._attempt = self._attempt or asyncio.Future()
        self._wanted.set()
        if isinstance(outcome := await asyncio.shield(self._attempt), AgentError):
            raise AgentError(outcome.failure, str(outcome))
        return outcome

    def note_login(self) -> None:
        self._login_needed = False

    def note_answer(self) -> None:
        self._login_needed = self._model_refused = False

    def note_failure(self, error: AgentError) -> AgentError:
        self._last_error = str(error)
        self._model_refused |= error.failure in MODEL_REFUSALS
        if error.failure == "login" and not self._login_needed:
            self._login_needed = True
            log.error("agent.login_needed", agent=self._name, reason=str(error))
        return error

    async def refresh_login(self) -> None:
        """Agents read their credentials as they start, so one that serves nobody for want of them starts again."""
        if self._login_needed and (sessions := self.sessions) is not None and not sessions and not sessions.agent.tasks:
            await sessions.agent.stop()

    async def _keep_up(self) -> None:
        delay = FIRST_DELAY
        while True:
            began = time.monotonic()
            await self._run_once()
            if time.monotonic() - began > _STEADY_AFTER:
                delay = FIRST_DELAY
            log.warning("agent.down", agent=self._name, reason=self._last_error, retry_in=delay)
            await asyncio.sleep(FIRST_DELAY)
            with suppress(TimeoutError):
                async with asyncio.timeout(delay - FIRST_DELAY):
                    await self._wanted.wait()
            delay = min(delay * 2, _LONGEST_DELAY)
            self._restarts += 1

    async def _run_once(self) -> None:
        agent = self._agent = Agent(self._name, self._settings, self._environment)
        sessions = Sessions(agent, self._tell_of_mode)
        self._starting = True
        try:
            await agent.start()
            self.sessions, self._starting = sessions, False
            self._announce(sessions)
            reason = await agent.ended()
            if not self._login_needed:
                self._last_error = reason
        except AgentError as error:
            self._starting = False
            self.note_failure(error)
            self._announce(error)
        finally:
            await agent.stop()
            sessions.forget_all()
            self.sessions = None

    def _announce(self, outcome: Sessions | AgentError) -> None:
        self._wanted.clear()
        if self._attempt:
            self._attempt.set_result(outcome)
            self._attempt = None

    def _tell_of_mode(self, offered: list[str]) -> None:
        if not self._told_of_mode:
            self._told_of_mode = True
            log.warning("agent.mode_missing", agent=self._name, mode=self._settings.approval_mode, offered=offered[:20])
