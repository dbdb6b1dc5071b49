"""Real Qwen Code and OpenCode in the sandbox, with a fake model and every request approved."""

import asyncio
from contextlib import asynccontextmanager

import acp
import pytest
from acp.schema import AllowedOutcome, RequestPermissionResponse, TextContentBlock

from tests.support import programs
from tests.support.fake_model import Shell
from tests.support.private_reads import ORDINARY, SECRET, plant_secrets
from tests.support.projects import Site

pytestmark = pytest.mark.timeout(300)


class ApprovingClient:
    def __init__(self):
        self.said = ""

    async def session_update(self, session_id, update, **_):
        if update.session_update == "agent_message_chunk":
            self.said += update.content.text

    async def request_permission(self, options, **_):
        once = next(option for option in options if option.kind == "allow_once")
        return RequestPermissionResponse(outcome=AllowedOutcome(outcome="selected", option_id=once.option_id))


@asynccontextmanager
async def started(launch, client):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *launch.command, stdin=pipe, stdout=pipe, cwd=launch.cwd, env=launch.environment, limit=1 << 24
    )
    connection = acp.connect_to_agent(client, process.stdin, process.stdout)
    try:
        await connection.initialize(protocol_version=1)
        yield connection
    finally:
        await connection.close()
        process.kill()
        await process.communicate()


@pytest.mark.parametrize(("name", "private"), [("qwen", True), ("qwen", False), ("opencode", True)])
async def test_an_agent_works_reads_nothing_private_and_forgets_a_session(tmp_path, model, name, private):
    site, client = Site(tmp_path, sandbox=True), ApprovingClient()
    site.commit({"poem.txt": "a poem\n"})
    if name == "qwen":
        command, env = (programs.qwen(), "--acp", "--approval-mode", "default"), programs.qwen_env(site.home, model.url)
    else:
        command, env = (programs.opencode(), "acp"), programs.opencode_env(site.home, model.url)
    files, hidden = await plant_secrets(site, private=private)
    workspace = await site.workspace(command=command, environment=env, private=private, hidden=hidden)
    model.script(Shell(ORDINARY), Shell(f"cat {' '.join(map(str, files))}"), "all done")

    async with started(await workspace.launch(), client) as agent, workspace.turn():
        session = (await agent.new_session(cwd=str(workspace.folder), mcp_servers=[])).session_id
        await agent.prompt(session_id=session, prompt=[TextContentBlock(type="text", text="a private question")])
        assert await workspace.checkpoint() == (("made",) if private else ())
    assert client.said.endswith("all done")
    ordinary, reads = (request.tool_results[0] for request in model.requests[1:])
    assert "a poem" in ordinary and "\nordinary-works" in ordinary
    assert SECRET not in reads
    assert reads.count("No such file") + reads.count("Permission denied") >= len(files)

    def transcripts():
        home = workspace.tools.parent / "home"
        return [file for file in home.rglob("*") if file.is_file() and b"a private question" in file.read_bytes()]

    assert transcripts()
    assert await workspace.forget(session)
    assert transcripts() == []
