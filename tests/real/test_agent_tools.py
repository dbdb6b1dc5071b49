"""Our MCP server, as the model behind a real agent gets it."""

import json
from dataclasses import replace

import pytest
from pydantic import BaseModel

from bridge.agents.acp.bridge import AcpBridge
from bridge.agents.events import PermissionRequest
from bridge.agents.protocol import SessionSpec
from bridge.agents.tools.host import ToolHost
from bridge.agents.tools.qwen_defaults import write_qwen_defaults
from bridge.agents.tools.tool import Tool, ToolResult
from bridge.settings import AcpSettings
from tests.support.agent_turns import RunningTurn, launcher, prompt_images, run_turn
from tests.support.fake_model import Call, SeenImage, Shell
from tests.support.pictures import picture

DETAIL = (picture("PNG"), "image/png")


class Arguments(BaseModel):
    number: int


@pytest.fixture
async def start(tmp_path):
    async def zoom(conversation_id, arguments):
        return ToolResult(f"picture {arguments.number} of {conversation_id}", prompt_images(tmp_path, [DETAIL]))

    host, started = ToolHost([Tool("zoom", "Shows a detail.", Arguments, zoom)]), []

    async def start(agent, env):
        settings = AcpSettings(command=agent.command, cwd=agent.cwd)
        started.append(AcpBridge("main", settings, launcher(agent.command, agent.cwd, agent.env | env)))
        return started[-1], [(await host.server_for(number),) for number in (0, 1)]

    yield start
    for backend in started:
        await backend.close()
    await host.close()


async def zooms_unasked(backend, session, model, step, conversation_id):
    model.script(step)
    async for event in RunningTurn(backend, session, "look").stream:
        assert not isinstance(event, PermissionRequest)
    assert f"picture 3 of {conversation_id}" in model.requests[-1].tool_results[0]
    assert model.requests[-1].images == [SeenImage.of(*DETAIL)]


async def test_qwen_code_offers_the_tools_from_the_first_prompt(start, qwen_acp, model, tmp_path):
    backend, servers = await start(qwen_acp, write_qwen_defaults(tmp_path / "defaults.json", ["zoom"], qwen_acp.env))
    slow = [replace(own, command=("/bin/sh", "-c", 'sleep 1; exec "$@"', "sh", *own.command)) for (own,) in servers]
    sessions = [
        await backend.open_session(SessionSpec(tool_servers=(slow[plans],), plans=plans)) for plans in (False, True)
    ]
    for number, session in reversed(list(enumerate(sessions))):
        await zooms_unasked(backend, session, model, Call("mcp__dingbridge__zoom", {"number": 3}), number)
        assert "mcp__dingbridge__zoom" in model.requests[-2].tools


async def test_qwen_code_needs_no_approval_for_them_without_our_defaults(start, qwen_acp, model):
    backend, servers = await start(qwen_acp, {})
    session = await backend.open_session(SessionSpec(tool_servers=servers[1]))
    model.script(Call("tool_search", {"query": "select:mcp__dingbridge__zoom"}))
    call = Call("tool_call", {"name": "mcp__dingbridge__zoom", "arguments": {"number": 3}})
    await zooms_unasked(backend, session, model, call, 1)


async def test_opencode_never_gives_a_session_the_tools_of_another(start, opencode_acp, model, tmp_path):
    config = json.loads(opencode_acp.env["OPENCODE_CONFIG_CONTENT"]) | {"permission": {"*": "ask"}}
    backend, servers = await start(opencode_acp, {"OPENCODE_CONFIG_CONTENT": json.dumps(config)})
    (elsewhere := tmp_path / "elsewhere").mkdir()
    first = await backend.open_session(SessionSpec(tool_servers=servers[0]))
    apart = await backend.open_session(SessionSpec(tool_servers=servers[1], folder=elsewhere))
    for number, session in enumerate((first, apart)):
        assert session.has_tools
        await zooms_unasked(backend, session, model, Call("dingbridge_zoom", {"number": 3}), number)

    model.script(Shell("dingbridge_zoom"))
    request = await RunningTurn(backend, apart, "go").until(PermissionRequest)
    assert (request.command, request.folder) == ("dingbridge_zoom", str(elsewhere))

    beside = await backend.open_session(SessionSpec(tool_servers=servers[1]))
    assert not beside.has_tools
    for session in (first, beside):
        await run_turn(backend, session, "hello")
        assert "dingbridge_zoom" not in model.requests[-1].tools


async def test_opencode_keeps_a_model_and_planning_to_their_session(start, opencode_acp, model):
    config = json.loads(opencode_acp.env["OPENCODE_CONFIG_CONTENT"])
    config["provider"]["fake"]["models"]["other"] = {}
    backend, _ = await start(opencode_acp, {"OPENCODE_CONFIG_CONTENT": json.dumps(config)})
    chosen = await backend.open_session(SessionSpec(model="fake/other", plans=True))
    assert (chosen.plans, chosen.model, len(chosen.models)) == (True, "fake/other", 2)
    write = Call("write", {"filePath": str(opencode_acp.cwd / "notes.txt"), "content": "x"})
    model.script(write)
    await run_turn(backend, chosen, "go")
    assert model.requests[-1].model == "other" and not (opencode_acp.cwd / "notes.txt").exists()
    await run_turn(backend, await backend.open_session(SessionSpec()), "hello")
    assert model.requests[-1].model == "m"
    await backend.release(chosen.address)
    resumed = await backend.open_session(SessionSpec(resume=chosen.address.id, model="fake/other"))
    model.script(write)
    request = await RunningTurn(backend, resumed, "go").until(PermissionRequest)
    assert (request.paths, model.requests[-1].model) == ((write.arguments["filePath"],), "other")
