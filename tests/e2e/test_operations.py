"""Status, reload, trace, send, alerts, health and metrics."""

import asyncio
import signal
import sqlite3
from contextlib import closing

import aiohttp
import pytest

from bridge.channel.outbox.delivery import FILE_STEPS_ASIDE_AFTER
from tests.support.bridge import channel_on
from tests.support.pictures import picture

pytestmark = pytest.mark.slow

TOKEN = "a-token-for-the-http-port"


async def get(bridge, path, **headers):
    async with aiohttp.ClientSession() as http, http.get(bridge.http_url + path, headers=headers) as response:
        return response.status, await response.text()


async def test_status_reports_a_busy_bridge_with_a_broken_config_and_fails_when_it_is_down(bridge, dingtalk):
    chat = dingtalk.dm()
    await chat.text("<<hold>>")
    await bridge.agent.wait("held")
    await dingtalk.acked(await chat.text("next"))
    await bridge.wait_log("stream.connected", 2)
    bridge.config_path.write_text(f'language = "en"\nstate_dir = "{bridge.state_dir}"\n[channels.team\n')
    report = (await bridge.cli("channel", "status", "--json")).json()
    team = report["channels"]["team"]
    assert (team["connections"], team["running"], team["waiting"]) == (["connected", "connected"], 1, 1)
    assert (report["agents"]["main"]["sessions"], report["disk"]["used_bytes"] > 0) == (1, True)
    table = await bridge.cli("channel", "status")
    assert (table.code, "connected, connected" in table.stdout) == (0, True)
    await bridge.kill()
    down = await bridge.cli("channel", "status")
    assert (down.code, "not running" in down.stderr) == (1, True)


async def test_a_policy_reload_reconnects_nothing_and_drops_what_a_revoked_user_queued(bridge, dingtalk):
    chat = dingtalk.dm("leaver")
    await chat.text("<<hold>><<say finished>>")
    await bridge.agent.wait("held")
    await dingtalk.acked(await chat.text("<<say never>>"))
    bridge.configure({"channels": {"team": {"allow_users": ["stayer"]}}, "http": {"listen": "127.0.0.1:1"}})
    reloaded = await bridge.cli("channel", "reload")
    assert reloaded.stdout == "channels.team.allow_users: changed\nhttp.listen: takes effect after a restart\n"
    assert "access was withdrawn" in (await chat.next_message()).text
    bridge.agent.release()
    assert (await chat.next_message()).text == "finished"
    assert (len(dingtalk.connections), len(bridge.agent.prompts), len(bridge.agent.records("started"))) == (2, 1, 1)


async def test_a_bad_config_is_refused_and_the_old_one_keeps_running(bridge, dingtalk):
    bridge.configure({"channels": {"team": {"alow_users": [], "allow_users": []}}})
    refused = await bridge.cli("channel", "reload")
    assert refused.code == 2
    assert "channels.team.alow_users: unknown key; did you mean allow_users?" in refused.stderr
    bridge.send_signal(signal.SIGHUP)
    await bridge.wait_log("reload.refused", 2)
    await dingtalk.dm().text("<<say still here>>")
    assert (await dingtalk.next_message()).text == "still here"


async def test_reload_replaces_an_agent_and_a_channel_while_their_turn_finishes(bridge, dingtalk):
    chat, second = dingtalk.dm(), dingtalk.add_robot("dingsecond")
    await chat.text("<<hold>><<say from the old agent>>")
    held = await bridge.agent.wait("held")
    bridge.configure(
        {"agents": {"main": {"env": {"EDITION": "2"}}}, "channels": {"more": channel_on(dingtalk, second)}}
    )
    only = await bridge.cli("channel", "reload", "more", "--json")
    assert only.json()["changes"] == ["channels.more: added"]
    bridge.configure({"channels": {"team": None}})
    bridge.send_signal(signal.SIGHUP)
    await bridge.wait_log("reload.applied", 2)
    await dingtalk.connected(2, robot=second)
    await dingtalk.dm(robot=second).text("<<say from the new agent>>")
    assert (await dingtalk.next_message()).text == "from the new agent"
    bridge.agent.release()
    assert (await chat.next_message()).text == "from the old agent"
    assert bridge.agent.prompts[-1]["pid"] != held["pid"]
    assert list((await bridge.cli("channel", "status", "--json")).json()["channels"]) == ["more"]


