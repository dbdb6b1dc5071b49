"""What senders see when a daemon is full, or drops their session."""

import pytest

from tests.support.people import digests
from tests.support.pictures import picture
from tests.support.scripted_daemon import ScriptedDaemon


@pytest.fixture
async def daemon(tmp_path):
    daemon = ScriptedDaemon(tmp_path)
    await daemon.start()
    yield daemon
    await daemon.stop()


@pytest.fixture
async def bridge(start_bridge, daemon):
    agent = {"type": "daemon", "url": daemon.url, "token": daemon.token}
    return await start_bridge({"agents": {"main": agent}, "channels": {"team": {"merge_window": 0}}})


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
    await chat.next_message()  # That its history is gone.
    assert (await chat.next_message()).text == "three"
    assert daemon.turns[2].session.id != daemon.turns[0].session.id
