"""Turns the daemon's events for one prompt into ours, and mends what the stream missed."""

from collections.abc import Callable
from contextlib import aclosing

import structlog

from bridge.agents.daemon.admission import Admission
from bridge.agents.events import (
    AgentError,
    AgentEvent,
    Ended,
    ModeRestored,
    PermissionRequest,
    PermissionWithdrawn,
    Text,
    ToolCall,
)
from bridge.agents.model_errors import model_failure
from bridge.agents.redaction import Redactor
from bridge.agents.updates import PLANNING_MODE, interpret_permission, interpret_update, object_at, storable, text_at
from bridge.model import Json
from daemon_client import Cursor, DaemonSession, Event, Interaction, Refused, SessionNotFound, TurnStatus

log = structlog.get_logger()


class Follower:
    """Its methods may be called again after a failure: they go on from the last event that was handled."""

    def __init__(
        self, session: DaemonSession, admission: Admission, mode: str, emit: Callable[[AgentEvent | AgentError], None]
    ) -> None:
        self.connections = 0
        self._cursor = admission.cursor
        self._session = session
        self._prompt_id = admission.prompt_id
        self._mode = mode
        self._emit = emit
        self._missed_events = False
        self._in_backlog = True
        self._open: dict[str, PermissionRequest] = {}
        self._raised: set[str] = set()
        self._decided: set[str] = set()
        self._redactor = Redactor({})
        self._redactor.in_conversation = True

    def decided(self, request_id: str) -> None:
        """Our own vote comes back as an event, which is no news."""
        if request_id in self._open:
            self._decided.add(request_id)

    async def stream(self) -> Ended | None:
        """Reads until the turn ends. None means that the stream will not say how, and `conclude` must ask."""
        self._in_backlog = True
        async with aclosing(self._session.events(self._cursor)) as events:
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
        return None

    async def conclude(self) -> Ended | None:
        """Gives the stored result of the turn, or None if it is still in flight."""
        turn = await self._session.turn(self._prompt_id)
        if turn.in_flight:
            return None
        if turn.error or turn.state == "error":
            raise _failure(turn.error, self._redactor)
        self._emit(Text(await self._answer(turn), replaces=True))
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
        request_id = text_at(event.data, "requestId")
        match event.type:
            case "session_update" if event.prompt_id == self._prompt_id:
                self._note_words(update := object_at(event.data, "update"))
                self._emit(interpret_update(update))
            case "permission_request" if event.prompt_id == self._prompt_id:
                self._open[request_id] = interpret_permission(request_id, event.data)
            case "permission_resolved":
                self._settle(request_id)
            case "state_resync_required":
                log.info("daemon.events_missed", reason=text_at(event.data, "reason"))
                self._missed_events = True
            case "replay_complete":
                self._in_backlog = False
                self.connections += 1
        if event.id is not None:
            self._cursor = Cursor(event.id, event.epoch)
        # A request in the backlog may be settled further on in it.
        if not self._in_backlog:
            for request in self._open.values():
                if request.id not in self._raised:
                    self._raised.add(request.id)
                    self._emit(request)

    def _note_words(self, update: Json) -> None:
        """The daemon echoes the prompt, so a recovered turn knows it too."""
        if words := text_at(update.get("content"), "text"):
            is_prompt = update.get("sessionUpdate") == "user_message_chunk"
            (self._redactor.note_prompt if is_prompt else self._redactor.note_answer)(words)

    def _settle(self, request_id: str) -> None:
        if self._open.pop(request_id, None) and request_id in self._raised - self._decided:
            self._emit(PermissionWithdrawn(request_id))

    async def _catch_up(self) -> bool:
        """Whether the turn is still in flight. The missed events may have opened or settled requests."""
        turn = await self._session.turn(self._prompt_id)
        if turn.state == "running":
            pending = {item.request_id: item for item in (await self._session.status()).pending_interactions}
            for request_id in self._open.keys() - pending.keys():
                self._settle(request_id)
            for request_id, interaction in pending.items():
                self._open.setdefault(request_id, _as_request(interaction))
        return turn.in_flight

    async def _answer(self, turn: TurnStatus) -> str:
        if turn.result_text and not turn.result_truncated:
            return storable(turn.result_text)
        pieces: list[str] = []
        ours = False
        async for event in self._session.transcript():
            if event.data.get("sessionUpdate") == "user_message_chunk":
                ours = object_at(event.data, "_meta").get("promptId") == self._prompt_id
            elif ours:
                match interpret_update(event.data):
                    case Text(text):
                        pieces.append(text)
                    case ToolCall():
                        pieces.clear()
        return "".join(pieces) or storable(turn.result_text)


def _as_request(interaction: Interaction) -> PermissionRequest:
    """A session's status describes a request in other words than its event does."""
    action = interaction.action
    call = {
        "title": interaction.title or action.get("title"),
        "kind": action.get("type"),
        "content": action.get("content"),
        "locations": action.get("locations"),
        "rawInput": {"questions": interaction.questions} if interaction.questions else action.get("input"),
        "_meta": {"qwenInteractionKind": interaction.kind},
    }
    options = [option | {"name": option.get("label")} for option in interaction.options]
    return interpret_permission(interaction.request_id, {"toolCall": call, "options": options})


def _failure(error: Json, redactor: Redactor) -> AgentError:
    """The agent's own errors have JSON-RPC's numeric codes. Most others mean that it is gone."""
    code = str(error.get("code", ""))
    detail = f"the turn failed ({code or 'no code'}): {redactor.clean(text_at(error, 'message'))}"
    if code == "-32000":
        return AgentError("login", detail)
    if code.removeprefix("-").isdecimal():
        return AgentError(model_failure(f"{code} error {text_at(error, 'message')}") or "rejected", detail)
    return AgentError("rejected" if code == "prompt_deadline_exceeded" else "crashed", detail)
