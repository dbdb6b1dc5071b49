"""Redeliveries, restarts, and agents that crash or hang."""

import asyncio
import signal

import psutil
import pytest

from tests.support.bridge import DINGBRIDGE, run_command
from tests.support.people import digests
from tests.support.pictures import picture

pytestmark = pytest.mark.slow


async def test_a_redelivered_message_is_acked_each_time_and_runs_once(bridge, dingtalk):
    chat = dingtalk.dm()
    sent = await chat.text("<<hold>><<say once>>")
    await bridge.agent.wait("held")
    await dingtalk.redeliver(sent, same_frame_id=True)
    await dingtalk.redeliver(sent)
    await dingtalk.acked(sent, 3)
    bridge.agent.release()
    await bridge.wait_log("reply.sent")
    await bridge.restart()
    await dingtalk.redeliver(sent)
    await dingtalk.acked(sent, 4)
    await chat.text("<<say next>>")
    await dingtalk.until(lambda: len(chat.messages) == 2)
    assert [message.text for message in chat.messages] == ["once", "next"]
    assert len(bridge.agent.prompts) == 2


async def test_after_a_kill_the_queued_turn_runs_and_the_running_one_waits_to_be_asked(bridge, dingtalk):
    chat, gate = dingtalk.dm(), asyncio.Event()
    await chat.text("<<hold>><<say the first>>")
    agent = psutil.Process((await bridge.agent.wait("held"))["pid"])
    await dingtalk.acked(await chat.rich_text("<<say the second>>", dingtalk.host(picture(), gate=gate)))
    await bridge.kill()
    gate.set()
    await bridge.start()
    assert "was not run again" in (await chat.next_message()).text
    assert (await chat.next_message()).text == "the second"
    first, second = bridge.agent.prompts
    bridge.agent.release()
    await chat.text("/retry")
    assert (await chat.next_message()).text == "the first"
    await chat.text("/retry T2")
    assert (await chat.next_message()).text == "the second"
    assert [image["sha256"] for image in second["images"]] == digests(picture())
    assert (second["session"], second["mode"]) == (first["session"], "default")
    assert not agent.is_running() or agent.status() == psutil.STATUS_ZOMBIE


async def test_an_answer_that_was_not_out_yet_is_delivered_after_a_kill(bridge, dingtalk):
    chat = dingtalk.dm()
    dingtalk.hang("webhook")
    await chat.text("<<say kept>>")
    await dingtalk.until(lambda: dingtalk.calls_to("webhook"))
    await bridge.restart(kill=True)
    assert (await chat.next_message()).text == "kept"
    assert len(bridge.agent.prompts) == 1


async def test_the_first_turn_after_a_resume_carries_the_latest_pictures_again(bridge, dingtalk):
    chat, shots = dingtalk.dm(), [picture(seed=seed) for seed in range(3)]
    for batch in (shots[:1], shots[1:]):
        await chat.rich_text("<<say seen>>", *batch)
        await chat.next_message()
    await bridge.restart()
    for _ in range(2):
        await chat.text("and now? <<say still>>")
        assert (await chat.next_message()).text == "still"
    *_, resumed, later = bridge.agent.prompts
    assert [image["sha256"] for image in resumed["images"]] == digests(*shots[1:])
    assert "([Image 1] [Image 2]: sent earlier and attached again" in resumed["text"]
    assert "([Image 3]: sent earlier; address only.)" in resumed["text"]
    assert (later["images"], later["text"]) == ([], "and now? <<say still>>")


async def test_a_session_that_cannot_be_resumed_is_replaced_by_one_with_a_recap(bridge, dingtalk):
    chat = dingtalk.dm()
    await chat.text("<<say one>>")
    await chat.next_message()
    bridge.agent.forget_sessions()
    await bridge.restart()
    await chat.text("<<say two>>")
    assert (await chat.next_message()).text == "two"
    assert "> <<say one>>\n[Your answer]\n> one" in bridge.agent.prompts[1]["context"]


async def test_a_wedged_or_crashed_agent_fails_the_turn_and_serves_the_next(start_bridge, dingtalk):
    bridge = await start_bridge({"agents": {"main": {"turn_timeout": 1, "cancel_timeout": 0.3}}})
    chat = dingtalk.dm()
    await chat.text("<<wedge>>")
    await bridge.agent.wait("wedged")
    await chat.text("<<say served>>")
    assert "silent for too long" in (await chat.next_message()).text
    assert (await chat.next_message()).text == "served"
    await chat.text("<<crash>>")
    assert "exited midway" in (await chat.next_message()).text
    await chat.text("<<say again>>")
    assert (await chat.next_message()).text == "again"


