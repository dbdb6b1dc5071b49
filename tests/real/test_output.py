"""What real agents have to say reaches the chat: findings, work in the background, and our tools."""

import signal
import sqlite3
from contextlib import closing
from dataclasses import asdict

import pytest

from bridge.store.sqlite import FILE_NAME
from tests.real.test_controls import SLOW_AGENT, desk  # noqa: F401
from tests.support.core import until
from tests.support.fake_model import BackgroundTask, Call, Shell

FINDINGS = " ".join(f"Finding {number} matters." for number in range(150))


async def test_findings_and_the_result_of_background_work_reach_the_chat(desk, model):  # noqa: F811
    (notes := desk.workspace / "notes.txt").write_text("notes")
    read = {"file_path": str(notes)}
    model.script(Call("read_file", read, "Let me look."), Call("read_file", read, FINDINGS), "That is all.")
    assert await desk.say("analyse it") == f"{FINDINGS}\n\nThat is all."
    assert "DingTalk" in model.requests[0].text

    model.answer = task = BackgroundTask(closing_steps=[Shell("touch closed")])
    await desk.say(task.ASK)
    assert task.STARTED in await desk.say("/approve")
    task.finish()
    assert "touch closed" in (await desk.chat.next_message(SLOW_AGENT)).text
    assert task.RESULT in await desk.say("/approve")
    assert (desk.workspace / "closed").exists()


async def test_qwen_code_sends_a_message_and_a_file_unasked(start_bridge, dingtalk, qwen_acp, model):
    await start_bridge({"agents": {"main": asdict(qwen_acp)}})
    (qwen_acp.cwd / "report.pdf").write_bytes(b"%PDF")
    calls = [("send_message", {"text": "Half"}), ("send_file", {"path": "report.pdf"}), ("send_file", {"path": "../x"})]
    model.script(*(Call(f"mcp__dingbridge__{tool}", arguments) for tool, arguments in calls), "Done")
    await (chat := dingtalk.dm()).text("send it")
    half, file, done = [await chat.next_message(SLOW_AGENT) for _ in range(3)]
    assert (half.text, file.upload.data, done.text) == ("Half", b"%PDF", "Done")
    results = [request.tool_results[0] for request in model.requests[1:4]]
    assert "Delivered" in results[0] and "Delivered" in results[1] and "outside the" in results[2]


async def test_opencode_keeps_the_tools_after_new_in_a_private_workspace(start_bridge, dingtalk, opencode_acp, model):
    await start_bridge({"agents": {"main": asdict(opencode_acp) | {"workspace": "private"}}})
    steps, chat = [], dingtalk.dm()
    model.answer = lambda request: steps.pop() if request.tools and steps else "Done"
    for words in ("first", "second"):
        steps.append(Call("dingbridge_send_message", {"text": words}))
        await chat.text("tell me")
        assert [(await chat.next_message(SLOW_AGENT)).text[:6] for _ in range(2)] == [words, "Done"]
        await chat.text("/new")
        await chat.next_message()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
async def test_what_was_written_outlives_the_process(start_bridge, dingtalk, how):
    bridge = await start_bridge({"shutdown_grace": 0.1})
    await (chat := dingtalk.dm()).text(f"<<say {FINDINGS}>><<tool ls>><<hold>>")
    await bridge.agent.wait("held")
    with closing(sqlite3.connect(bridge.state_dir / FILE_NAME)) as db:
        await until(lambda: db.execute("SELECT answer FROM turns").fetchall() == [(FINDINGS,)])
    await bridge.stop(how)
    await bridge.start()
    assert (await chat.next_message()).text == FINDINGS
    assert "interrupted" in (await chat.next_message()).text
