import asyncio
import json
import time

import pytest
from structlog.testing import capture_logs

from bridge.channel.base import ReconfigureError
from bridge.channel.host import NotRecorded
from bridge.kit.sockets.connection import MOST_UNACKED_FRAMES
from tests.support.channel import eventually, reply_to

QUICK_PINGS = {"ping_interval": 0.02, "ping_timeout": 0.4}


async def test_a_message_is_acked_only_once_recorded_and_holds_up_no_other(rig, dingtalk):
    await rig.start(connections=1)
    recorded = asyncio.Event()
    rig.recording = lambda envelope: recorded.wait() if envelope.text == "slow" else asyncio.sleep(0)
    slow, quick = await dingtalk.dm().text("slow"), await dingtalk.dm().text("quick")
    await dingtalk.acked(quick)
    assert slow.acks == []
    recorded.set()
    assert (await dingtalk.acked(slow)).code == 200
    assert [envelope.text for envelope in rig.envelopes] == ["slow", "quick"]


async def test_a_burst_is_handed_over_in_order_and_within_bounds(rig, dingtalk):
    await rig.start(connections=1)
    recorded = asyncio.Event()
    rig.recording = lambda _: recorded.wait()
    pushes = [await dingtalk.dm().text(str(number)) for number in range(MOST_UNACKED_FRAMES + 40)]
    await eventually(lambda: len(rig.envelopes) >= MOST_UNACKED_FRAMES)
    assert len(rig.envelopes) == MOST_UNACKED_FRAMES
    recorded.set()
    await dingtalk.until(lambda: all(push.acks for push in pushes))
    assert [envelope.text for envelope in rig.envelopes] == [str(number) for number in range(MOST_UNACKED_FRAMES + 40)]


async def test_a_message_that_was_not_recorded_is_not_acked(rig, dingtalk):
    async def refuse(envelope):
        if envelope.text == "lost":
            raise NotRecorded

    await rig.start(connections=1)
    rig.recording = refuse
    lost = await dingtalk.dm().text("lost")
    await dingtalk.acked(await dingtalk.dm().text("kept"))
    assert lost.acks == []


async def test_odd_frames_are_acked_and_stop_nothing(rig, dingtalk):
    await rig.start(connections=1)
    (socket,) = dingtalk.live_connections()
    for junk in ("not json", "[]", b"\xff\x00", '{"headers": 7}', "[" * 100_000):
        await socket.write(junk)
    for data in ("not json", "{}", {"msgtype": "text"}):
        assert (await dingtalk.acked(await dingtalk.push(data))).code == 200
    ping = await dingtalk.ping(socket)
    assert (await dingtalk.acked(ping)).data == ping.data
    assert (await rig.envelope(dingtalk.dm().text("still here"))).text == "still here"
    assert dingtalk.connections == [socket]


async def test_a_retired_connection_is_replaced_before_it_is_closed(rig, dingtalk):
    channel = await rig.start()
    retired = dingtalk.live_connections()[0]
    await dingtalk.disconnect(retired, grace=60)
    await dingtalk.until(lambda: retired.closed_at)
    assert dingtalk.connections[2].opened_at <= retired.closed_at
    assert (await rig.envelope(dingtalk.dm().text("hi"))).text == "hi"
    assert channel.status().outages == ()


async def test_half_open_connections_are_replaced_and_the_gap_is_reported(rig, dingtalk):
    channel = await rig.start(**QUICK_PINGS)
    dingtalk.switches.offline = True
    dingtalk.half_open()
    went_silent = time.time()
    await eventually(lambda: channel.status().connections == ("down", "down"))
    status = channel.status()
    assert not status.healthy
    assert status.outages[-1].end is None
    assert status.outages[-1].start < went_silent + QUICK_PINGS["ping_timeout"]
    dingtalk.switches.offline = False
    await dingtalk.connected(2)
    await eventually(lambda: channel.status().healthy)
    assert channel.status().outages[-1].end > went_silent


async def test_a_jump_of_the_clock_brings_new_connections(rig, dingtalk, monkeypatch):
    await rig.start(ping_interval=0.02)
    before = dingtalk.live_connections()
    await dingtalk.until(lambda: all(each.pings for each in before))
    monkeypatch.setattr(time, "time", lambda real=time.time: real() + 3600)
    await dingtalk.until(lambda: all(each.closed_at for each in before))
    await dingtalk.connected(2)


async def test_after_an_outage_only_live_connections_share_the_messages(rig, dingtalk):
    channel = await rig.start()
    dingtalk.switches.offline = True
    dingtalk.drop()
    await eventually(lambda: channel.status().connections == ("down", "down"))
    dingtalk.switches.offline = False
    await eventually(lambda: channel.status().connections == ("connected", "connected"))
    for number in range(10):
        await dingtalk.acked(await dingtalk.dm().text(str(number)))
    assert len(dingtalk.open_connections()) == 2
    (outage,) = channel.status().outages
    assert outage.start < outage.end
    assert channel.status().last_error == ""


