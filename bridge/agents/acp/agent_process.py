"""One run of the agent's process: its start, the routing of its messages, and its end."""

import asyncio
import json
import re
from collections.abc import Callable
from contextlib import suppress

import structlog

from bridge.agents.acp.diagnostics import Diagnostics
from bridge.agents.acp.lines import LineSplitter
from bridge.agents.acp.login import key_login_method
from bridge.agents.acp.output import SessionOutput
from bridge.agents.acp.process_group import ProcessGroup
from bridge.agents.acp.rpc import AUTH_REQUIRED, RequestId, RpcCall, RpcConnection, RpcError
from bridge.agents.acp.turn import AcpTurn
from bridge.agents.events import AgentError, Failure, Text
from bridge.agents.json_values import object_at, objects_at, text_at
from bridge.agents.model_errors import model_failure
from bridge.agents.permissions import permission_outcome
from bridge.agents.protocol import Launch
from bridge.agents.redaction import Redactor
from bridge.model import Json
from bridge.settings import AcpSettings
from bridge.tasks import Tasks, at_most

log = structlog.get_logger()

# Asks Qwen Code to say, at each change, which sessions have work in the background.
_WORK_REPORTS = {"v": 1, "intervalMs": 60_000, "categories": ["agent", "notification", "shell", "session", "workflow"]}
_HELLO = {
    "protocolVersion": 1,
    "clientCapabilities": {},
    "clientInfo": {"name": "dingbridge", "version": "1"},
    "_meta": {"qwen.daemon.activeWorkHeartbeat": _WORK_REPORTS},
}
_STDERR_LINE_BYTES = 16 * 1024
_EXIT_GRACE = 2
_DRAIN_GRACE = 0.5
_CANCEL_REPEAT = 1
_REQUEST_ID = r'"id"\s*:\s*(0|[1-9]\d{0,18}|"[\w.:-]*")'


