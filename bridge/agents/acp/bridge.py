"""The `AgentBridge` for an ACP agent, which runs as one child process for each process key."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

from bridge.agents.acp.output import SessionOutput
from bridge.agents.acp.pool import ProcessLease, ProcessPool
from bridge.agents.acp.prepared import AcpPrompt
from bridge.agents.acp.prompt_line import check_pictures
from bridge.agents.acp.sessions import AcpSessions, LiveSession
from bridge.agents.events import AgentError, AgentEvent, Ended
from bridge.agents.json_values import object_at
from bridge.agents.protocol import (
    AgentStatus,
    Launcher,
    OnUnprompted,
    OnWait,
    Session,
    SessionAddress,
    SessionChanged,
    SessionSpec,
)
from bridge.model import Prompt
from bridge.settings import AcpSettings


class AcpBridge:
    def __init__(
        self,
        name: str,
        settings: AcpSettings,
        launcher: Launcher,
        max_processes: int = 1,
        keeps_shared_process: bool = True,
    ) -> None:
        self._settings = settings
        self._pool = ProcessPool(name, settings, launcher, max_processes, keeps_shared_process)
        # Sessions that were opened and await their prompt, with the timer that ends that wait.
        self._awaiting_prompt: dict[SessionAddress, tuple[ProcessLease, asyncio.TimerHandle]] = {}
        self._on_unprompted: OnUnprompted | None = None

    def start(self, on_unprompted: OnUnprompted | None = None) -> None:
        self._on_unprompted = on_unprompted
        if self._pool.shared:
            self._pool.shared.start()

    def warm(self, process_key: str) -> None:
        self._pool.warm(process_key)

    async def stop_process(self, process_key: str) -> bool:
        return await self._pool.stop(process_key)

    def status(self) -> AgentStatus:
        health, shared = self._pool.health, self._pool.shared
        running = [each for each in self._pool.supervisors if each.is_running]
        sessions = sum(len(each.sessions or ()) for each in running)
        status = AgentStatus("ready", sessions, health.restarts, health.last_error, len(running))
        if self._pool.closed:
            return replace(status, state="stopped")
        if health.logins.fails_for_all:
            return replace(status, state="login_needed")
        if shared and not shared.is_running:
            return replace(status, state="starting" if shared.is_starting else "down")
        if health.starts.fails_for_all:
            return replace(status, state="down")
        return replace(status, state="model_refused") if health.model_refused else status

    async def close(self, *, at_once: bool = False) -> None:
        for supervisor in self._pool.supervisors if at_once else ():
            supervisor.abort()
        for _, timer in self._awaiting_prompt.values():
            timer.cancel()
        await self._pool.close()

    async def open_session(self, spec: SessionSpec, on_wait: OnWait | None = None) -> Session:
        lease = self._take_lease(SessionAddress(spec.process_key, spec.resume or ""))
        if not lease:
            await self._restart_for_tools(spec)
        lease = lease or await self._pool.lease(spec.process_key, on_wait)
        try:
            sessions, live = await lease.supervisor.open_session(spec)
        except BaseException:
            lease.release()
            raise
        self._await_prompt(address := SessionAddress(spec.process_key, live.id), lease)
        sees = object_at(sessions.process.abilities, "promptCapabilities").get("image") is True
        return Session(
            address,
            live.resumed,
            sees and self._settings.images,
            live.folder,
            live.asks,
            resume_drops_pictures=sessions.process.program == "qwen-code",
            plans=live.output.plans,
            has_tools=sessions.tools.reach(live.folder, live.tool_servers),
            models=live.menu.models,
            model=live.menu.current,
            spec=spec,
        )

    @asynccontextmanager
    async def prepare(
        self, session: Session, prompt: Prompt, on_wait: OnWait | None = None, *, accept_change: bool = False
    ) -> AsyncIterator[AcpPrompt]:
        address = session.address
        lease = self._take_lease(address)
        try:
            # A second prompt would abort one that was dropped, or run beside it.
            await self._stop_prompt(address)
            check_pictures(prompt)
            lease = lease or await self._pool.lease(address.process_key, on_wait)
            sessions = await lease.supervisor.running()
            live = await self._find_again(sessions, session)
            if not accept_change and (live is None or (live.resumed and not session.resumed)):
                # The caller is about to open it again, and must not lose its place meanwhile.
                self._await_prompt(address, lease)
                lease = None
                raise SessionChanged
            if live is None:
                raise AgentError("unavailable", "the session was lost in a restart")
            await sessions.restore_mode(live)
        except BaseException:
            if lease:
                lease.release()
            raise
        live.output.unprompted.announce = partial(self._on_unprompted, address) if self._on_unprompted else None
        live.output.keep_process = partial(self._pool.keep, address.process_key)
        prepared = AcpPrompt(lease, sessions, live, prompt, knows_of_resume=session.resumed)
        try:
            yield prepared
        finally:
            prepared.leave()

    async def recover(self, address: SessionAddress, handle: str | None) -> AsyncGenerator[AgentEvent, None]:
        raise AgentError("lost", "an ACP agent ends with the bridge that started it")
        yield  # Makes this a generator, which fails when it is first read.

    async def decide(
        self, address: SessionAddress, request_id: str, option_id: str | None, answers: Sequence[str] = ()
    ) -> None:
        if output := self._output_at(address):
            output.decide(request_id, option_id, answers)

    async def cancel(self, address: SessionAddress, *, background: bool = False) -> None:
        self._expect_no_prompt(address)
        await self._stop_prompt(address)
        if (sessions := self._sessions_at(address)) is None or not (output := self._output_at(address)):
            return
        if output.unprompted.is_read or (background and output.has_background_work):
            sessions.process.connection.notify("session/cancel", {"sessionId": address.id})
            output.stop_unprompted(Ended("cancelled"))
        if background and output.has_tasks:
            await sessions.release(address.id, force=True)

    def has_background_work(self, address: SessionAddress) -> bool:
        output = self._output_at(address)
        return output is not None and output.has_background_work

    async def release(self, address: SessionAddress) -> None:
        self._expect_no_prompt(address)
        if (sessions := self._sessions_at(address)) is not None:
            await sessions.release(address.id)

    async def _restart_for_tools(self, spec: SessionSpec) -> None:
        """An idle process that has another conversation's tools is ended, so that the next one can have this one's."""
        sessions = self._sessions_at(SessionAddress(spec.process_key, ""))
        if sessions is not None and sessions.tools.would_withhold(sessions.folder_for(spec), spec.tool_servers):
            await self._pool.stop(spec.process_key)

    async def _stop_prompt(self, address: SessionAddress) -> None:
        if (sessions := self._sessions_at(address)) is not None and (turn := sessions.process.turns.get(address.id)):
            await asyncio.wait([sessions.process.stop_turn(address.id, turn)])

    def _output_at(self, address: SessionAddress) -> SessionOutput | None:
        sessions = self._sessions_at(address)
        return None if sessions is None else sessions.process.outputs.get(address.id)

    def _sessions_at(self, address: SessionAddress) -> AcpSessions | None:
        supervisor = self._pool.find(address.process_key)
        return supervisor.sessions if supervisor else None

    async def _find_again(self, sessions: AcpSessions, session: Session) -> LiveSession | None:
        if (spec := session.spec) and (live := await sessions.find(session.address.id, spec)):
            await sessions.adjust(live, spec)
            return live
        return None

    def _await_prompt(self, address: SessionAddress, lease: ProcessLease) -> None:
        """The time limit keeps one person's stalled downloads from holding a process that others wait for."""
        self._expect_no_prompt(address)
        timer = asyncio.get_running_loop().call_later(self._settings.start_timeout, self._expect_no_prompt, address)
        self._awaiting_prompt[address] = (lease, timer)

    def _expect_no_prompt(self, address: SessionAddress) -> None:
        if lease := self._take_lease(address):
            lease.release()

    def _take_lease(self, address: SessionAddress) -> ProcessLease | None:
        if address not in self._awaiting_prompt:
            return None
        lease, timer = self._awaiting_prompt.pop(address)
        timer.cancel()
        return lease
