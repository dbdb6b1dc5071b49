"""Troubles that stop short of a dead node, and must not cost a message or a secret either."""

import asyncio
import json
import signal
import time

import psycopg
import pytest

from tests.support.nodes import eventually
from tests.support.postgres import query

pytestmark = pytest.mark.slow


async def next_text(chat):
    return (await chat.next_message()).text


async def lose_lease(cluster, node):
    runs = len(node.events("bridge.ready"))
    query(cluster.url, "DELETE FROM nodes WHERE name = %s", (node.name,))
    await node.wait_log("bridge.ready", runs + 1)
    await cluster.settled()


def post(cluster, share, body):
    query(cluster.url, "INSERT INTO mail (share, body) SELECT id, %s FROM shares WHERE name = %s", (body, share))


async def test_a_message_whose_owner_fails_while_recording_it_runs_once_with_no_word_of_a_failure(start_nodes):
    cluster = await start_nodes("a", overrides={"node_timeout": 4})
    chat = cluster.dingtalk.dm("ann")
    with psycopg.connect(cluster.url) as locking:
        locking.execute("LOCK seen")
        await chat.text("<<say once>>")
        await cluster["a"].wait_log("node.lost")
    assert await next_text(chat) == "once"


async def test_joining_again_keeps_the_last_valid_config_and_every_secret_from_the_agent(make_cluster, dingtalk):
    cluster = make_cluster({"database": "${OLD}", "channels": {"team": {"allow_users": ["bob"]}}})
    node = (await cluster.add("a", env={"OLD": cluster.url, "NEW": "postgresql://elsewhere/db"}))["a"]
    node.configure({"database": "${NEW}", "channels": {"team": {"allow_users": ["cy"]}}})
    assert (await node.cli("channel", "reload", "--json")).json()["need_restart"] == ["database"]
    node.configure({"nonsense": 1})
    await lose_lease(cluster, node)
    assert node.events("reload.refused")
    await (chat := dingtalk.dm("cy")).text("<<say admitted>>")
    assert await next_text(chat) == "admitted"
    assert not {"OLD", "NEW"} & cluster.agent.records("started")[-1]["env"].keys()


async def test_a_node_outlasts_a_locked_table_and_a_folder_that_goes_away(make_cluster, dingtalk):
    cluster = make_cluster()
    query(cluster.url, f"ALTER DATABASE {cluster.url.rpartition('/')[2]} SET lock_timeout = 50")
    node = (await cluster.add("a"))["a"]
    away = cluster.shared_dir.rename(cluster.folder / "away")
    assert "No such file" in str((await asyncio.to_thread(cluster.status, node))["problems"])
    with psycopg.connect(cluster.url) as locking:
        locking.execute("LOCK mail")
        await (chat := dingtalk.dm("ann")).text("<<say through>>")
        waiting = "SELECT max(query_start) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
        attempts = set()
        await eventually(lambda: attempts.update(*query(cluster.url, waiting)) or len(attempts) > 3)
    away.rename(cluster.shared_dir)
    assert await next_text(chat) == "through"
    assert not node.events("node.lost") and not node.events("task.failed")


async def test_chats_avoid_a_node_whose_agent_does_not_work(make_cluster, dingtalk):
    cluster = await make_cluster().add("a")
    await (await cluster.make("b", {"agents": {"main": {"command": ["false"]}}})).start()
    await eventually(lambda: query(cluster.url, "SELECT FROM nodes WHERE is_failing"))
    for number in range(4):
        await (chat := dingtalk.dm(f"user{number}")).text("<<say fine>>")
        assert await next_text(chat) == "fine"


async def test_unreadable_and_stale_mail_holds_up_nothing_and_does_not_run(start_nodes, dingtalk):
    cluster = await start_nodes("a")
    cluster.keep_all_mail()
    await (chat := dingtalk.dm("ann")).text("<<say hello>>")
    await next_text(chat)
    letter = json.loads(query(cluster.url, "SELECT body FROM all_mail")[0][0])
    letter["message"]["message_id"], letter["posted_at"] = "old", time.time() - 7200
    post(cluster, "dm:ann", "not a letter")
    post(cluster, "dm:ann", json.dumps(letter))
    await chat.text("<<say next>>")
    texts = {await next_text(chat), await next_text(chat)}
    assert "next" in texts and "over an hour" in " ".join(texts)
    assert len(cluster.agent.prompts) == 2 and len(cluster.events("task.failed")) == 1


async def test_one_persons_slow_commands_do_not_hold_up_the_rest_of_their_group(make_cluster, dingtalk):
    cluster = make_cluster({"channels": {"team": {"allow_groups": ["*"]}}})
    await cluster.add("a", overrides={"agents": {"main": {"command": cluster.agent.command("--gated")}}})
    ann, bo = dingtalk.group(user="ann"), dingtalk.group(user="bo")
    slow = [await cluster.say(ann, "/model", through=cluster["a"]) for _ in range(5)]  # Each waits for the agent.
    quick = await cluster.say(bo, "/whoami", through=cluster["a"])
    await cluster["a"].wait_log("command.received", message_id=quick.message_id)
    assert not cluster.events("command.received", message_id=slow[-1].message_id)


async def test_someone_whom_only_one_node_admits_is_asked_to_write_again(make_cluster, dingtalk):
    cluster = await make_cluster({"channels": {"team": {"allow_users": ["ann"]}}}).add("a")
    await dingtalk.dm("stranger").text("hello")
    await cluster["a"].wait_log("message.refused")
    await cluster.add("b", overrides={"channels": {"team": {"allow_users": []}}})
    await cluster.say(chat := dingtalk.dm("ann"), "hello", through=cluster["b"])
    assert "send it again" in await next_text(chat)


async def test_a_reload_does_not_wait_for_a_node_that_has_died(start_nodes):
    cluster = await start_nodes("a", "b", overrides={"node_timeout": 4})
    cluster["b"].send_signal(signal.SIGKILL)
    assert (await cluster["a"].cli("channel", "reload", timeout=40)).code == 0