async def test_trace_tells_what_happened_to_each_picture_even_after_the_bridge_stopped(bridge, dingtalk):
    lost = dingtalk.host(picture(), expired=True)
    sent = await dingtalk.dm().rich_text("private words", picture(), lost, picture("GIF"))
    reference = (await bridge.wait_log("turn.ended"))["turn"]
    assert await bridge.stop() == 0
    reports = [(await bridge.cli("trace", by, "--json")).json() for by in (sent.message_id, reference, "--last")]
    assert reports[0] == reports[1] == reports[2]
    timeline = reports[0]["timeline"]
    assert [e["outcome"] for e in timeline if e["event"] == "turn.picture"] == ["sent", "expired", "fitted"]
    order = [e["event"] for e in timeline]
    assert order[: order.index("turn.started")].count("media.downloaded") == 2
    assert (timeline[0]["event"], timeline[-1]["event"], reports[0]["state"]) == (
        "message.received",
        "reply.sent",
        "answered",
    )
    assert "private" not in (await bridge.cli("trace", reference)).stdout
    assert (await bridge.cli("trace", "T999")).code == 1


async def test_trace_says_when_no_bridge_has_run(make_bridge):
    result = await make_bridge().cli("trace", "--last")
    assert (result.code, "no bridge has run" in result.stderr) == (1, True)


async def test_send_delivers_text_and_files_and_reports_a_wrong_target(start_bridge, dingtalk, tmp_path):
    bridge = await start_bridge({"http": {"token": TOKEN}})
    group, user = dingtalk.group("cidAb+/Xy=="), dingtalk.dm("user007")
    (tmp_path / "report.pdf").write_bytes(b"%PDF")
    done = await bridge.cli("send", "-", "--group", group.id, "--file", tmp_path / "report.pdf", stdin="**green**")
    assert done.code == 0
    assert [(m.text, m.file_name) for m in group.messages] == [("**green**", ""), ("", "report.pdf")]
    wrong = await bridge.cli("send", "hello", "--group", group.id.lower())
    assert (wrong.code, "invalid.openConversationId" in wrong.stderr) == (1, True)
    await bridge.wait_log("reply.undeliverable")
    assert (await bridge.cli("send", "hello")).code == 2

    async with aiohttp.ClientSession(bridge.http_url) as http:

        async def post(body, token=TOKEN):
            async with http.post("/api/send", json=body, headers={"Authorization": f"Bearer {token}"}) as response:
                return response.status

        assert await post({"user": "user007", "text": "hi"}, "wrong") == 401
        assert await post({"user": "user007", "txt": "hi"}) == 400
        for encoded in ("data:text/plain;base64,AAAA", "AA-_AA-_", 1):
            assert await post({"user": "user007", "files": [{"name": "a.txt", "base64": encoded}]}) == 400
        assert await post({"group": group.id, "files": [{"name": "b.pdf", "base64": "JVBE\r\nRg==\n"}]}) == 200
        assert await post({"user": "nobody", "text": "hi"}) == 502
        assert await post({"user": "user007", "text": "hi"}) == 200
    assert [message.text for message in user.messages] == ["hi"]


async def test_send_waits_for_a_file_that_a_later_one_has_overtaken(bridge, dingtalk):
    user = dingtalk.dm("user007")
    for name in ("slow.pdf", "quick.pdf"):
        (bridge.folder / name).write_bytes(b"%PDF")
    dingtalk.fail("upload", FILE_STEPS_ASIDE_AFTER, body={"errcode": 0})
    done = await bridge.cli("send", "--user", "user007", "--file", "slow.pdf", "--file", "quick.pdf")
    assert (done.code, [message.file_name for message in user.messages]) == (0, ["quick.pdf", "slow.pdf"])


async def test_a_send_whose_caller_hangs_up_while_it_is_stored_is_still_delivered(start_bridge, dingtalk):
    bridge, user = await start_bridge({"http": {"token": TOKEN}}), dingtalk.dm("user007")
    body = {"user": "user007", "files": [{"name": "report.pdf", "base64": "JVBERg=="}]}
    with closing(sqlite3.connect(bridge.state_dir / "dingbridge.db")) as slow_disk:
        slow_disk.execute("BEGIN IMMEDIATE")
        async with aiohttp.ClientSession(bridge.http_url, headers={"Authorization": f"Bearer {TOKEN}"}) as http:
            posting = asyncio.ensure_future(http.post("/api/send", json=body))
            while not any(bridge.state_dir.glob("media/sent/*")):
                await get(bridge, "/healthz")
            posting.cancel()
        await get(bridge, "/healthz")  # By this answer, the bridge has seen the other connection close.
    assert (await user.next_message()).file_name == "report.pdf"


