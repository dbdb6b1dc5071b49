"""The real process between the simulator and real ACP agents, whose model is a fake."""

import asyncio
import re
from dataclasses import asdict, replace

import pytest

from adapters.dingtalk.simulator.records import File
from tests.support.agent_turns import five_pictures
from tests.support.fake_model import Call, SeenImage, Shell
from tests.support.pictures import picture

SLOW_AGENT = 90


@pytest.fixture
def start_with(start_bridge):
    return lambda agent: start_bridge({"agents": {"main": asdict(agent)}, "limits": {"picture_bytes": 2_000_000}})


async def said(chat):
    return (await chat.next_message(SLOW_AGENT)).text


async def test_five_pictures_reach_qwens_model_byte_for_byte_and_in_order(start_with, qwen_acp, dingtalk, model):
    await start_with(qwen_acp)
    pictures, chat = five_pictures(), dingtalk.dm()
    slowest = File(pictures[0][0], dingtalk.robot, gate=asyncio.Event())
    push = await chat.rich_text("compare", slowest, *(data for data, _ in pictures[1:]))
    await dingtalk.until(lambda: sum(download.complete for download in dingtalk.downloads) == 4)
    slowest.gate.set()
    assert await said(chat) == "saw 5 images"
    [request] = model.requests
    assert request.images == [SeenImage.of(*each) for each in pictures]
    assert "\n\ncompare [Image 1]" in request.text
    assert (len(push.acks), len(dingtalk.downloads), len(chat.messages)) == (1, 5, 1)


async def test_qwen_opens_the_workspace_copy_without_an_approval(start_with, qwen_acp, dingtalk, model):
    def read_it(request):
        return Call("read_file", {"file_path": re.findall(r"^\[File 1\] (/\S+)", request.text, re.MULTILINE)[-1]})

    def look_at_it(request):
        return Call("read_file", {"file_path": re.findall(r"^\[Image 1\] (/\S+)", request.text, re.MULTILINE)[-1]})

    bridge, chat = await start_with(qwen_acp), dingtalk.dm()
    model.script(look_at_it, "opened the picture", read_it, "opened the file")
    await chat.rich_text("open this", picture(width=320, height=240))
    assert await said(chat) == "opened the picture"
    assert len(model.requests[1].images) == 1
    await chat.file("notes.txt", b"the kettle is in the shed")
    assert await said(chat) == "opened the file"
    assert "the kettle is in the shed" in model.requests[3].tool_results[0]
    assert not bridge.events("approval.requested")


async def test_a_question_after_a_restart_still_shows_qwens_model_the_picture(start_with, qwen_acp, dingtalk, model):
    bridge, chat, data = await start_with(qwen_acp), dingtalk.dm(), picture()
    model.script("a first answer", "a second answer")
    await chat.rich_text("this is the shed", data)
    assert await said(chat) == "a first answer"
    await bridge.restart()
    await chat.text("what colour is its door?")
    assert await said(chat) == "a second answer"
    assert model.requests[1].all_images == [SeenImage.of(data, "image/png")]
    assert "a first answer" in model.requests[1].all_text


async def test_opencode_takes_pictures_and_an_approval_and_resumes(start_with, opencode_acp, dingtalk, model):
    bridge, chat, pictures = await start_with(opencode_acp), dingtalk.dm(), five_pictures()
    await chat.rich_text("compare", *(data for data, _ in pictures))
    assert await said(chat) == "saw 5 images"
    assert model.requests[0].images == [SeenImage.of(*each) for each in pictures]

    await bridge.restart()
    model.script(Shell("touch made"))
    await chat.text("make it")
    assert "touch made" in await said(chat)
    assert not (opencode_acp.cwd / "made").exists()
    await chat.text("/approve")
    assert await said(chat) == "tool finished"
    assert (opencode_acp.cwd / "made").exists()
    assert "saw 5 images" in model.requests[-1].all_text


async def test_qwen_without_credentials_needs_a_login(start_with, qwen_acp, dingtalk):
    env = {**qwen_acp.env, "OPENAI_API_KEY": "", "OPENAI_MODEL": ""}
    bridge, chat = await start_with(replace(qwen_acp, env=env)), dingtalk.dm()
    await chat.text("hello")
    assert "needs to log in" in await said(chat)
    await bridge.wait_log("agent.login_needed", agent="main")
