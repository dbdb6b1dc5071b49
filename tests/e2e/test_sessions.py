"""What senders see when a daemon is full, or a back end drops their session."""

import pytest

from tests.support.people import digests
from tests.support.pictures import picture

CHANNEL = {"merge_window": 0, "agent_commands": ["stats"]}


@pytest.fixture
async def bridge(start_bridge, daemon):
    return await start_bridge({"agents": {"main": daemon.agent_config}, "channels": {"team": CHANNEL}})


async def test_a_sender_is_told_of_a_wait_for_a_session(bridge, daemon, dingtalk):
    daemon.cap, second = 1, dingtalk.dm("second")
    await dingtalk.dm("first").text("<<hold first>><<say one>>")
    await daemon.turn()
    await second.text("<<say two>>")
    assert "in the queue" in (await second.next_message()).text
    daemon.release("first")
    assert (await second.next_message()).text == "two"


async def test_a_session_that_was_dropped_unnoticed_gets_its_pictures_again(bridge, daemon, dingtalk):
    chat, shown = dingtalk.dm(), picture()
    await chat.rich_text("<<say one>>", shown)
    assert (await chat.next_message()).text == "one"

    daemon.turns[0].session.unload()
    await chat.text("<<say two>>")
    assert (await chat.next_message()).text == "two"
    assert [image["sha256"] for image in daemon.prompts[1]["images"]] == digests(shown)

    daemon.sessions.clear()
    await chat.text("<<say three>>")
    assert (await chat.next_message()).text == "three"
    assert daemon.turns[2].session.id != daemon.turns[0].session.id
    assert [image["sha256"] for image in daemon.prompts[2]["images"]] == digests(shown)


async def test_a_session_that_is_lost_after_an_agent_command_is_replaced(bridge, daemon, dingtalk):
    chat = dingtalk.dm()
    for text, mishap in (("<<say one>>", lambda: daemon.turns[0].session.unload()), ("/stats", daemon.sessions.clear)):
        await chat.text(text)
        await chat.next_message()
        mishap()
    await chat.text("<<say three>>")
    assert (await chat.next_message()).text == "three"


@pytest.mark.parametrize("on_daemon", [False, True])
async def test_pictures_come_again_even_if_an_agent_command_is_first(start_bridge, daemon, dingtalk, on_daemon):
    agents = {"main": daemon.agent_config} if on_daemon else {}
    bridge = await start_bridge({"agents": agents, "channels": {"team": CHANNEL}})
    chat, shown = dingtalk.dm(), picture()
    await chat.rich_text("<<say one>>", shown)
    await chat.next_message()
    if on_daemon:
        daemon.turns[0].session.unload()
    else:
        await bridge.restart()
    for text in ("/stats <<say two>>", "<<say three>>"):
        await chat.text(text)
        await chat.next_message()
    prompts = daemon.prompts if on_daemon else bridge.agent.records("prompt")
    assert [[image["sha256"] for image in prompt["images"]] for prompt in prompts[1:]] == [[], digests(shown)]
