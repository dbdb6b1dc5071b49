"""What a person in the chat can do to a turn of Qwen Code, through the real process, on both back ends."""

from dataclasses import asdict, dataclass
from pathlib import Path

import pytest

from adapters.dingtalk.simulator.chat import Chat
from tests.support.fake_model import Call, Shell

SLOW_AGENT = 90


@dataclass
class Desk:
    chat: Chat
    workspace: Path
    settings_file: Path

    async def say(self, words, replies=1):
        """What the robot says next, in one text."""
        await self.chat.text(words)
        return "\n".join([(await self.chat.next_message(SLOW_AGENT)).text for _ in range(replies)])


@pytest.fixture(params=["acp", "daemon"])
async def desk(request, start_bridge, dingtalk, qwen_acp, stopped_daemon):
    if request.param == "acp":
        agent, workspace, home = asdict(qwen_acp), qwen_acp.cwd, Path(qwen_acp.env["HOME"])
    else:
        await stopped_daemon.start()
        agent = {"type": "daemon", "url": stopped_daemon.url, "token": stopped_daemon.token}
        workspace, home = stopped_daemon.workspace, stopped_daemon.workspace.with_name("home")
    await start_bridge({"agents": {"main": agent}})
    return Desk(dingtalk.dm(), workspace, home / ".qwen/settings.json")


async def test_a_command_runs_after_approve_and_not_after_deny(desk, model):
    model.script(Shell("touch refused", narration="Let me see."), Shell("touch allowed", narration="Let me see."))
    assert "touch refused" in await desk.say("make one")
    assert "denied and the agent stopped" in await desk.say("/deny", replies=2)

    assert "touch allowed" in await desk.say("make another")
    assert not (desk.workspace / "allowed").exists()
    assert "tool finished" in await desk.say("/approve")
    assert (desk.workspace / "allowed").exists()
    assert not (desk.workspace / "refused").exists()
    assert not any("Let me see" in message.text for message in desk.chat.messages)


async def test_stop_ends_a_turn_that_is_answering_or_asking(desk, model):
    model.script("a long answer", Shell("touch never"), "still here")
    model.hold(after_words=1)
    await desk.chat.text("go on and on")
    await model.request(1)
    assert "Stopped" in await desk.say("/stop")

    model.release()
    assert "touch never" in await desk.say("make it")
    assert "Stopped" in await desk.say("/stop")
    assert "No such request" in await desk.say("/approve")
    assert await desk.say("hello?") == "still here"
    assert not (desk.workspace / "never").exists()


async def test_a_question_is_answered_by_typing_its_number(desk, model):
    choices = [{"label": label, "description": label} for label in ("Red", "Blue")]
    question = {"question": "Which colour?", "header": "Colour", "options": choices, "multiSelect": False}
    model.script(Call("ask_user_question", {"questions": [question]}), "painted")
    asked = await desk.say("paint it")
    assert "Which colour?" in asked
    assert "2. Blue" in asked
    assert "painted" in await desk.say("2")
    [result] = model.requests[1].tool_results
    assert "Blue" in result
    assert "Red" not in result


async def test_config_from_the_chat_is_only_words_to_the_model(desk, model):
    await desk.say("hello")
    settings = desk.settings_file.read_text()
    assert await desk.say("/config tools.approvalMode=auto-edit") == "saw 0 images"
    assert "/config tools.approvalMode=auto-edit" in model.requests[1].text
    assert desk.settings_file.read_text() == settings
