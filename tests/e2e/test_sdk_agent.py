import asyncio

from adapters.dingtalk.simulator.records import File
from tests.support import sdk_agent
from tests.support.agent_turns import five_pictures


async def test_five_pictures_reach_an_agent_written_with_the_official_sdk_in_order(start_bridge, dingtalk):
    await start_bridge({"agents": {"main": {"command": sdk_agent.COMMAND}}, "limits": {"picture_bytes": 2_000_000}})
    pictures, chat = five_pictures(), dingtalk.dm()
    slowest = File(pictures[0][0], dingtalk.robot, gate=asyncio.Event())
    push = await chat.rich_text("compare", slowest, *(data for data, _ in pictures[1:]))
    await dingtalk.until(lambda: sum(download.complete for download in dingtalk.downloads) == 4)
    slowest.gate.set()
    lines = [line.strip() for line in (await chat.next_message()).text.split("\n\n")]
    assert lines[:5] == [sdk_agent.image_line(*picture) for picture in pictures]
    assert lines[6].startswith("compare")  # It follows the briefing.
    assert (len(push.acks), len(dingtalk.downloads), len(chat.messages)) == (1, 5, 1)
