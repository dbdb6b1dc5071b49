"""Our MCP server, as the model behind a real agent gets it."""

import pytest
from pydantic import BaseModel

from bridge.agents.acp.bridge import AcpBridge
from bridge.agents.events import PermissionRequest
from bridge.agents.protocol import SessionSpec
from bridge.agents.tools.host import ToolHost
from bridge.agents.tools.qwen_defaults import write_qwen_defaults
from bridge.agents.tools.tool import Tool, ToolResult
from bridge.settings import AcpSettings
from tests.support.agent_turns import RunningTurn, launcher, prompt_images
from tests.support.fake_model import Call, SeenImage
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
    for number, own in enumerate(servers):
        session = await backend.open_session(SessionSpec(tool_servers=own))
        await zooms_unasked(backend, session, model, Call("mcp__dingbridge__zoom", {"number": 3}), number)
        assert "mcp__dingbridge__zoom" in model.requests[-2].tools