async def test_sigterm_lets_the_running_turn_finish_and_keeps_the_queued_ones(start_bridge, dingtalk):
    bridge = await start_bridge({"agents": {"main": {"max_turns": 1}}})
    chat, other = dingtalk.dm(), dingtalk.dm("other")
    await chat.text("<<hold>><<say finished>>")
    await bridge.agent.wait("held")
    await dingtalk.acked(await chat.text("<<say kept>>"))
    await dingtalk.acked(await other.text("<<say kept too>>"))
    bridge.send_signal(signal.SIGTERM)
    await bridge.wait_log("bridge.stopping")
    bridge.agent.release()
    assert await bridge.exited() == 0
    assert [message.text for message in dingtalk.messages] == ["finished"]
    await bridge.start()
    assert (await other.next_message()).text == "kept too"
    await dingtalk.until(lambda: chat.messages[-1].text == "kept")


async def test_a_second_signal_ends_it_at_once(start_bridge, dingtalk):
    bridge = await start_bridge({"shutdown_grace": 600})
    await dingtalk.dm().text("<<hold>>")
    await bridge.agent.wait("held")
    bridge.send_signal(signal.SIGTERM)
    await bridge.wait_log("bridge.stopping")
    assert await bridge.stop() == 1


async def test_a_second_process_on_the_same_state_is_refused(bridge, dingtalk):
    second = await run_command(*DINGBRIDGE, "run", "--config", bridge.config_path)
    assert (second.code, "already running" in second.stderr) == (1, True)
    assert (await bridge.cli("channel", "status")).code == 0
    assert (len(dingtalk.connections), bridge.state_dir.stat().st_mode & 0o777) == (2, 0o700)


async def test_a_download_outlives_its_stopped_turn_and_a_kill(bridge, dingtalk):
    chat, gate = dingtalk.dm(), asyncio.Event()
    await dingtalk.acked(await chat.rich_text("look", dingtalk.host(picture(), gate=gate)))
    await chat.text("/stop")
    await bridge.wait_log("reply.sent")
    await bridge.kill()
    gate.set()
    await bridge.start()
    assert (await bridge.wait_log("media.downloaded"))["bytes"] == len(picture())


async def test_work_left_for_a_renamed_channel_is_reported_and_kept(bridge, dingtalk):
    chat, team = dingtalk.dm(), bridge.config["channels"]["team"]
    await chat.text("<<hold>>")
    await bridge.agent.wait("held")
    bridge.configure({"channels": {"team": None, "renamed": team}})
    await bridge.restart(kill=True)
    await bridge.wait_log("channel.missing", channel="team", unfinished=1)
    assert "team: 1 turns and replies wait" in (await bridge.cli("channel", "status")).stdout
    bridge.configure({"channels": {"team": team, "renamed": None}})
    bridge.send_signal(signal.SIGHUP)
    assert "was not run again" in (await chat.next_message()).text


async def test_a_missing_old_picture_is_just_missing(bridge, dingtalk):
    chat, shots = dingtalk.dm(), [picture(seed=1), picture(seed=2)]
    await chat.rich_text("<<say seen>>", *shots)
    await chat.next_message()
    await bridge.stop()
    next(path for path in bridge.state_dir.glob("media/c1/*") if path.read_bytes() == shots[0]).unlink()
    await bridge.start()
    await chat.text("<<say still here>>")
    assert (await chat.next_message()).text == "still here"
    await chat.text("/retry T1")
    assert "[Image 1] there is no such file" in (await chat.next_message()).text
    assert (await chat.next_message()).text == "seen"
    assert [[each["sha256"] for each in prompt["images"]] for prompt in bridge.agent.prompts[1:]] == [
        digests(shots[1])
    ] * 2


async def test_a_picture_from_a_crashed_turn_is_not_sent_again_unasked(bridge, dingtalk):
    chat = dingtalk.dm()
    await chat.rich_text("<<crash>>", picture())
    assert "exited midway" in (await chat.next_message()).text
    await chat.text("<<say alive>>")
    assert (await chat.next_message()).text == "alive"
    assert bridge.agent.prompts[1]["images"] == []
    assert "address only" in bridge.agent.prompts[1]["text"]
    timeline = (await bridge.cli("trace", "T1", "--json")).json()["timeline"]
    assert ["code 3" in event["cause"] for event in timeline if "cause" in event] == [True]


async def test_a_dead_model_key_is_told_to_the_sender_the_admins_and_status(start_bridge, dingtalk):
    bridge, chat = await start_bridge({"channels": {"team": {"admins": ["boss"]}}}), dingtalk.dm()
    await chat.text("<<error-data 401 Incorrect API key provided>>")
    assert "refused the agent's key" in (await chat.next_message()).text
    assert "refused by its model" in (await dingtalk.dm("boss").next_message()).text
    assert (await bridge.cli("channel", "status")).code == 1
    assert "401" in (await bridge.cli("trace", "T1")).stdout
    await chat.text("<<mode yolo>><<hold>><<say mended>>")
    assert 'switched to the mode "yolo"' in (await chat.next_message()).text
    bridge.agent.release()
    assert (await chat.next_message()).text == "mended"
    assert (await bridge.cli("channel", "status")).code == 0
