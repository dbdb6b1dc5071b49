"""The `AgentBridge` for an ACP agent, whose one process serves every session."""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence
from functools import partial

from bridge.agents.acp.prompt_line import check_pictures, prompt_line
from bridge.agents.acp.rpc import AUTH_REQUIRED, NOT_FOUND, RpcError
from bridge.agents.acp.sessions import LiveSession, Sessions
from bridge.agents.acp.supervisor import Supervisor
from bridge.agents.acp.turn import Turn
from bridge.agents.events import AgentError, AgentEvent, Ended, Sending
from bridge.agents.protocol import AgentStatus, OnWait, Session
from bridge.agents.updates import object_at, text_at
from bridge.model import Prompt
from bridge.settings import AcpSettings


class AcpBridge:
    def __init__(self, name: str, settings: AcpSettings, environment: Mapping[str, str]) -> None:
        """`environment` is all that the agent gets."""
        self._settings = settings
        self._supervisor = Supervisor(name, settings, environment)

    def start(self) -> None:
        self._supervisor.start()

    def status(self) -> AgentStatus:
        return self._supervisor.status()

    async def close(self) -> None:
        await self._supervisor.close()

    async def open_session(self, known_id: str | None, on_wait: OnWait | None = None) -> Session:
        await self._supervisor.refresh_login()
        sessions = await self._supervisor.running()
        had_sessions = bool(sessions)
        try:
            session = (await sessions.find(known_id) if known_id else None) or await sessions.create()
        except AgentError as error:
            self._supervisor.note_failure(error)
            raise
        # Sessions from before a login expired still open, which proves nothing.
        if not had_sessions:
            self._supervisor.note_login()
        sees = object_at(sessions.agent.abilities, "promptCapabilities").get("image") is True
        return Session(session.id, session.resumed, sees and self._settings.images, self._settings.cwd, session.asks)

    async def prompt(self, session_id: str, prompt: Prompt) -> AsyncGenerator[AgentEvent, None]:
        # A second prompt would abort one that was dropped, or run beside it.
        await self.cancel(session_id)
        check_pictures(prompt)
        sessions = await self._supervisor.running()
        if (session := await sessions.find(session_id)) is None:
            raise AgentError("unavailable", "the session was lost in a restart")
        agent = sessions.agent
        turn = agent.turns[session_id] = Turn(agent.connection)
        try:
            yield Sending()
            await sessions.restore_mode(session)
            if not turn.cancelled:
                agent.redactor.note_prompt(prompt.text)
                call = agent.connection.stream(partial(prompt_line, session_id, prompt))
                turn.begin(call)
                while event := await turn.next_event():
                    yield event
                if agent.alive and (session.must_be_restored or session.mode_lock.locked()):
                    await sessions.restore_mode(session)
                while event := await turn.next_event():
                    yield event
            _retire(sessions, session, turn, prompt)
            yield self._ending(sessions, session_id, turn, prompt)
        finally:
            turn.abandon()
            if turn.call and turn.in_flight:
                turn.call.outcome.add_done_callback(lambda _: _retire(sessions, session, turn, prompt))
            else:
                _retire(sessions, session, turn, prompt)

    def _ending(self, sessions: Sessions, session_id: str, turn: Turn, prompt: Prompt) -> Ended:
        if turn.failure:
            raise AgentError("rejected", turn.failure)
        if turn.cancelled or turn.call is None:
            return Ended("cancelled")
        outcome = turn.call.outcome.result()
        if isinstance(outcome, AgentError):
            raise AgentError(outcome.failure, str(outcome))
        if isinstance(outcome, RpcError):
            if outcome.code in (AUTH_REQUIRED, NOT_FOUND) or "session not found" in outcome.words.lower():
                sessions.forget(session_id)
            # An error kept in a variable would form a cycle with its traceback, which holds the turn's pictures.
            raise self._supervisor.note_failure(sessions.agent.explain(outcome, "rejected"))
        if not prompt.is_command:
            self._supervisor.note_answer()
        return Ended(text_at(outcome, "stopReason") or "end_turn")

    async def recover(self, session_id: str, handle: str | None) -> AsyncGenerator[AgentEvent, None]:
        raise AgentError("lost", "an ACP agent ends with the bridge that started it")
        yield  # Makes this a generator, which fails when it is first read.

    async def decide(
        self, session_id: str, request_id: str, option_id: str | None, answers: Sequence[str] = ()
    ) -> None:
        if (sessions := self._supervisor.sessions) is not None and (turn := sessions.agent.turns.get(session_id)):
            turn.decide(request_id, option_id, answers)

    async def cancel(self, session_id: str) -> None:
        if (sessions := self._supervisor.sessions) is not None and (turn := sessions.agent.turns.get(session_id)):
            await asyncio.wait([sessions.agent.stop_turn(session_id, turn)])

    async def release(self, session_id: str) -> None:
        if (sessions := self._supervisor.sessions) is not None:
            await sessions.release(session_id)


def _retire(sessions: Sessions, session: LiveSession, turn: Turn, prompt: Prompt) -> None:
    if sessions.agent.turns.get(session.id) is turn:
        del sessions.agent.turns[session.id]
        sessions.touch(session.id)
        if turn.was_taken and not prompt.is_command:
            session.resumed = False
