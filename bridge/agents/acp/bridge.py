"""The `AgentBridge` for an ACP agent, which runs as one child process for each process key."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

from bridge.agents.acp.prepared import AcpPrompt
from bridge.agents.acp.prompt_line import check_pictures
from bridge.agents.acp.sessions import MOST_SESSIONS, Sessions
from bridge.agents.acp.supervisor import Supervisor
from bridge.agents.events import AgentError, AgentEvent
from bridge.agents.protocol import AgentStatus, Launcher, OnWait, Session, SessionAddress, SessionChanged, SessionSpec
from bridge.agents.updates import object_at
from bridge.model import Prompt
from bridge.settings import AcpSettings


class AcpBridge:
    def __init__(self, name: str, settings: AcpSettings, launcher: Launcher) -> None:
        self._name = name
        self._settings = settings
        self._launcher = launcher
        self._supervisors: dict[str, Supervisor] = {}
        # How each recent session was opened, in case `prepare` has to resume it.
        self._specs: dict[SessionAddress, SessionSpec] = {}

    def start(self) -> None:
        self._supervisor("").start()

    def status(self) -> AgentStatus:
        return self._supervisor("").status()

    async def close(self) -> None:
        await asyncio.gather(*(supervisor.close() for supervisor in self._supervisors.values()))

    async def open_session(self, spec: SessionSpec, on_wait: OnWait | None = None) -> Session:
        sessions, live = await self._supervisor(spec.process_key).open_session(spec)
        address = SessionAddress(spec.process_key, live.id)
        self._specs.pop(address, None)
        self._specs[address] = spec
        if len(self._specs) > MOST_SESSIONS:
            del self._specs[next(iter(self._specs))]
        sees = object_at(sessions.process.abilities, "promptCapabilities").get("image") is True
        return Session(address, live.resumed, sees and self._settings.images, live.folder, live.asks)

    @asynccontextmanager
    async def prepare(
        self, session: Session, prompt: Prompt, on_wait: OnWait | None = None, *, accept_change: bool = False
    ) -> AsyncIterator[AcpPrompt]:
        address = session.address
        # A second prompt would abort one that was dropped, or run beside it.
        await self.cancel(address)
        check_pictures(prompt)
        supervisor = self._supervisor(address.process_key)
        sessions, spec = await supervisor.running(), self._specs.get(address)
        live = await sessions.find(address.id, spec) if spec else None
        is_changed = live is None or (live.resumed and not session.resumed)
        if is_changed and not accept_change:
            raise SessionChanged
        if live is None:
            raise AgentError("unavailable", "the session was lost in a restart")
        await sessions.restore_mode(live)
        prepared = AcpPrompt(supervisor, sessions, live, prompt, knows_of_resume=session.resumed)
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
        if (sessions := self._sessions_at(address)) is not None and (turn := sessions.process.turns.get(address.id)):
            turn.decide(request_id, option_id, answers)

    async def cancel(self, address: SessionAddress) -> None:
        if (sessions := self._sessions_at(address)) is not None and (turn := sessions.process.turns.get(address.id)):
            await asyncio.wait([sessions.process.stop_turn(address.id, turn)])

    async def release(self, address: SessionAddress) -> None:
        if (sessions := self._sessions_at(address)) is not None:
            await sessions.release(address.id)

    def _sessions_at(self, address: SessionAddress) -> Sessions | None:
        supervisor = self._supervisors.get(address.process_key)
        return supervisor.sessions if supervisor else None

    def _supervisor(self, key: str) -> Supervisor:
        if key not in self._supervisors:
            self._supervisors[key] = Supervisor(self._name, self._settings, partial(self._launcher, key))
        return self._supervisors[key]
