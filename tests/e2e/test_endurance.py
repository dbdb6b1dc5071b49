"""Once it has warmed up, the process does not grow with the messages that it handles."""

import asyncio
from contextlib import suppress
from random import Random
from typing import NamedTuple

import psutil
import pytest

from adapters.dingtalk.simulator.journal import PATIENCE
from bridge.settings import MB
from bridge.texts import say
from tests.support.pictures import noise
from tests.support.soak import IS_LONG, SEED, UNPACED, lift_rate_limits, status_at_rest

# SQLite's page caches take about 5,000 messages to fill, so the short form must allow for their growth.
WARM_UP, MEASURED, MEMORY_SLACK = (5000, 10_000, 3 * MB) if IS_LONG else (500, 2000, 6 * MB)
PEOPLE, AT_ONCE, UPSET_EVERY = 500, 50, 500
CONFIG = {
    "agents": {"main": {"session_idle": 0.5}},
    "channels": {"team": {**UNPACED, "allow_groups": ["*"], "reaction_delay": 0.2}},
}


class Footprint(NamedTuple):
    memory: int
    tasks: int
    sockets: int
    files: int
    children: int


async def footprint(bridge):
    report, process = await status_at_rest(bridge), psutil.Process(bridge.pid)
    sockets, children = len(process.net_connections("all")), len(process.children(recursive=True))
    return Footprint(process.memory_info().rss, report["tasks"], sockets, process.num_fds() - sockets, children)


async def exchange(dingtalk, number, random):
    """One message and its ending. People keep starting new conversations, and no stranger comes twice."""
    user = f"user{number % PEOPLE}"
    chat = dingtalk.group(f"cid{user}==", user) if number % 5 == 0 else dingtalk.dm(user)
    before, shot = len(chat.messages), noise("JPEG", 160, 120, seed=number)
    if number % 17 == 0:
        stranger = dingtalk.dm(f"stranger{number}")
        return await dingtalk.acked(await stranger.text("let me in", senderCorpId="elsewhere", senderStaffId=None))
    is_told_of_hologram = any(say("en", "declined.unsupported") in each.text for each in chat.messages)
    kinds = [
        (40, lambda: chat.text(f"<<tool look>><<say {'answer ' * 100}>> {'question ' * 100}")),
        (20, lambda: chat.rich_text("compare", shot, dingtalk.host(shot, faults=["cut"] * (number % 10 == 0)))),
        (2, lambda: chat.rich_text("convert", noise("GIF", seed=number))),
        (3, lambda: chat.file("data.bin", shot[::-1])),
        (3, lambda: chat.picture(dingtalk.host(shot, expired=True))),
        (2, lambda: chat.text("<<image>>")),
        (4, lambda: chat.text("<<error>>")),
        # Someone who has just been told about an unreadable message is not told again.
        (2 * (not is_told_of_hologram), lambda: chat.send({"msgtype": "hologram"})),
        (16, lambda: chat.text("/new")),
        (8, lambda: chat.text(random.choice(["/help", "/status", "/retry", "/stop", "/approve"]))),
    ]
    (send,) = random.choices([send for _, send in kinds], [weight for weight, _ in kinds])
    sent = await send()
    if number % 20 == 0:
        await dingtalk.redeliver(sent)
    return await dingtalk.until(lambda: sent.acks and len(chat.messages) > before)


async def upset(dingtalk):
    chat = dingtalk.dm("vandal")
    await chat.text("<<crash>>")
    await chat.next_message()
    dingtalk.revoke_tokens()
    dingtalk.drop()
    await dingtalk.connected(2)


async def send_all(dingtalk, numbers, random):
    for first in numbers[::AT_ONCE]:
        if first % UPSET_EVERY == 0:
            await upset(dingtalk)
        await asyncio.gather(*(exchange(dingtalk, number, random) for number in range(first, first + AT_ONCE)))


def grown(now, most):
    return [name for name in Footprint._fields if getattr(now, name) > getattr(most, name)]


@pytest.mark.timeout(3000 if IS_LONG else 300)
async def test_memory_tasks_sockets_and_files_stay_flat(start_bridge, dingtalk):
    lift_rate_limits(dingtalk)
    bridge, random = await start_bridge(CONFIG), Random(SEED)
    await send_all(dingtalk, range(WARM_UP), random)
    before = await footprint(bridge)
    await send_all(dingtalk, range(WARM_UP, WARM_UP + MEASURED), random)

    # Idle HTTP connections are kept for a while, as many as the busiest recent moment needed.
    most = before._replace(memory=before.memory + MEMORY_SLACK, sockets=before.sockets + AT_ONCE)
    after = await footprint(bridge)
    with suppress(TimeoutError):
        async with asyncio.timeout(PATIENCE):
            while grown(after, most):  # Reactions and idle sessions are cleared a moment after the last reply.
                after = await footprint(bridge)
    print(f"before: {before}\nafter:  {after}")
    assert not grown(after, most), f"{before} grew to {after}"
    assert [entry for entry in bridge.logs if "exception" in entry] == []
    assert len(bridge.events("turn.ended", state="answered")) > (WARM_UP + MEASURED) / 2
    for event in ("media.downloaded", "media.failed", "turn.failed", "command.received", "message.refused"):
        assert len(bridge.events(event)) > MEASURED / 100, event
