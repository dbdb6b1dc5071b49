"""Turns the daemon's events for one prompt into ours, and mends what the stream missed."""

from collections.abc import Callable
from contextlib import aclosing

import structlog

from bridge.agents.daemon.admission import AdmittedPrompt
from bridge.agents.daemon.requests import DaemonRequests
from bridge.agents.events import AgentError, AgentEvent, Ended, ModeRestored, Text, ToolCall, Working
from bridge.agents.json_values import object_at, storable, text_at
from bridge.agents.model_errors import model_failure
from bridge.agents.permissions import PLANNING_MODE
from bridge.agents.redaction import Redactor
from bridge.agents.updates import interpret_update, is_background
from bridge.agents.usage import round_usage, with_usage
from bridge.model import Json
from daemon_client import Cursor, DaemonSession, Event, Refused, SessionNotFound, TurnStatus

log = structlog.get_logger()


class PromptFollower:
    """Its methods may be called again after a failure: they go on from the last event that was handled."""

    def __init__(
        self,
        session: DaemonSession,
        admission: AdmittedPrompt,
        mode: str,
        emit: Callable[[AgentEvent | AgentError], None],
    ) -> None:
        self.connections = 0
        self.cursor = admission.cursor
        self.requests = DaemonRequests(session, self._report)
        self._session = session
        self._prompt_id = admission.prompt_id
        self._plans = admission.plans
        self._mode = PLANNING_MODE if admission.plans else mode
        self._emit = emit
        self._missed_events = False
        self._in_backlog = True
        self._calls: set[str] = set()
        self._redactor = Redactor({})
        self._redactor.in_conversation = True

    async def stream(self) -> Ended | None:
        """Reads until the turn ends. None means that the stream will not say how, and `conclude` must ask."""
        self._in_backlog = True
        async with aclosing(self._session.events(self.cursor)) as events:
            async for event in events:
                if event.ends_turn and event.prompt_id == self._prompt_id:
                    if event.type == "turn_error":
                        raise _failure(event.data, self._redactor)
                    return None if self._missed_events else Ended(text_at(event.data, "stopReason"))
                if event.type == "replay_complete" and self._missed_events and not await self._catch_up():
                    return None
                if event.type == "approval_mode_changed":
                    await self._keep_mode(text_at(event.data, "next"))
                self._handle(event)
                # A request in the backlog may be settled further on in it.
                if not self._in_backlog:
                    await self.requests.raise_new(plans=self._plans)
        return None

    async def conclude(self) -> Ended | None:
        """Gives the stored result of the turn, or None if it is still in flight."""
        turn = await self._session.turn(self._prompt_id)
        if turn.in_flight:
            return None
        if turn.error or turn.state == "error":
            raise _failure(turn.error, self._redactor)
        for event in await self._rest_of(turn):
            self._emit(event)
        return Ended(turn.stop_reason or "end_turn")

    async def _keep_mode(self, current: str) -> None:
        """The agent or another client changed the mode. Our request has no client id, so `find_admission` skips it."""
        if current in (self._mode, PLANNING_MODE):
            return
        try:
            await self._session.set_approval_mode(self._mode)
        except SessionNotFound:
            raise
        except Refused as error:
            self._emit(AgentError("rejected", f"it left the approval mode, and could not be put back: {error}"))
            await self._session.cancel()
        else:
            self._emit(ModeRestored(current))

    def _handle(self, event: Event) -> None:
        match event.type:
            case "session_update" if event.prompt_id == self._prompt_id:
                self._note_words(update := object_at(event.data, "update"))
                for each in with_usage(interpret_update(update), round_usage(update)):
                    self._report(each)
            case "permission_request" if event.prompt_id == self._prompt_id:
                self.requests.opened(event.data)
            case "permission_resolved":
                self.requests.settled(text_at(event.data, "requestId"))
            case "state_resync_required":
                log.info("daemon.events_missed", reason=text_at(event.data, "reason"))
                self._missed_events = True
            case "replay_complete":
                self._in_backlog = False
                self.connections += 1
        if event.id is not None:
            self.cursor = Cursor(event.id, event.epoch)

    def _report(self, event: AgentEvent) -> None:
        """After a gap, text and tool calls wait for the transcript, which gives them whole and in order."""
        if self._missed_events and isinstance(event, Text | ToolCall):
            event = Working()
        elif isinstance(event, ToolCall):
            self._calls.add(event.id)
        self._emit(event)

    def _note_words(self, update: Json) -> None:
        """The daemon echoes the prompt, so a recovered turn knows it too."""
        if words := text_at(update.get("content"), "text"):
            is_prompt = update.get("sessionUpdate") == "user_message_chunk"
            (self._redactor.note_prompt if is_prompt else self._redactor.note_answer)(words)

    async def _catch_up(self) -> bool:
        """Whether the turn is still in flight."""
        turn = await self._session.turn(self._prompt_id)
        if turn.state == "running":
            await self.requests.catch_up()
        return turn.in_flight

    async def _rest_of(self, turn: TurnStatus) -> list[Text | ToolCall]:
        """What the turn said since the last tool call that was reported. Its first text replaces what came of it."""
        rest: list[Text | ToolCall] = []
        unreached = set(self._calls)
        ours = False
        async for event in self._session.transcript():
            if event.data.get("sessionUpdate") == "user_message_chunk":
                ours = object_at(event.data, "_meta").get("promptId") == self._prompt_id
            elif ours and not is_background(event.data):
                said = interpret_update(event.data)
                if isinstance(said, ToolCall) and said.id in unreached:
                    unreached.remove(said.id)
                    rest.clear()
                elif isinstance(said, Text | ToolCall):
                    rest.append(said)
        if turn.result_text and not (rest and isinstance(rest[-1], Text)):
            rest.append(Text(storable(turn.result_text)))  # The transcript may lag behind the result.
        return [Text("", replaces=True), *rest]


def _failure(error: Json, redactor: Redactor) -> AgentError:
    """The agent's own errors have JSON-RPC's numeric codes. Most others mean that it is gone."""
    code = str(error.get("code", ""))
    detail = f"the turn failed ({code or 'no code'}): {redactor.clean(text_at(error, 'message'))}"
    if code == "-32000":
        return AgentError("login", detail)
    if code.removeprefix("-").isdecimal():
        return AgentError(model_failure(f"{code} error {text_at(error, 'message')}") or "rejected", detail)
    return AgentError("rejected" if code == "prompt_deadline_exceeded" else "crashed", detail)
