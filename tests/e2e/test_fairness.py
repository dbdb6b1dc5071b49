"""One person's load does not hold up another."""

import asyncio

from tests.support.pictures import picture


async def test_a_lone_picture_passes_someone_elses_stalled_downloads(bridge, dingtalk):
    never, other = asyncio.Event(), dingtalk.dm("other")
    await dingtalk.dm().rich_text("many", *(dingtalk.host(picture(seed=n), gate=never) for n in range(48)))
    await dingtalk.until(lambda: len(dingtalk.downloads) >= 12)
    await other.rich_text("<<say seen>>", picture())
    assert (await other.next_message(10)).text == "seen"
    assert not bridge.events("media.failed")


async def test_one_person_leaves_a_slot_for_others_and_is_shown_as_waiting(start_bridge, dingtalk):
    bridge = await start_bridge({"agents": {"main": {"max_turns": 4}}, "channels": {"team": {"allow_groups": ["*"]}}})
    *running, last = [dingtalk.group(f"group{number}") for number in range(4)]
    for count, chat in enumerate(running, 1):
        await chat.text("<<hold>>")
        await bridge.agent.wait("held", count)
    await last.text("<<say at last>>")
    await dingtalk.dm("other").text("<<say not held up>>")
    assert (await dingtalk.dm("other").next_message()).text == "not held up"
    assert "is in the queue" in (await last.next_message()).text
    await last.text("/status")
    assert "T4 is waiting for the agent" in (await last.next_message()).text
    team = (await bridge.cli("channel", "status", "--json")).json()["channels"]["team"]
    assert (team["running"], team["waiting"]) == (3, 1)
    bridge.agent.release()
    assert "at last" in (await last.next_message()).text


async def test_a_burst_past_the_queue_gets_one_notice(start_bridge, dingtalk):
    bridge, chat = await start_bridge({"limits": {"waiting_messages": 2}}), dingtalk.group()
    await chat.text("<<hold>>")
    await bridge.agent.wait("held")
    for number in range(30):
        await chat.text(f"line {number}")
    await bridge.wait_log("message.declined", 28)
    await dingtalk.group(user="colleague").text("<<say in time>>")
    await dingtalk.until(lambda: chat.messages and "in time" in chat.messages[-1].text, 10)
    assert ["Too many messages" in message.text for message in chat.messages] == [True, False]
