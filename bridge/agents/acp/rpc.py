"""JSON-RPC 2.0, one message per line."""

import asyncio
import itertools
import json
import socket
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Protocol

from bridge.agents.events import AgentError
from bridge.agents.json_values import object_at, text_at
from bridge.model import Json

AUTH_REQUIRED = -32000
NOT_FOUND = -32002
METHOD_NOT_FOUND = -32601
_WAITING_LINES = 10_000
# Yielding after every piece would starve the one pipe that all chats share whenever downloads keep the loop busy.
_WRITE_WITHOUT_YIELDING = 0.002

RequestId = int | float | str


class RpcError(Exception):
    """The agent answered with an error. Its words may quote anything."""

    def __init__(self, error: object) -> None:
        data = object_at(error, "data")
        said = [text_at(error, "message"), text_at(error, "data"), text_at(data, "details"), text_at(data, "message")]
        said += [text_at(data, "error"), text_at(data.get("error"), "message")]
        self.code = object_at(error).get("code")
        self.words = " ".join(dict.fromkeys(filter(None, said)))
        super().__init__("the agent answered with an error")


@dataclass(slots=True)
class RpcCall:
    """A request. `outcome` gets the result or the failure as a value, so that nobody has to collect it."""

    id: int
    outcome: asyncio.Future[Json | RpcError | AgentError] = field(default_factory=asyncio.Future)
    sent: bool = False

    def settle(self, outcome: Json | RpcError | AgentError) -> None:
        if not self.outcome.done():
            self.outcome.set_result(outcome)


class Listener(Protocol):
    def on_notification(self, method: str, params: Json) -> None: ...

    def on_request(self, request_id: RequestId, method: str, params: Json) -> None: ...

    def on_noise(self, line: str) -> None: ...

    def abort(self, reason: str) -> None: ...


def encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


class RpcConnection:
    """One task writes every line, in order and to its end, so that no caller's cancellation can cut one."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._ids = itertools.count(1)
        self._calls: dict[int, RpcCall] = {}
        self._lines: asyncio.Queue[tuple[Iterable[bytes], RpcCall | None]] = asyncio.Queue(_WAITING_LINES)
        self._closed: AgentError | None = None

    def call(self, method: str, params: Json) -> RpcCall:
        return self.stream(lambda call: [_line(id=call.id, method=method, params=params)])

    def stream(self, pieces: Callable[[RpcCall], Iterable[bytes]]) -> RpcCall:
        """Sends a request whose line is made while it is written. One that is settled before its turn never leaves."""
        call = RpcCall(next(self._ids))
        if self._closed:
            call.settle(self._closed)
        else:
            self._calls[call.id] = call
            call.outcome.add_done_callback(lambda _: self._calls.pop(call.id))
            self._queue(pieces(call), call)
        return call

    def notify(self, method: str, params: Json) -> None:
        self._queue([_line(method=method, params=params)])

    def answer(self, request_id: RequestId, result: Json) -> None:
        self._queue([_line(id=request_id, result=result)])

    def refuse(self, request_id: RequestId) -> None:
        self._queue([_line(id=request_id, error={"code": METHOD_NOT_FOUND, "message": "Method not found"})])

    def _queue(self, pieces: Iterable[bytes], call: RpcCall | None = None) -> None:
        try:
            self._lines.put_nowait((pieces, call))
        except asyncio.QueueFull:
            self._listener.abort("it does not keep up with its input")

    async def write(self, sink: socket.socket, stall_timeout: float) -> None:
        """Returns only if the agent has closed its input or stopped reading it."""
        loop = asyncio.get_running_loop()
        while True:
            pieces, call = await self._lines.get()
            if call:
                if call.outcome.done():
                    continue
                call.sent = True
            yield_at = time.monotonic() + _WRITE_WITHOUT_YIELDING
            for piece in pieces:
                try:
                    async with asyncio.timeout(stall_timeout):
                        await loop.sock_sendall(sink, piece)
                except TimeoutError:
                    return self._listener.abort(f"it read none of its input for {stall_timeout:g} s")
                except OSError:
                    return None
                if time.monotonic() >= yield_at:
                    await asyncio.sleep(0)
                    yield_at = time.monotonic() + _WRITE_WITHOUT_YIELDING
            await asyncio.sleep(0)

    def receive(self, line: str) -> None:
        try:
            message = json.loads(line)
        except (ValueError, RecursionError):
            message = None
        match message:
            case {"method": str(method), "id": int(request_id) | float(request_id) | str(request_id)}:
                self._listener.on_request(request_id, method, object_at(message, "params"))
            case {"method": str(method)}:
                self._listener.on_notification(method, object_at(message, "params"))
            case {"id": int(call_id)} if "result" in message or "error" in message:
                if call := self._calls.get(call_id):
                    error = message.get("error")
                    call.settle(object_at(message, "result") if error is None else RpcError(error))
            case _:
                self._listener.on_noise(line)

    def close(self, reason: str) -> None:
        """Fails every open call, and every later one."""
        self._closed = AgentError("unavailable", reason)
        for call in self._calls.values():
            call.settle(AgentError("crashed" if call.sent else "unavailable", reason))


def _line(**message: object) -> bytes:
    return encode({"jsonrpc": "2.0", **message}) + b"\n"
