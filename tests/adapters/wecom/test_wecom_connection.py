"""The one connection: refusals, eviction, reloads and `doctor`."""

import asyncio

import pytest

from adapters.wecom.channel import WeComChannel
from adapters.wecom.connection import REPLACED
from bridge.channel.base import ReconfigureError
from tests.support.channel import reply_to


async def some_retries_later():
    """Nothing announces that a retry was not made. The rig's first comes after 0.01 s."""
    await asyncio.sleep(0.1)


async def evict(rig):
    """Returns the channel that took the robot."""
    rival = WeComChannel("rival", rig.settings(), rig)
    await rival.connect()
    await rig.until_state(REPLACED.reason)
    return rival


async def test_a_refused_subscription_is_not_taken_for_a_connection(rig, wecom):
    channel = await rig.launch(secret="wrong", retry_delay=0.1)
    await rig.until_state("bad credentials")
    await wecom.until(lambda: not wecom.sockets)
    await some_retries_later()
    assert not channel.status().healthy and "853000" in channel.status().last_error
    assert (wecom.connections, list(rig.alerts)) == (1, ["bad_credentials:team"])


async def test_a_replaced_bridge_closes_stays_down_and_says_so_even_after_reloads(rig, wecom):
    channel = await rig.start()
    rival = await evict(rig)
    await channel.reconfigure(rig.settings(busy="steer"))
    with pytest.raises(ReconfigureError):
        await channel.reconfigure(rig.settings(secret="wrong"))
    await wecom.until(lambda: len(wecom.sockets) == 1)
    await some_retries_later()
    status = channel.status()
    assert (status.healthy, rival.status().healthy, wecom.evictions) == (False, True, 1)
    assert "Another program" in status.last_error and "replaced:team" in rig.alerts
    assert status.outages[-1].end is None
    await rival.close()


async def test_a_new_secret_opens_no_second_socket_and_serves_the_next(rig, wecom):
    channel = await rig.start()
    wecom.robots["aibOne"] = "rotated"
    await channel.reconfigure(rig.settings())
    assert wecom.connections == 1
    wecom.drop()
    await wecom.connected()
    assert wecom.refusals == []


async def test_a_reload_changes_the_robot_or_keeps_the_old_one(rig, wecom):
    channel = await rig.start()
    with pytest.raises(ReconfigureError, match="853000"):
        await channel.reconfigure(rig.settings("aibTwo", secret="wrong"))
    await rig.until_state("connected")
    assert (channel.settings.bot_id, list(wecom.subscribed)) == ("aibOne", ["aibOne"])
    await channel.reconfigure(rig.settings("aibTwo"))
    await wecom.until(lambda: list(wecom.subscribed) == ["aibTwo"])
    assert wecom.evictions == 0


async def test_a_removed_channel_sends_its_last_answer_and_never_connects_again(rig, wecom):
    channel, chat = await rig.start(), wecom.chat()
    envelope = await rig.envelope(chat.say("hi"))
    await channel.stop_intake()
    await chat.say("too late")
    await channel.send(reply_to(envelope, "last"))
    assert ((await chat.next()).text, rig.envelopes) == ("last", [envelope])
    wecom.drop()
    await some_retries_later()
    assert wecom.connections == 1


async def test_a_ping_that_is_answered_with_not_subscribed_reconnects(rig, wecom):
    wecom.fail(["ping"], 846609)
    await rig.start(ping_interval=0.02)
    await wecom.until(lambda: len(wecom.sent("aibot_subscribe")) == 2)


async def test_doctor_opens_no_socket_and_names_a_host_that_is_down(rig, wecom):
    checks = {check.name: check.outcome for check in await WeComChannel.diagnose(rig.settings())}
    assert (checks["socket host"], checks["credentials"], wecom.connections) == ("ok", "skipped", 0)
    await wecom.__aexit__()
    [failed] = [check for check in await WeComChannel.diagnose(rig.settings()) if check.outcome == "fail"]
    assert failed.name == "socket host" and failed.fix
