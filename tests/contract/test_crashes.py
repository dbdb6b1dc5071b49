"""A message runs once and its answer arrives, wherever the process is killed."""

import asyncio
import signal

import pytest

from tests.contract.driver import Picture
from tests.support.bridge import shares_bridge
from tests.support.people import Exchange, digests
from tests.support.pictures import picture

pytestmark = [shares_bridge, pytest.mark.slow]


async def assert_nothing_more(chat):
    await chat.say("<<say nothing more>>")
    assert (await chat.next()).text == "nothing more"


async def test_a_redelivered_message_runs_once(stage):
    _, chat = stage.newcomer()
    sent = await stage.recorded(chat.say("<<hold copy>><<say just once>>"))
    await stage.recorded(stage.platform.redeliver(sent), "message.duplicate")
    if "acks" not in stage.platform.cannot:
        await stage.platform.acked(sent, 2)
    stage.agent.release("copy")
    assert (await chat.next()).text == "just once"
    await assert_nothing_more(chat)
    assert len(stage.prompts_with("just once")) == 1


async def test_a_message_that_was_not_acked_before_a_kill_runs_when_it_comes_again(stage):
    stage.needs("acks")
    _, chat = stage.newcomer()
    stage.bridge.send_signal(signal.SIGSTOP)
    sent = await chat.say("<<say second try>>")
    await stage.kill()
    await stage.start()
    await stage.platform.redeliver(sent)
    assert (await chat.next()).text == "second try"
    assert len(stage.prompts_with("second try")) == 1


async def test_a_message_that_was_taken_before_a_kill_runs_once_with_its_picture(stage):
    (_, chat), gate = stage.newcomer(), asyncio.Event()
    await chat.say("<<hold first>>")
    await stage.agent.wait("held", name="first")
    sent = await stage.recorded(chat.say("<<say survived>>", Picture(picture(), gate)))
    if "acks" not in stage.platform.cannot:
        await stage.platform.acked(sent)
    await stage.kill()
    gate.set()
    await stage.start()
    assert "was not run again" in (await chat.next()).text
    assert (await chat.next()).text == "survived"
    await stage.recorded(stage.platform.redeliver(sent), "message.duplicate")
    await assert_nothing_more(chat)
    [prompt] = stage.prompts_with("survived")
    assert Exchange(prompt, []).images == digests(picture())


@pytest.mark.parametrize("shown", [False, True])
async def test_an_answer_that_was_on_its_way_at_a_kill_arrives_once(stage, shown):
    if shown:
        stage.needs("sends_once")
    user, chat = stage.newcomer()
    await chat.say(f"<<hold {user}>><<say kept for {user}>>")
    await stage.agent.wait("held", name=user)
    swallowing = asyncio.create_task(stage.platform.swallow_next_send(shown=shown))
    await asyncio.sleep(0)
    stage.agent.release(user)
    await swallowing
    await stage.kill()
    await stage.start()
    assert (await chat.next()).text == f"kept for {user}"
    await assert_nothing_more(chat)
    assert len(stage.prompts_with(f"kept for {user}")) == 1
