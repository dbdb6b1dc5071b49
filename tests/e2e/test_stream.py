import hashlib
import signal
import time

import aiohttp
import pytest

from tests.support.bridge import channel_on
from tests.support.pictures import picture


async def link_of(bridge, name):
    return (await bridge.cli("channel", "status", "--json")).json()["channels"][name]


async def test_a_download_that_never_answers_costs_only_its_own_picture(start_bridge, dingtalk):
    bridge = await start_bridge({"limits": {"download_stall": 0.5}})
    chat, first, third = dingtalk.dm(), picture(seed=1), picture(seed=3)
    await chat.rich_text("compare", first, dingtalk.host(picture(seed=2), always="hang"), third)
    prompt = await bridge.agent.wait("prompt")
    assert [image["sha256"] for image in prompt["images"]] == [
        hashlib.sha256(each).hexdigest() for each in (first, third)
    ]
    assert "[Image 2]" in prompt["text"]
    assert "Image 2" in (await chat.next_message()).text
    assert "127.0.0.1" in (await bridge.wait_log("media.failed", problem="stalled"))["detail"]


async def test_hanging_calls_hold_up_neither_status_nor_the_exit(start_bridge, dingtalk):
    dingtalk.hang("open", None, skip=1)
    dingtalk.hang("token", None)
    bridge = await start_bridge({"channels": {"team": {"request_timeout": 100}}}, connections=1)
    await dingtalk.until(lambda: dingtalk.calls_to("token"))
    assert sorted((await link_of(bridge, "team"))["connections"]) == ["connected", "connecting"]
    assert await bridge.stop() == 0


async def test_one_robots_bad_secret_is_quiet_and_stops_when_disabled(start_bridge, dingtalk):
    broken = channel_on(dingtalk, dingtalk.add_robot("dingbroken"), client_secret="mistyped", retry_delay=0.001)
    bridge = await start_bridge({"channels": {"broken": broken}}, connections=2)

    def refusals():
        return sum(call.error == "authFailed" for call in dingtalk.calls_to("open"))

    await dingtalk.until(lambda: refusals() >= 6)
    await dingtalk.dm().text("<<say fine>>")
    assert (await dingtalk.next_message()).text == "fine"
    assert (await link_of(bridge, "broken"))["connections"] == ["bad credentials"] * 2
    assert len(bridge.events("stream.connect_failed")) == len(bridge.events("alert.raised")) == 1
    assert "mistyped" not in "".join(bridge.output)

    bridge.configure({"channels": {"broken": {"enabled": False}}})
    assert (await bridge.cli("channel", "reload")).code == 0
    before = refusals()
    assert (await bridge.cli("channel", "status")).code == 0
    assert (refusals(), len(dingtalk.connections)) == (before, 2)


async def test_an_answer_that_outlives_its_webhook_arrives_once(bridge, dingtalk):
    chats = dingtalk.dm(), dingtalk.group()
    for chat in chats:
        await chat.text("<<hold a>><<say late>>", sessionWebhookExpiredTime=int(time.time() * 1000) + 60_000)
    await bridge.agent.wait("held", 2)
    dingtalk.advance(120)
    bridge.agent.release("a")
    await bridge.wait_log("reply.sent", 2)
    assert [[(each.via, each.text) for each in chat.messages] for chat in chats] == [
        [("dm_send", "late")],
        [("group_send", "late")],
    ]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
async def test_the_gap_of_a_restart_shows_as_an_outage(bridge, dingtalk, ending):
    await dingtalk.acked(await dingtalk.dm().text("hi"))
    await dingtalk.next_message()
    await bridge.stop(ending)
    stopped = time.time()
    await bridge.start()
    (outage,) = (await link_of(bridge, "team"))["outages"]
    assert outage["start"] < stopped < outage["end"]


async def test_a_picture_goes_back_through_the_robot_that_was_asked(start_bridge, dingtalk):
    other = dingtalk.add_robot("dingother")
    bridge = await start_bridge({"channels": {"other": channel_on(dingtalk, other)}})
    (bridge.workspace / "chart.png").write_bytes(picture())
    for chat in (dingtalk.dm(), dingtalk.group(robot=other)):
        await chat.text("<<say [IMAGE: chart.png]>>")
        assert (await chat.next_message()).upload.data == picture()
    dingtalk.fail("upload", None, body={"errcode": 40006})
    await chat.text("<<say [IMAGE: chart.png]>>")
    assert "chart.png" in (await chat.next_message()).text


@pytest.mark.parametrize("pure_python", ["", "1"])
async def test_empty_files_arrive_with_either_http_parser(start_bridge, dingtalk, pure_python):
    bridge = await start_bridge({"channels": {"team": {"merge_window": 0}}}, env={"AIOHTTP_NO_EXTENSIONS": pure_python})
    chat = dingtalk.dm()
    for name in ("first.txt", "second.txt"):
        await chat.file(name, b"")
        assert name in (await chat.next_message()).text
    assert [event["bytes"] for event in bridge.events("media.downloaded")] == [0, 0]


async def test_reconnects_and_api_calls_are_in_the_metrics(start_bridge, dingtalk):
    bridge = await start_bridge({"http": {"token": "t" * 32}}, connections=2)
    dingtalk.drop(dingtalk.live_connections()[0])
    await bridge.wait_log("stream.connected", 3)
    url = (await bridge.cli("channel", "status", "--json")).json()["http_url"]
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {'t' * 32}"}) as http:
        metrics = await (await http.get(f"{url}/metrics")).text()
    assert 'dingbridge_reconnects_total{channel="team"} 1.0' in metrics
    assert 'dingbridge_api_calls_total{api="gateway/connections/open",channel="team",outcome="ok"} 3.0' in metrics
