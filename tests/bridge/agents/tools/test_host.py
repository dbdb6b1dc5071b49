import asyncio
import base64
import gc
import json
import os
from contextlib import asynccontextmanager

import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client
from pydantic import BaseModel

from bridge.agents.acp.bridge import AcpBridge
from bridge.agents.protocol import SessionSpec
from bridge.agents.tools import host as host_module
from bridge.agents.tools.connection import CALLS_AT_ONCE, LINE_BYTES
from bridge.agents.tools.host import CONNECTIONS_PER_CONVERSATION, UNIDENTIFIED_CONNECTIONS, ToolHost
from bridge.agents.tools.relay import PORT_VARIABLE, TOKEN_VARIABLE
from bridge.agents.tools.tool import Tool, ToolResult
from bridge.settings import AcpSettings
from tests.support.agent_turns import launcher, prompt_images, run_turn, sha256, until
from tests.support.scripted_agent import ScriptedAgent


class Arguments(BaseModel):
    number: int = 0


@pytest.fixture
def images(tmp_path):
    return prompt_images(tmp_path, [(os.urandom(2_000_000), "image/png")])


@pytest.fixture
def waiting():
    return set()


@pytest.fixture
async def host(images, waiting):
    async def zoom(conversation_id, arguments):
        return ToolResult(f"图 {arguments.number} of {conversation_id}", images)

    async def wait(_, arguments):
        waiting.add(arguments.number)
        try:
            await asyncio.Future()
        finally:
            waiting.remove(arguments.number)

    async def broken(*_):
        raise KeyError("private")

    host = ToolHost([Tool(call.__name__, "Does it.", Arguments, call) for call in (zoom, wait, broken)])
    yield host
    await host.close()


@pytest.fixture
async def connect(host):
    writers, servers = [], []

    async def connect(token=None):
        servers.append(await host.server_for(1))
        env = servers[-1].env
        reader, writer = await asyncio.open_connection("127.0.0.1", int(env[PORT_VARIABLE]))
        writers.append(writer)
        writer.write((env[TOKEN_VARIABLE] + "\n" if token is None else token).encode())
        return reader, writer

    yield connect
    for writer in writers:
        writer.close()


def send(writer, **message):
    writer.write(json.dumps(message).encode() + b"\n")


async def works(reader, writer):
    send(writer, id="p", method="ping")
    return json.loads(await reader.readline()) == {"jsonrpc": "2.0", "id": "p", "result": {}}


async def is_closed(reader):
    try:
        return await asyncio.wait_for(reader.read(), 3) == b""
    except ConnectionResetError:
        return True


@asynccontextmanager
async def official_client(server):
    parameters = StdioServerParameters(command=server.command[0], args=list(server.command[1:]), env=dict(server.env))
    async with stdio_client(parameters) as streams, ClientSession(*streams) as client:
        await client.initialize()
        yield client


async def test_the_official_client_lists_and_calls_tools_for_its_own_conversation(host, images):
    async with official_client(await host.server_for(1)) as one, official_client(await host.server_for(2)) as two:
        tools = (await one.list_tools()).tools
        assert [tool.name for tool in tools] == ["zoom", "wait", "broken"]
        assert tools[0].input_schema["properties"]["number"]["type"] == "integer"
        for conversation_id, client in enumerate((one, two), 1):
            text, image = (await client.call_tool("zoom", {"number": 7})).content
            assert text.text == f"图 7 of {conversation_id}"
            assert base64.b64decode(image.data) == images[0].path.read_bytes()
        wrong = await one.call_tool("zoom", {"number": "seven"})
        assert wrong.is_error and "number: Input should be a valid integer" in wrong.content[0].text
        failed = await one.call_tool("broken")
        assert (failed.is_error, failed.content[0].text) == (True, "broken failed inside the bridge.")
        with pytest.raises(Exception, match="No such tool"):
            await one.call_tool("other")
        with pytest.raises(Exception, match="at most"):
            await one.call_tool("zoom", {"number": "7" * 3 * LINE_BYTES})
        assert not (await one.call_tool("zoom")).is_error


async def test_a_wrong_missing_or_forgotten_token_opens_nothing(host, connect, monkeypatch):
    token = (server := await host.server_for(1)).env[TOKEN_VARIABLE]
    assert token not in repr(server)
    assert await is_closed((await connect("0" * len(token) + "\n"))[0])
    assert await works(*(known := await connect()))
    host.forget(1)
    assert await is_closed(known[0])
    assert await is_closed((await connect(token + "\n"))[0])
    monkeypatch.setattr(host_module, "TOKEN_WAIT", 0.01)
    assert await is_closed((await connect(""))[0])


async def test_a_token_lasts_as_long_as_its_session_and_no_longer(host, connect, tmp_path):
    settings = AcpSettings(command=ScriptedAgent(tmp_path / "agent").command(), cwd=tmp_path)
    backend = AcpBridge("main", settings, launcher(settings.command, tmp_path, {}))

    async def token():
        return (await host.server_for(4)).env[TOKEN_VARIABLE]

    try:
        address = (await backend.open_session(SessionSpec(tool_servers=(await host.server_for(4),)))).address
        first = await token()
        gc.collect()
        assert await token() == first
        await backend.release(address)
        await asyncio.sleep(0)
        gc.collect()
        assert await is_closed((await connect(first + "\n"))[0])
    finally:
        await backend.close()


@pytest.mark.parametrize(("token", "limit"), [("", UNIDENTIFIED_CONNECTIONS), (None, CONNECTIONS_PER_CONVERSATION)])
async def test_the_oldest_connection_gives_way(connect, token, limit):
    connections = [await connect(token) for _ in range(limit + 1)]
    assert await is_closed(connections[0][0])
    assert await works(*await connect())


async def test_bad_lines_are_answered_and_the_connection_goes_on(connect):
    reader, writer = await connect()
    long = {"method": "tools/call", "params": {"name": "x" * 2 * LINE_BYTES}, "id": 5}
    for line, request_id, code in [("{", None, -32700), ("[]", None, -32600), (json.dumps(long), 5, -32600)]:
        writer.write(line.encode() + b"\n")
        reply = json.loads(await reader.readline())
        assert (reply["id"], reply["error"]["code"]) == (request_id, code)
    assert await works(reader, writer)


async def test_calls_are_bounded_and_end_when_the_agent_gives_up(connect, waiting):
    reader, writer = await connect()
    for number in range(CALLS_AT_ONCE + 1):
        send(writer, id=number, method="tools/call", params={"name": "wait", "arguments": {"number": number}})
    refused = json.loads(await reader.readline())
    assert (refused["id"], refused["result"]["isError"], len(waiting)) == (CALLS_AT_ONCE, True, CALLS_AT_ONCE)
    send(writer, method="notifications/cancelled", params={"requestId": 3})
    await until(lambda: 3 not in waiting)
    writer.close()
    await until(lambda: not waiting)


async def test_an_agent_calls_a_tool_through_its_session(host, images, tmp_path):
    agent = ScriptedAgent(tmp_path / "agent")
    settings = AcpSettings(command=agent.command(), cwd=tmp_path)
    backend = AcpBridge("main", settings, launcher(settings.command, tmp_path, {}))
    try:
        session = await backend.open_session(SessionSpec(tool_servers=(await host.server_for(4),)))
        await run_turn(backend, session, '<<mcp zoom {"number": 2}>>')
    finally:
        await backend.close()
    result = await agent.wait("tool_result", text="图 2 of 4", is_error=False)
    assert [image["sha256"] for image in result["images"]] == [sha256(images[0])]