class AgentProcess:
    def __init__(self, name: str, settings: AcpSettings, launch: Launch) -> None:
        self.name = name
        self.settings = settings
        self.launch = launch
        self.connection = RpcConnection(self)
        self.redactor = Redactor(launch.environment)
        self.tasks = Tasks()
        self.turns: dict[str, AcpTurn] = {}
        self.outputs: dict[str, SessionOutput] = {}
        self.abilities: Json = {}
        self.program = ""
        self.on_update: Callable[[str, Json], None] = lambda *_: None
        self._login_method: str | None = None
        self._login: asyncio.Task[None] | None = None
        self._diagnostics = Diagnostics(name, self.redactor)
        self._group = ProcessGroup()
        self._streams = Tasks()
        self._ending = asyncio.Event()
        self._abort_reason = ""
        self._running: asyncio.Task[str] | None = None

    @property
    def alive(self) -> bool:
        return not self._ending.is_set()

    async def start(self) -> None:
        """Returns once it has answered `initialize`. Call `ended` or `stop` even if this fails."""
        self._running = asyncio.create_task(self._run())
        try:
            hello = await self.request("initialize", _HELLO)
        except RpcError as error:
            raise self.explain(error, "unavailable") from None
        if hello.get("protocolVersion") != 1:
            raise AgentError("unavailable", "it does not speak version 1 of ACP")
        self.abilities = object_at(hello, "agentCapabilities")
        self.program = text_at(hello.get("agentInfo"), "name")
        self._login_method = key_login_method(hello, self.launch.environment)
        version = text_at(hello.get("agentInfo"), "version")
        log.info("agent.ready", agent=self.name, program=self.redactor.clean(f"{self.program} {version}"))

    async def ended(self) -> str:
        """Waits until the process group is gone, and says why."""
        return await asyncio.shield(self._running) if self._running else ""

    async def stop(self) -> None:
        self._ending.set()
        await self.ended()
        await self.tasks.wait()

    def abort(self, reason: str) -> None:
        if self.alive:
            log.warning("agent.wedged", agent=self.name, reason=reason)
            self._abort_reason = reason
            self._ending.set()

    async def _run(self) -> str:
        reason = "it could not be started"
        try:
            pid = await self._group.start(self.launch.command, self.launch.cwd, self.launch.environment)
            log.info("agent.started", agent=self.name, pid=pid)
            reason = await self._serve()
            log.info("agent.exited", agent=self.name, pid=pid, code=self._group.exit_code, reason=reason)
        except AgentError as error:
            reason = str(error)
            await self._group.stop(0)
        finally:
            self._ending.set()
            await self._streams.close()
            self._group.close()
            self._diagnostics.flush()
            self.connection.close(reason)
            for output in self.outputs.values():
                output.close(AgentError("crashed", reason))
        return reason

    async def _serve(self) -> str:
        process, spawn = self._group, self._streams.spawn
        stderr = self._diagnostics.stderr
        messages = LineSplitter(self.settings.line_bytes, self.connection.receive, self._on_overlong)
        readers = [
            spawn(messages.read(process.stdout)),
            spawn(LineSplitter(_STDERR_LINE_BYTES, stderr, stderr).read(process.stderr)),
        ]
        writer = spawn(self.connection.write(process.stdin, self.settings.start_timeout))
        for task in (readers[0], writer, spawn(process.wait())):
            task.add_done_callback(lambda _: self._ending.set())
        await self._ending.wait()
        await process.stop(0 if self._abort_reason else _EXIT_GRACE if self.abilities else _DRAIN_GRACE)
        # Its last lines may be unread. The wait is short, since a child outside the group may keep the streams open.
        await asyncio.wait(readers, timeout=_DRAIN_GRACE)
        code = process.exit_code or 0
        exited = f"it was ended by signal {-code}" if code < 0 else f"it exited with code {code}"
        return ": ".join(filter(None, (self._abort_reason or exited, self._diagnostics.last_lines)))

    async def request(self, method: str, params: Json) -> Json:
        """Fails with `RpcError` if the agent refuses, and with `AgentError` if it is or must be ended."""
        call = self.connection.call(method, params)
        if not await _settled(call, self.settings.start_timeout):
            self.abort(f"it did not answer {method} in {self.settings.start_timeout:g} s")
        outcome = await asyncio.shield(call.outcome)
        if isinstance(outcome, AgentError):
            raise AgentError("unavailable", str(outcome))
        if isinstance(outcome, RpcError):
            raise outcome
        return outcome

    async def request_logged_in(self, method: str, params: Json) -> Json:
        """Some agents use the API key in their environment only once they are told to. That is tried once."""
        try:
            return await self.request(method, params)
        except RpcError as error:
            if error.code != AUTH_REQUIRED or not self._login_method:
                raise
        self._login = self._login or self.tasks.spawn(self._log_in())
        await asyncio.shield(self._login)
        return await self.request(method, params)

    async def _log_in(self) -> None:
        with suppress(RpcError, AgentError):
            await self.request("authenticate", {"methodId": self._login_method})

    def explain(self, error: RpcError, failure: Failure) -> AgentError:
        code = error.code if isinstance(error.code, int) else "?"
        detail = f"error {code}: {self.redactor.clean(error.words)}"
        if failure == "rejected":
            failure = model_failure(f"{code} error {error.words}") or failure
        return AgentError("login" if code == AUTH_REQUIRED else failure, detail)

    def stop_turn(self, session_id: str, turn: AcpTurn) -> asyncio.Task[None]:
        turn.stopping = turn.stopping or self.tasks.spawn(self._stop_turn(session_id, turn))
        turn.cancelled = True
        return turn.stopping

    async def _stop_turn(self, session_id: str, turn: AcpTurn) -> None:
        output = self.outputs.get(session_id)
        if (call := turn.call) is None:
            if output:
                output.detach(turn)
            return
        if not call.sent:
            call.settle({"stopReason": "cancelled"})
        async with at_most(self.settings.cancel_timeout):
            # An agent misses a cancel that comes while it is still taking the prompt in.
            while turn.in_flight:
                self.connection.notify("session/cancel", {"sessionId": session_id})
                if output:
                    output.requests.cancel_all()
                await _settled(call, _CANCEL_REPEAT)
        if turn.in_flight:
            self.abort(f"it ignored a cancel for {self.settings.cancel_timeout:g} s")
            await self.ended()

    def fail_turn(self, session_id: str, turn: AcpTurn, detail: str) -> None:
        if turn.in_flight and not turn.cancelled:
            turn.failure = detail
            self.stop_turn(session_id, turn)

    def on_notification(self, method: str, params: Json) -> None:
        session_id = text_at(params, "sessionId")
        output = self.outputs.get(session_id)
        match method:
            case "session/update" if output:
                self.on_update(session_id, update := object_at(params, "update"))
                if isinstance(event := output.on_update(update), Text):
                    self.redactor.note_answer(event.text)
                if (turn := self.turns.get(session_id)) and turn.events.overflowing:
                    self.fail_turn(session_id, turn, "its output came faster than it could be taken")
            case "$/cancel_request":
                for output in self.outputs.values():
                    output.withdraw(params.get("requestId"))
            case "_qwencode/start_turn" if output:
                output.begin_own_turn()
            case "_qwencode/end_turn" if output:
                output.unprompted.end_own_turn(text_at(params, "reason"))
            case "qwen/notify/channel/active-work":
                for report in objects_at(params, "sessions"):
                    if output := self.outputs.get(text_at(report, "sessionId")):
                        output.note_tasks(bool(report.get("holds")))

    def on_request(self, request_id: RequestId, method: str, params: Json) -> None:
        output = self.outputs.get(text_at(params, "sessionId"))
        if method == "_qwencode/start_turn" and output:
            output.begin_own_turn()
            self.connection.answer(request_id, {"accepted": True})
        elif method != "session/request_permission":
            self.connection.refuse(request_id)
        elif not (output and output.ask(request_id, params)):
            log.info("agent.request_cancelled", agent=self.name)
            self.connection.answer(request_id, permission_outcome(None))

    def on_noise(self, line: str) -> None:
        self._diagnostics.noise(line)

    def _on_overlong(self, head: str) -> None:
        """The line is dropped. A turn that cannot do without it fails, rather than go on with a hole."""
        log.warning("agent.line_dropped", agent=self.name, limit=self.settings.line_bytes)
        envelope = head.partition('"params"')[0]
        if '"method"' in envelope and (request_id := re.search(_REQUEST_ID, envelope, re.ASCII)):
            self.connection.refuse(json.loads(request_id[1]))
        if '"agent_message_chunk"' in head or '"session/request_permission"' in head:
            named = {session_id: turn for session_id, turn in self.turns.items() if session_id in head}
            for session_id, turn in (named or self.turns).items():
                self.fail_turn(session_id, turn, f"it sent a line over line_bytes ({self.settings.line_bytes})")


async def _settled(call: RpcCall, timeout: float) -> bool:
    await asyncio.wait([call.outcome], timeout=timeout)
    return call.outcome.done()
