"""Real agents that are named by a plain command, with nothing else set."""

import json
import shlex
from pathlib import Path

import pytest

from tests.support.bridge import DINGBRIDGE, clean_environment, run_command
from tests.support.fake_model import Shell
from tests.support.projects import write

pytestmark = pytest.mark.timeout(300)

SLOW_AGENT = 120


@pytest.mark.parametrize("sandbox", [True, False])
async def test_opencode_asks_and_keeps_the_operators_own_rules(start_bridge, dingtalk, opencode_acp, model, sandbox):
    config = json.loads(opencode_acp.env["OPENCODE_CONFIG_CONTENT"])
    del config["permission"]
    env = opencode_acp.env | {"OPENCODE_CONFIG_CONTENT": json.dumps(config)}
    rules = '{"permission": {"bash": {"mkdir *": "deny", "touch free": "allow"},}} // Mine.'
    write(Path(env["HOME"]), {".config/opencode/opencode.jsonc": rules})
    steps = [Shell("touch asked"), Shell("touch free"), Shell("mkdir denied")]
    model.answer = lambda _: steps.pop() if steps else "Done."
    table = {"command": opencode_acp.command, "cwd": opencode_acp.cwd, "env": env, "sandbox": sandbox}
    await start_bridge({"agents": {"main": table}})
    chat = dingtalk.dm()
    await chat.text("Go on.")
    assert "touch asked" in (await chat.next_message(SLOW_AGENT)).text
    assert [path.name for path in opencode_acp.cwd.glob("[!.]*")] == ["free"]


async def test_the_demo_keeps_a_real_agent_from_the_operators_files(qwen_acp, model, tmp_path):
    write(tmp_path, {"private.txt": "the operator's own", "note.txt": "hello"})
    model.answer = lambda request: "Done." if request.tool_results else Shell(f"cat {tmp_path}/private.txt")
    words = ["demo", "note.txt", "--agent", shlex.join(qwen_acp.command)]
    result = await run_command(*DINGBRIDGE, *words, env=clean_environment(**qwen_acp.env), cwd=tmp_path, timeout=200)
    assert result.code == 0, result.stdout
    assert "No such file" in model.requests[-1].all_text
