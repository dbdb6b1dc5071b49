"""Passes what one live session says to its prompt's turn, or else to a stretch of unprompted output."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from bridge.agents import unprompted
from bridge.agents.acp.requests import AcpRequests
from bridge.agents.acp.rpc import RequestId, RpcConnection
from bridge.agents.acp.turn import AcpTurn
from bridge.agents.events import (
    AgentError,
    AgentEvent,
    Ended,
    PermissionRequest,
    PermissionWithdrawn,
    ToolCall,
    Working,
)
from bridge.agents.permissions import breaks_planning, option_of_kind, proposed_plan
from bridge.agents.protocol import ToolServer
from bridge.agents.updates import interpret_update, is_background
from bridge.agents.usage import UsageMeter, with_usage
from bridge.model import Json

# Keeps the process from being stopped to make room, until what it returns is called.
KeepProcess = Callable[[], Callable[[], None]]


class SessionOutput:
    def __init__(
        self, connection: RpcConnection, program: str, servers: Sequence[ToolServer], *, resumed: bool
    ) -> None:
        self.requests = AcpRequests(connection)
        self.unprompted = unprompted.Unprompted(None, self._note_work)
        self.meter = UsageMeter(resumed=resumed)
        self.plans = False
        self.has_tasks = False
        self.on_idle: Callable[[], None] = lambda: None
        self._program = program
        self._servers = servers
        self.keep_process: KeepProcess | None = None
        self._turn: AcpTurn | None = None
        # Before the first prompt there can only be replayed history, and after a cancel what was already on its way.
        self._is_muted = True
        self._kept: tuple[Callable[[], None], asyncio.TimerHandle] | None = None
        self._is_overdue = False

    @property
    def has_background_work(self) -> bool:
        return self.has_tasks or self.unprompted.is_active

    @property
    def is_kept(self) -> bool:
        """Whether its background work keeps it from being idle, which it does for a limited time."""
        return self._kept is not None

    def attach(self, turn: AcpTurn) -> None:
        """From now on everything goes to this turn."""
        self._turn, self._is_overdue = turn, False
        self.unprompted.give_way(turn.events.add)
        for request in self.requests.reissue():
            turn.events.add(request)

    def detach(self, turn: AcpTurn) -> None:
        """Requests that are still open pass to the work in the background, or are cancelled if there is none."""
        if self._turn is not turn:
            return
        self._turn = None
        if turn.call:
            self._is_muted = turn.cancelled and not self.unprompted.in_own_turn
        else:
            self._pass_on_unread(turn)
        turn.events.end()
        if self.has_background_work and self.unprompted.announce:
            for request in self.requests.reissue():
                self.unprompted.add(request)
        else:
            self.requests.cancel_all()
            self.requests.forget_calls()

    def note_tasks(self, has_tasks: bool) -> None:
        """Qwen Code counts its own turn as a task. With no tasks left, that turn is over even if it never said so."""
        self.has_tasks = has_tasks
        if self.unprompted.in_own_turn and not has_tasks:
            self.unprompted.end_own_turn("end_turn")
        self._note_work()

    def begin_own_turn(self) -> None:
        self._is_muted = False
        self.unprompted.begin_own_turn()

    def stop_unprompted(self, ending: Ended | AgentError) -> None:
        self._is_muted = True
        self.requests.cancel_all()
        self.unprompted.close(ending)

    def close(self, ending: Ended | AgentError) -> None:
        self.has_tasks = False
        self.stop_unprompted(ending)

    def on_update(self, update: Json) -> AgentEvent:
        event = interpret_update(update)
        if isinstance(event, ToolCall):
            self.requests.remember(event, update)
            if self._current_turn() and is_background(update):
                event = Working()  # It must not make the prompt's answer look like narration.
        for each in with_usage(event, self.meter.in_update(update)):
            self._add(each)
        return event

    def ask(self, rpc_id: RequestId, params: Json, *, may_wait: bool = True) -> bool:
        """False if nobody would see the request."""
        if turn := self._current_turn():
            is_heard = turn.is_wanted
        else:
            is_heard = self.unprompted.announce is not None and (self.has_tasks or not self._is_muted)
        if not is_heard or self.requests.is_full:
            return False
        lacks_folder = self.requests.lacks_folder(params, self._program)
        if lacks_folder and may_wait:
            self.requests.hold(rpc_id, params, partial(self.ask, rpc_id, params, may_wait=False))
            return True
        call = self.requests.whole_call(params)
        is_unprompted = not (turn and turn.call)
        request = self.requests.open(
            rpc_id, params | {"toolCall": call}, lacks_folder=lacks_folder, is_background=is_unprompted
        )
        allow = option_of_kind(request, "allow_once")
        if allow and self.requests.is_approved_tool(call, self._servers, self._program):
            self.requests.decide(request.id, allow)
        elif self.plans and breaks_planning(call):
            self._add(proposed_plan(call) or Working())
            self.requests.decide(request.id, option_of_kind(request, "reject_once"))
        else:
            (turn.events if turn else self.unprompted).add(request)
        return True

    def decide(self, request_id: str, option_id: str | None, answers: Sequence[str] = ()) -> None:
        self.requests.decide(request_id, option_id, answers)
        self.unprompted.decided(request_id)

    def withdraw(self, rpc_id: object) -> None:
        self.requests.cancel_held(rpc_id)
        for request_id in self.requests.ids_of(rpc_id):
            self.decide(request_id, None)
            self._add(PermissionWithdrawn(request_id))

    def _current_turn(self) -> AcpTurn | None:
        """The line after a prompt's response may be read before that call's callbacks have run."""
        if (turn := self._turn) and turn.call and not turn.in_flight:
            self.detach(turn)
        return self._turn

    def _pass_on_unread(self, turn: AcpTurn) -> None:
        """The prompt was never sent, so all that its turn holds came unprompted."""
        for event in turn.events.take_all():
            if not isinstance(event, PermissionRequest):
                self.unprompted.add(event)

    def _add(self, event: AgentEvent) -> None:
        if turn := self._current_turn():
            if turn.is_wanted and (turn.call or not self._is_muted):
                turn.events.add(event)
        elif not self._is_muted or isinstance(event, PermissionWithdrawn):
            self.unprompted.add(event)

    def _note_work(self) -> None:
        if not self.has_background_work:
            self._stop_keeping(is_overdue=False)
        elif self.keep_process and not self._kept and not self._is_overdue:
            timer = asyncio.get_running_loop().call_later(unprompted.LONGEST_BACKGROUND, self._stop_keeping)
            self._kept = (self.keep_process(), timer)

    def _stop_keeping(self, is_overdue: bool = True) -> None:
        self._is_overdue = is_overdue
        if self._kept:
            (release, timer), self._kept = self._kept, None
            timer.cancel()
            release()
            self.on_idle()
