"""A prompt for an ACP agent, from the moment that it may be sent until the agent is done with it."""

import asyncio
from collections.abc import AsyncGenerator
from functools import partial

from bridge.agents.acp.pool import ProcessLease
from bridge.agents.acp.prompt_line import prompt_line
from bridge.agents.acp.rpc import AUTH_REQUIRED, NOT_FOUND, RpcError
from bridge.agents.acp.sessions import AcpSessions, LiveSession
from bridge.agents.acp.turn import AcpTurn
from bridge.agents.events import AgentError, AgentEvent, Ended, UsageReported
from bridge.agents.json_values import text_at
from bridge.model import Prompt


class AcpPrompt:
    def __init__(
        self, lease: ProcessLease, sessions: AcpSessions, session: LiveSession, prompt: Prompt, *, knows_of_resume: bool
    ) -> None:
        self._lease = lease
        self._sessions = sessions
        self._session = session
        self._prompt = prompt
        self._restores_pictures = knows_of_resume and not prompt.is_command
        self._process = sessions.process
        self._turn = self._process.turns[session.id] = AcpTurn()
        self._starting: asyncio.Task[None] | None = None
        session.output.attach(self._turn)

    async def send(self) -> AsyncGenerator[AgentEvent, None]:
        process, session, turn = self._process, self._session, self._turn
        try:
            await self._sessions.restore_mode(session)
            if session.output.unprompted.in_own_turn:
                self._starting = process.tasks.spawn(self._begin_after_own_turn())
            else:
                self._begin()
            while event := await turn.events.next_event():
                yield event
            # A change of mode in the turn's last moment is reported with this turn too.
            if turn.call and process.alive and (session.must_be_restored or session.mode_lock.locked()):
                await self._sessions.restore_mode(session)
            while event := await turn.events.next_event():
                yield event
            self._end()
            if usage := self._usage():
                yield usage
            yield self._ending()
        finally:
            self._stop_reading()

    async def _begin_after_own_turn(self) -> None:
        await self._session.output.unprompted.until_own_turn_ends()
        self._begin()

    def _begin(self) -> None:
        process, session, turn = self._process, self._session, self._turn
        if not turn.is_wanted:
            session.output.detach(turn)
            return
        process.redactor.note_prompt(self._prompt.text)
        turn.call = process.connection.stream(partial(prompt_line, session.id, self._prompt))
        turn.call.outcome.add_done_callback(lambda _: session.output.detach(turn))

    def _usage(self) -> UsageReported | None:
        outcome = self._turn.call.outcome.result() if self._turn.call else None
        return self._session.output.meter.in_result(outcome) if isinstance(outcome, dict) else None

    def leave(self) -> None:
        """The caller is done. A prompt that has left keeps its session busy until the agent ends the turn."""
        turn = self._turn
        self._stop_reading()
        if turn.call and turn.in_flight:
            turn.call.outcome.add_done_callback(lambda _: self._end())
        else:
            turn.cancelled = True
            self._end()

    def _stop_reading(self) -> None:
        if self._starting:
            self._starting.cancel()
        if not self._turn.call:
            self._session.output.detach(self._turn)
        self._turn.events.abandon()

    def _end(self) -> None:
        self._session.output.detach(self._turn)
        self._lease.release()
        if self._process.turns.get(self._session.id) is self._turn:
            del self._process.turns[self._session.id]
            self._sessions.touch(self._session.id)
            if self._turn.was_taken and self._restores_pictures:
                self._session.resumed = False

    def _ending(self) -> Ended:
        turn = self._turn
        if turn.failure:
            raise AgentError("rejected", turn.failure)
        if turn.cancelled or turn.call is None:
            return Ended("cancelled")
        outcome = turn.call.outcome.result()
        if isinstance(outcome, AgentError):
            raise AgentError(outcome.failure, str(outcome))
        if isinstance(outcome, RpcError):
            if outcome.code in (AUTH_REQUIRED, NOT_FOUND) or "session not found" in outcome.words.lower():
                self._sessions.forget(self._session.id)
            # An error kept in a variable would form a cycle with its traceback, which holds the turn's pictures.
            raise self._lease.supervisor.note_failure(self._process.explain(outcome, "rejected"))
        if not self._prompt.is_command:
            self._lease.supervisor.note_answer()
        return Ended(text_at(outcome, "stopReason") or "end_turn")