async def test_metrics_need_the_token_and_count_what_happened(start_bridge, dingtalk):
    bridge = await start_bridge({"http": {"token": TOKEN}})
    await dingtalk.dm().rich_text("look", picture(), dingtalk.host(picture(), expired=True))
    await bridge.wait_log("reply.sent", 2)
    assert [(await get(bridge, path))[0] for path in ("/healthz", "/metrics")] == [200, 401]
    _, metrics = await get(bridge, "/metrics", Authorization=f"Bearer {TOKEN}")
    for line in (
        'dingbridge_messages_total{channel="team",outcome="queued"} 1.0',
        'dingbridge_pictures_total{channel="team",outcome="sent"} 1.0',
        'dingbridge_pictures_total{channel="team",outcome="expired"} 1.0',
        'dingbridge_stage_seconds_count{stage="prompt"} 1.0',
        'dingbridge_queue_depth{channel="team",queue="waiting"} 0.0',
        'dingbridge_allowance_limit{allowance="api",channel="team"} 5000.0',
        "dingbridge_api_calls_total{",
        "dingbridge_loop_lag_seconds_count",
    ):
        assert line in metrics


async def test_admins_hear_once_of_an_agent_that_needs_a_login(start_bridge, dingtalk):
    boss, chat = dingtalk.dm("boss"), dingtalk.dm()
    bridge = await start_bridge({"channels": {"team": {"admins": ["boss"]}}}, agent_flags=["--login"])
    await chat.text("<<say at last>>")
    assert "needs to log in" in (await chat.next_message()).text
    assert "dingbridge doctor" in (await boss.next_message()).text
    assert ((await get(bridge, "/healthz"))[0], (await bridge.cli("channel", "status")).code) == (503, 1)
    bridge.agent.release("login")
    await chat.text("/retry")
    assert (await chat.next_message()).text == "at last"
    assert len(boss.messages) == 1


async def test_the_agent_inherits_the_environment_less_our_secrets(make_bridge, dingtalk):
    secret = dingtalk.robot.client_secret
    bridge = make_bridge(
        {"channels": {"team": {"client_secret": "${ROBOT}"}}, "agents": {"main": {"env": {"EXTRA": "${IN_DOTENV}"}}}},
        env={"ROBOT": f"{secret} ", "A_COPY": f"key={secret}", "MODEL_KEY": "kept"},
    )
    (bridge.folder / ".env").write_text("\ufeffIN_DOTENV=passed\r\nUNUSED=private\r\n")
    await bridge.start()
    env = (await bridge.agent.wait("started"))["env"]
    assert (env["MODEL_KEY"], env["EXTRA"]) == ("kept", "passed")
    assert not {"ROBOT", "A_COPY", "UNUSED"} & set(env)


async def test_a_taken_port_costs_no_message(bridge, start_bridge, dingtalk):
    robot = dingtalk.add_robot("dingsecond")
    listen = bridge.http_url.removeprefix("http://")
    second = await start_bridge({"http": {"listen": listen}, "channels": {"team": channel_on(dingtalk, robot)}})
    await dingtalk.dm(robot=robot).text("<<say served>>")
    assert (await dingtalk.next_message()).text == "served"
    assert "cannot listen" in (await second.cli("console")).stderr


async def test_nothing_is_deleted_until_retention_is_set_and_then_the_copies_go_too(bridge, dingtalk):
    await dingtalk.dm().rich_text("look", picture())
    await bridge.wait_log("reply.sent")
    folders = [bridge.state_dir / "media/c1", bridge.workspace / ".dingbridge/c1"]
    await bridge.restart()
    assert (await bridge.wait_log("sweep.done", len(bridge.events("sweep.done")) + 1))["expired"] == 0
    assert all(any(folder.iterdir()) for folder in folders)
    bridge.configure({"retention_days": 1e-6})
    await bridge.restart()
    await bridge.wait_log("sweep.done", expired=1)
    assert not any(folder.exists() for folder in folders)
    for folder in folders:
        folder.mkdir()
    await bridge.restart()
    await bridge.wait_log("sweep.done", orphans=1)
    assert not any(folder.exists() for folder in folders)
