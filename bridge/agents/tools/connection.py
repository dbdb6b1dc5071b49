"""MCP on one connection, whose conversation is already known."""

import asyncio
import json
from collections.abc import Mapping
from contextlib import suppress

import pybase64
import structlog
from pydantic import ValidationError

from bridge.agents.json_values import object_at, text_at
from bridge.agents.tools.tool import SERVER_NAME, Tool, ToolResult, failure
from bridge.model import Json
from bridge.tasks import Tasks

log = structlog.get_logger()

LINE_BYTES = 1 << 20
CALLS_AT_ONCE = 16
_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
_PARSE_ERROR, _INVALID_REQUEST, _METHOD_NOT_FOUND, _INVALID_PARAMS = -32700, -32600, -32601, -32602
_PROBLEMS_SHOWN = 10


class McpConnection:
    def __init__(
        self, tools: Mapping[str, Tool], conversation_id: int, writer: asyncio.StreamWriter, listed: asyncio.Event
    ) -> None:
        self._listed = listed
        self._tools = tools
        self._conversation_id = conversation_id
        self._writer = writer
        self._tasks = Tasks()
        self._calls: dict[int | str, asyncio.Task[None]] = {}

    async def serve(self, reader: asyncio.StreamReader) -> None:
        """Returns when the agent hangs up. The reader's limit must be `LINE_BYTES`."""
        try:
            with suppress(asyncio.IncompleteReadError, OSError):
                while True:
                    try:
                        await self._receive(await reader.readuntil())
                    except asyncio.LimitOverrunError:
                        await self._refuse_long_line(reader)
                    await asyncio.sleep(0)  # Reading lines that are already buffered never yields.
        finally:
            await self._tasks.close()

    async def _refuse_long_line(self, reader: asyncio.StreamReader) -> None:
        """Clients put the id first or last, so the line's two ends are enough to answer the right request."""
        head, tail = await reader.readexactly(100), b""
        while not tail.endswith(b"\n"):
            try:
                tail = tail[-100:] + await reader.readuntil()
            except asyncio.LimitOverrunError as error:
                tail = await reader.readexactly(error.consumed)
        request_id = None
        for envelope in (head.partition(b'"params"')[0].rstrip(b", ") + b"}", b"{" + tail.rpartition(b",")[2]):
            with suppress(ValueError, RecursionError):
                request_id = object_at(json.loads(envelope)).get("id", request_id)
        await self._fail(request_id, _INVALID_REQUEST, f"A request may have at most {LINE_BYTES} bytes.")

    async def _receive(self, line: bytes) -> None:
        try:
            message = json.loads(line)
        except (ValueError, RecursionError):
            await self._fail(None, _PARSE_ERROR, "That line is not JSON.")
            return
        params = object_at(message, "params")
        match message:
            case {"method": str(method), "id": int(request_id) | str(request_id)}:
                await self._answer(request_id, method, params)
            case {"method": "notifications/cancelled", "params": {"requestId": int(request_id) | str(request_id)}}:
                if call := self._calls.get(request_id):
                    call.cancel()
            case {"method": str()}:
                pass
            case _:
                await self._fail(None, _INVALID_REQUEST, "That line is not a request.")

    async def _answer(self, request_id: int | str, method: str, params: Json) -> None:
        tool = self._tools.get(text_at(params, "name"))
        match method:
            case "initialize":
                wanted = params.get("protocolVersion")
                hello: Json = {
                    "protocolVersion": wanted if wanted in _VERSIONS else _VERSIONS[-1],
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": SERVER_NAME, "version": "1"},
                }
                await self._send(request_id, result=hello)
            case "ping":
                await self._send(request_id, result={})
            case "tools/list":
                await self._send(request_id, result={"tools": [_described(tool) for tool in self._tools.values()]})
                self._listed.set()
            case "tools/call" if not tool:
                await self._fail(request_id, _INVALID_PARAMS, f"No such tool. There are: {', '.join(self._tools)}.")
            case "tools/call" if len(self._tasks) >= CALLS_AT_ONCE:
                busy = failure(f"At most {CALLS_AT_ONCE} calls can run at once. Try again.")
                await self._send(request_id, result=_encoded(busy))
            case "tools/call" if tool:
                call = self._tasks.spawn(self._call(request_id, tool, params.get("arguments") or {}))
                self._calls[request_id] = call
                call.add_done_callback(lambda _: self._calls.pop(request_id, None))
            case _:
                await self._fail(request_id, _METHOD_NOT_FOUND, "Method not found")

    async def _call(self, request_id: int | str, tool: Tool, raw: object) -> None:
        try:
            result = await asyncio.to_thread(_encoded, await self._run(tool, raw))
        except Exception:
            log.exception("task.failed", tool=tool.name)
            result = _encoded(failure(f"{tool.name} failed inside the bridge."))
        with suppress(OSError):
            await self._send(request_id, result=result)

    async def _run(self, tool: Tool, raw: object) -> ToolResult:
        try:
            arguments = tool.arguments.model_validate(raw)
        except ValidationError as error:
            problems = [f"{'.'.join(map(str, each['loc'])) or 'arguments'}: {each['msg']}" for each in error.errors()]
            return failure(f"Wrong arguments. {'; '.join(problems[:_PROBLEMS_SHOWN])}")
        return await tool.call(self._conversation_id, arguments)

    async def _fail(self, request_id: object, code: int, message: str) -> None:
        await self._send(request_id, error={"code": code, "message": message})

    async def _send(self, request_id: object, **body: Json) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        line = json.dumps({"jsonrpc": "2.0", "id": request_id, **body}, ensure_ascii=False)
        self._writer.write(line.encode(errors="replace") + b"\n")
        await self._writer.drain()


def _described(tool: Tool) -> Json:
    return {"name": tool.name, "description": tool.description, "inputSchema": tool.arguments.model_json_schema()}


def _encoded(result: ToolResult) -> Json:
    images = [
        {"type": "image", "mimeType": image.mime_type, "data": pybase64.b64encode_as_string(image.path.read_bytes())}
        for image in result.images
    ]
    return {"content": [{"type": "text", "text": result.text}, *images], "isError": result.is_error}
