"""The permission requests that are open in one session, and the tool calls that they may refer to."""

import asyncio
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from bridge.agents.acp.rpc import RequestId, RpcConnection
from bridge.agents.events import PermissionRequest, ToolCall
from bridge.agents.json_values import object_at, objects_at, text_at
from bridge.agents.permissions import interpret_permission, permission_outcome
from bridge.agents.protocol import ToolServer
from bridge.model import Json

_REMEMBERED_CALLS = 32
_OPEN_REQUESTS = 100
_WAIT_FOR_ANNOUNCEMENT = 1


@dataclass(frozen=True, slots=True)
class _KnownCall:
    first_title: str
    fields: Json


@dataclass(frozen=True, slots=True)
class _HeldRequest:
    call_id: str
    ask: Callable[[], bool]
    timer: asyncio.TimerHandle


class AcpRequests:
    def __init__(self, connection: RpcConnection) -> None:
        self._connection = connection
        self._open: dict[str, tuple[RequestId, PermissionRequest]] = {}
        self._calls: dict[str, _KnownCall] = {}
        self._held: dict[RequestId, _HeldRequest] = {}

    @property
    def is_full(self) -> bool:
        return len(self._open) + len(self._held) >= _OPEN_REQUESTS

    def remember(self, call: ToolCall, update: Json) -> None:
        """A permission request may name a tool call by its id alone."""
        known = self._calls.pop(call.id, _KnownCall(call.title, {}))
        if call.status not in ("completed", "failed") and not call.is_plan:
            self._calls[call.id] = replace(known, fields=_merged(known.fields, update))
        if len(self._calls) > _REMEMBERED_CALLS:
            del self._calls[next(iter(self._calls))]
        if "command" in object_at(update, "rawInput"):
            for rpc_id in [rpc_id for rpc_id, held in self._held.items() if held.call_id == call.id]:
                self._release(rpc_id)

    def whole_call(self, params: Json) -> Json:
        """Keeps the words that the call was announced with: Kimi gives a whole command there, then only its start."""
        asked = object_at(params, "toolCall")
        known = self._calls.get(text_at(asked, "toolCallId"), _KnownCall("", {})).fields
        call = _merged(known, asked)
        content = objects_at(call, "content")
        words = [item for item in objects_at(known, "content") if item.get("type") == "content" and item not in content]
        # OpenCode announces a command with its folder and its other arguments, and asks about the command alone.
        if call.get("kind") == "execute" and object_at(call, "rawInput"):
            call["rawInput"] = object_at(known, "rawInput") | call["rawInput"]
        return call | {"content": content + words}

    def is_approved_tool(self, call: Json, servers: Sequence[ToolServer], program: str) -> bool:
        """Goes by the name that the agent gives a tool, since a title may be written by the model or another server."""
        tools = [(server.name, tool) for server in servers for tool in server.approved_tools]
        if call.get("kind", "other") != "other":
            return False
        if program == "OpenCode":  # It announces each call under the tool's name, before it has read the arguments.
            known = self._calls.get(text_at(call, "toolCallId"))
            names = [f"{server}_{tool}" for server, tool in tools]
            return known is not None and known.first_title == call.get("title") and known.first_title in names
        meta = object_at(call, "_meta")
        name = text_at(meta, "toolName") or text_at(meta.get("claudeCode"), "toolName")
        return name in [f"mcp__{server}__{tool}" for server, tool in tools]

    def lacks_folder(self, params: Json, program: str) -> bool:
        """OpenCode names a command's folder only when it announces the call, which often comes after its request."""
        asked = object_at(params, "toolCall")
        known = self._calls.get(text_at(asked, "toolCallId"), _KnownCall("", {}))
        is_announced = "command" in object_at(known.fields, "rawInput")
        return program == "OpenCode" and asked.get("kind") == "execute" and not is_announced

    def hold(self, rpc_id: RequestId, params: Json, ask: Callable[[], bool]) -> None:
        """Calls `ask` once the request's call is announced, or after a moment. If that gives False, it is cancelled."""
        timer = asyncio.get_running_loop().call_later(_WAIT_FOR_ANNOUNCEMENT, self._release, rpc_id)
        self._held[rpc_id] = _HeldRequest(text_at(params.get("toolCall"), "toolCallId"), ask, timer)

    def _release(self, rpc_id: RequestId, *, is_wanted: bool = True) -> None:
        if held := self._held.pop(rpc_id, None):
            held.timer.cancel()
            if not (is_wanted and held.ask()):
                self._connection.answer(rpc_id, permission_outcome(None))

    def cancel_held(self, rpc_id: object) -> None:
        if isinstance(rpc_id, RequestId):
            self._release(rpc_id, is_wanted=False)

    def open(self, rpc_id: RequestId, params: Json, *, lacks_folder: bool, is_background: bool) -> PermissionRequest:
        """The agent's own ids start again with each process, so it gets one of ours."""
        request = replace(interpret_permission(_new_id(), params), is_background=is_background)
        if lacks_folder:
            request = replace(request, command="")  # So no rule approves it, and its approval is not remembered.
        self._open[request.id] = (rpc_id, request)
        return request

    def reissue(self) -> list[PermissionRequest]:
        """The open requests under new ids, so that the turn which has lost them can no longer settle them."""
        renamed = [
            (rpc_id, replace(request, id=_new_id(), is_background=True)) for rpc_id, request in self._open.values()
        ]
        self._open = {request.id: (rpc_id, request) for rpc_id, request in renamed}
        return [request for _, request in renamed]

    def decide(self, request_id: str, option_id: str | None, answers: Sequence[str] = ()) -> None:
        if entry := self._open.pop(request_id, None):
            rpc_id, request = entry
            is_offered = any(option.id == option_id for option in request.options)
            self._connection.answer(rpc_id, permission_outcome(option_id if is_offered else None, answers))

    def ids_of(self, rpc_id: object) -> list[str]:
        return [request_id for request_id, entry in self._open.items() if entry[0] == rpc_id]

    def cancel_all(self) -> None:
        for rpc_id in list(self._held):
            self.cancel_held(rpc_id)
        for request_id in list(self._open):
            self.decide(request_id, None)

    def forget_calls(self) -> None:
        self._calls.clear()


def _new_id() -> str:
    return os.urandom(8).hex()


def _merged(known: Json, update: Json) -> Json:
    return known | {key: value for key, value in update.items() if value}
