"""What a `SessionSpec` asks for, as the model behind real Qwen Code gets it."""

import json
import sys
from dataclasses import replace
from pathlib import Path

from bridge.agents.acp.bridge import AcpBridge
from bridge.agents.protocol import SessionSpec, ToolServer
from bridge.settings import AcpSettings
from tests.support.agent_turns import launcher, run_turn, until

NOTES_ITS_START = "import os, sys; open(sys.argv[1], 'a').write(os.environ['WORD'])"


async def test_a_new_and_a_resumed_session_get_their_model_and_start_their_tools(qwen_acp, model, tmp_path):
    saved = Path(qwen_acp.env["HOME"], ".qwen/settings.json")
    offered = [{"id": name, "baseUrl": model.url, "envKey": "OPENAI_API_KEY"} for name in ("qwen3-vl-plus", "other")]
    saved.write_text(json.dumps(json.loads(saved.read_text()) | {"modelProviders": {"openai": offered}}))
    (starts := tmp_path / "starts").touch()
    settings = AcpSettings(command=qwen_acp.command, cwd=qwen_acp.cwd)
    launch = launcher(qwen_acp.command, qwen_acp.cwd, qwen_acp.env)
    backend, spec = AcpBridge("main", settings, launch, 1, keeps_shared_process=False), SessionSpec("ann")
    try:
        for word, chosen in (("new", "other"), ("resumed", "qwen3-vl-plus")):
            tools = ToolServer("notes", (sys.executable, "-c", NOTES_ITS_START, str(starts)), {"WORD": word})
            session = await backend.open_session(replace(spec, model=chosen, tool_servers=(tools,)))
            await run_turn(backend, session, "hello")
            assert (session.resumed, model.requests[-1].model) == (word == "resumed", chosen)
            await until(lambda word=word: word in starts.read_text())
            assert "model" not in json.loads(saved.read_text())
            assert await backend.stop_process("ann")
            spec = replace(spec, resume=session.address.id)
    finally:
        await backend.close()