async def test_a_quiet_healthy_connection_is_left_alone(rig, dingtalk):
    # 480 pings are forty minutes at the default interval.
    channel = await rig.start(connections=1, ping_interval=0.0001)
    await dingtalk.until(lambda: dingtalk.connections[0].pings >= 480)
    assert len(dingtalk.calls_to("open")) == 1
    assert channel.status().healthy


async def test_the_time_between_two_runs_is_an_outage(rig):
    await rig.start()
    await rig.stop()
    stopped = time.time()
    (outage,) = (await rig.start()).status().outages
    assert outage.start <= stopped <= outage.end


@pytest.mark.parametrize(
    ("fault", "code", "advice"),
    [
        ({"status": 400, "code": "invalidParameter"}, "invalidParameter", "Stream mode"),
        ({"status": 400, "body": "<html>Bad Request</html>"}, "not a DingTalk answer", "api_url"),
        ({"status": 403, "code": "Forbidden.AccessDenied.IpNotInWhiteList"}, "IpNotInWhiteList", "allow-list"),
    ],
)
async def test_a_set_up_failure_is_explained_once(rig, dingtalk, fault, code, advice):
    dingtalk.fail("open", None, **fault)
    with capture_logs() as logs:
        channel = await rig.launch()
        await dingtalk.until(lambda: len(dingtalk.calls_to("open")) >= 6)
    (event,) = [each for each in logs if each["event"] == "stream.connect_failed"]
    assert (event["step"], event["status"], event["proxy"]) == ("gateway/connections/open", fault["status"], "none")
    assert code in event["code"]
    assert advice in event["fix"]
    assert bool(event["request_id"]) == ("code" in fault)
    assert code in channel.status().last_error
    assert dingtalk.robot.client_secret not in json.dumps(logs) + channel.status().last_error


async def test_a_ticket_call_that_hangs_is_given_up_and_made_again(rig, dingtalk):
    dingtalk.hang("open")
    await rig.start(connections=1, request_timeout=0.3)
    assert not dingtalk.calls_to("open")[0].ok


async def test_stopping_intake_still_acks_what_is_being_recorded(rig, dingtalk):
    channel = await rig.start()
    recorded = asyncio.Event()
    rig.recording = lambda _: recorded.wait()
    push = await dingtalk.dm().text("last")
    await eventually(lambda: rig.envelopes)
    stopping = asyncio.create_task(channel.stop_intake())
    await eventually(lambda: "stopped" in channel.status().connections)
    recorded.set()
    await stopping
    await dingtalk.acked(push)
    await dingtalk.until(lambda: not dingtalk.open_connections())
    await channel.send(reply_to(rig.envelopes[0], "bye"))
    assert dingtalk.messages[0].text == "bye"


async def test_a_policy_change_reconnects_nothing(rig, dingtalk):
    channel = await rig.start()
    await channel.reconfigure(rig.settings(allow_users=["u9"], reply="card", tables="list"))
    assert channel.settings.allow_users == ("u9",)
    assert len(dingtalk.calls_to("open")) == len(dingtalk.open_connections()) == 2


async def test_new_credentials_connect_first_and_the_old_robot_finishes_its_work(rig, dingtalk):
    channel = await rig.start()
    old = dingtalk.live_connections()
    envelope = await rig.envelope(dingtalk.dm().picture(b"bytes", sessionWebhook=None))
    successor = dingtalk.add_robot("dingnew")
    await channel.reconfigure(rig.settings(successor))
    await dingtalk.until(lambda: all(each.closed_at for each in old))
    assert dingtalk.live_connections(successor)[0].opened_at <= min(each.closed_at for each in old)
    assert (channel.settings.identity, channel.status().outages) == ("dingnew", ())
    assert await rig.fetch(envelope.attachments[0]) == b"bytes"
    await channel.send(reply_to(envelope, "done"))
    assert dingtalk.messages[0].client_id == dingtalk.robot.client_id


async def test_bad_new_credentials_leave_the_old_ones_running(rig, dingtalk):
    channel = await rig.start()
    with pytest.raises(ReconfigureError, match="authFailed"):
        await channel.reconfigure(rig.settings(client_secret="mistyped"))
    assert (await rig.envelope(dingtalk.dm().text("hi"))).text == "hi"
    assert channel.status().healthy
    assert (len(dingtalk.connections), rig.alerts) == (2, {})


async def test_the_robots_name_is_learned_from_a_mention_that_stands_apart(rig, dingtalk):
    async def words(*items):
        content = {"richText": [{"text": item} for item in items]}
        return (await rig.envelope(dingtalk.group().send({"msgtype": "richText", "content": content}))).text

    await rig.start()
    assert await words("@研发小秘书同意") == "@研发小秘书同意"
    await words("@Override", " fails, @研发小秘书")
    assert await words("@Override @研发小秘书") == "@Override @研发小秘书"
    await words("@研发小秘书", "看看")
    assert [await words(f"@研发小秘书{typed}") for typed in ("同意", "不同意", "why not")] == [
        "同意",
        "不同意",
        "why not",
    ]
