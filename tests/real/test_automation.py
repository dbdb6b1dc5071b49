"""Turns that start by themselves, with Qwen Code in the sandbox, and a wait that lasts through a restart."""

import asyncio

import pytest

from tests.support import programs
from tests.support.console import TOKEN, Console
from tests.support.fake_model import Call, Shell
from tests.support.hooks import call_hook, form, hook_to
from tests.support.pictures import picture
from tests.support.projects import POEM, Site

pytestmark = pytest.mark.timeout(300)

SLOW_AGENT = 120


async def approving(chat):
    """Approves the next request, and gives its text and the answer that follows."""
    request = await chat.next_message(SLOW_AGENT)
    await chat.text("/approve")
    while (answer := await chat.next_message(SLOW_AGENT)).kind != "markdown":
        assert "(ref. " not in answer.text
    return request.text, answer.text


async def test_a_schedule_made_in_words_and_a_hook_run_in_the_sandbox_with_approvals(
    tmp_path, start_bridge, dingtalk, model
):
    site = Site(tmp_path)
    site.commit({"poem.txt": POEM})
    agent = {"command": [programs.qwen(), "--acp"], "cwd": site.project, "workspace": None, "sandbox": None}
    config = {"agents": {"main": agent}, "http": {"token": TOKEN}, "hooks": {"ci": hook_to(user="ann")}}
    chat = dingtalk.dm("ann")
    bridge = await start_bridge(config, env=programs.qwen_env(site.home, model.url))
    look = Shell(f"echo run >> runs.txt; wc -l runs.txt; cat {bridge.config_path}")

    model.script(Call("mcp__dingbridge__schedule", {"when": "in 1s", "text": "数一数"}), "Set.", look, "Counted.")
    await chat.text("一秒后数一数")
    request, answer = await approving(chat)
    assert ("数一数" in request, answer) == (True, "Set.")
    request, answer = await approving(chat)
    assert ("runs.txt" in request, answer.split()[:5]) == (True, ["⏰", "Schedule", "1:", "数一数", "Counted."])
    assert "1 runs.txt" in model.requests[-1].tool_results[-1]

    model.script(Shell(f"echo hook >> runs.txt; wc -l runs.txt; cat {bridge.config_path}"), "Explained.")
    assert (await call_hook(bridge, "ci", form(log="ENOSPC", shot=("a.png", picture())))).status == 202
    assert "Explained." in (await approving(chat))[1]
    last = model.requests[-1]
    assert ("> log: ENOSPC" in last.all_text, len(model.requests[-2].images)) == (True, 1)
    assert [each in last.tool_results[-1] for each in ("2 runs.txt", "No such file")] == [True, True]
    assert not (site.project / "runs.txt").exists()

    [listed] = (await Console(bridge).get("/api/conversations")).json["conversations"]
    page = (await Console(bridge).get(f"/conversations/{listed['id']}")).text
    assert [f'"badge">{origin}<' in page for origin in ("Schedule", "Hook")] == [True, True]
    await chat.text("/usage")
    assert "turns 3" in (await chat.next_message()).text


async def test_ask_waits_through_a_restart(start_bridge, dingtalk):
    bridge = await start_bridge({"agents": {"main": {"max_turns": 1}}})
    await dingtalk.dm("ann").text("<<hold first>>")
    await bridge.agent.wait("held")
    dingtalk.dm("bo")
    asking = asyncio.create_task(bridge.cli("ask", "--user", "bo", "--wait", "<<say after all>>"))
    await bridge.wait_log("message.received", 2)
    await bridge.cli("channel", "status")  # By its end, `ask` has its reference.
    await bridge.restart(kill=True)
    done = await asking
    assert (done.code, done.stdout, done.stderr) == (0, "after all\n", "")


async def test_revoking_a_pairing_ends_that_persons_schedules(start_bridge, dingtalk):
    bridge, chat = await start_bridge({"channels": {"team": {"allow_users": []}}}), dingtalk.dm("ann")
    await chat.text("hello")
    await chat.next_message()
    [request] = (await bridge.cli("pairing", "list", "--json")).json()
    await bridge.cli("pairing", "approve", request["code"])
    await chat.text("/schedule every 1d check")
    await bridge.wait_log("schedule.made")
    await bridge.cli("pairing", "revoke", "ann")
    await bridge.wait_log("schedule.ended", reason="revoked")
