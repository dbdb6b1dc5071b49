"""One failure at a time, as people and operators meet it."""

import asyncio
import signal

import psutil
import pytest

from tests.support.bridge import IN_PLACE
from tests.support.nodes import eventually
from tests.support.postgres import query

pytestmark = pytest.mark.slow

SHORT_LEASE = {"node_timeout": 4}
PRIVATE = {"agents": {"main": {**IN_PLACE, "workspace": "private"}}}


async def next_text(chat):
    return (await chat.next_message()).text


async def with_a_turn_running_and_one_waiting(cluster):
    """The chat, its owner, and the process of its agent."""
    await cluster.dingtalk.acked(await (chat := cluster.dingtalk.dm("ann")).text("<<hold first>> <<say first>>"))
    held = await cluster.agent.wait("held")
    owner = cluster.owner_of("dm:ann")
    await chat.text("<<say second>>")
    await owner.wait_log("message.received", 2)
    return chat, owner, psutil.Process(held["pid"])


def has_ended(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
async def test_another_node_carries_on_in_the_same_workspace_and_session(make_cluster, number):
    cluster = make_cluster(SHORT_LEASE | PRIVATE)
    (cluster.workspace / "README").write_text("a project")
    chat, owner, agent = await with_a_turn_running_and_one_waiting(await cluster.add("a", "b"))
    folder = (await cluster.agent.wait("new"))["cwd"]
    (cluster.shared_dir / folder / "work.txt").write_text("half done\n")
    owner.send_signal(number)

    assert "/retry" in await next_text(chat)
    assert await next_text(chat) == "second"
    resumed = await cluster.agent.wait("resume")
    assert (resumed["cwd"], resumed["session"]) == (folder, cluster.agent.prompts[0]["session"])
    await cluster.say(chat, "/diff", through=cluster.other_than(owner))
    assert "+half done" in await next_text(chat)

    owner.send_signal(signal.SIGCONT)
    await eventually(lambda: has_ended(agent))
    if number == signal.SIGSTOP:
        await owner.wait_log("bridge.ready", 2)
        assert (len(cluster.agent.prompts), len(chat.messages), len(owner.events("node.lost"))) == (2, 3, 1)


async def test_a_node_that_is_cut_off_closes_its_connections_stops_its_agent_and_comes_back(start_nodes, dingtalk):
    cluster = await start_nodes("a", "b", overrides=SHORT_LEASE, links=True)
    chat, owner, agent = await with_a_turn_running_and_one_waiting(cluster)
    connections = cluster.connections_of(owner)
    owner.link.cut()
    cluster.agent.release("first")  # Its answer cannot be recorded, so it must not be sent.
    push = await cluster.push_to(owner, dingtalk.dm("bo").text("hello"))

    assert "could not" in await next_text(dingtalk.dm("bo")) and not push.acks
    await dingtalk.until(lambda: all(each.closed_at for each in connections))
    await eventually(lambda: has_ended(agent))
    assert "/retry" in await next_text(chat)
    assert await next_text(chat) == "second"
    await owner.wait_log("node.cannot_join")
    status = await owner.cli("channel", "status")
    assert status.code == 1 and "has lost the database" in status.stderr

    owner.link.mend()
    await owner.wait_log("bridge.ready", 2)
    await cluster.settled()
    assert not [entry for entry in cluster.logs if "exception" in entry]
    assert owner.events("agent.exited", pid=agent.pid, reason="the bridge has stopped it")  # With no time to finish.
    assert cluster.status(owner)["channels"]["team"]["outages"] == []


async def test_a_restart_of_the_database_interrupts_no_turn_and_refuses_no_message(start_nodes, postgres):
    cluster = await start_nodes("a", "b")
    chat, _, _ = await with_a_turn_running_and_one_waiting(cluster)
    await asyncio.to_thread(postgres.stop, "immediate")
    try:
        cluster.agent.release("first")
        await chat.text("<<say third>>")
    finally:
        await asyncio.to_thread(postgres.start)
    assert await next_text(chat) == "first"
    await cluster.dingtalk.until(lambda: chat.messages[-1].text.endswith("third"))
    assert "".join(each.text for each in chat.messages) == "firstsecondthird"
    assert not cluster.events("node.lost")


async def test_a_stopping_node_hands_over_idle_chats_at_once_and_a_busy_one_after_its_turn(make_cluster, dingtalk):
    cluster = await make_cluster().add("a")
    busy, old, _ = await with_a_turn_running_and_one_waiting(cluster)
    await (idle := dingtalk.dm("bo")).text("<<say before>>")
    assert await next_text(idle) == "before"
    await cluster.add("b")
    connections = cluster.connections_of(old)
    old.send_signal(signal.SIGTERM)
    await dingtalk.until(lambda: all(each.closed_at for each in connections))
    await eventually(lambda: cluster.owner_of("dm:bo") is cluster["b"])

    await idle.text("<<say after>>")
    assert await next_text(idle) == "after"
    await busy.text("/status")
    assert "T1" in await next_text(busy) and old.is_running
    cluster.agent.release("first")
    assert [await next_text(busy), await next_text(busy)] == ["first", "second"]
    assert await old.exited() == 0
    assert [len(node.events("turn.started")) for node in cluster] == [2, 2]
    assert len({prompt["session"] for prompt in cluster.agent.prompts}) == 2


async def test_an_idle_chat_is_let_go_with_its_agent_and_goes_where_there_is_room(make_cluster, dingtalk):
    cluster = make_cluster({"node_timeout": 10, "agents": {"main": {**PRIVATE["agents"]["main"], "session_idle": 1}}})
    await cluster.add("a")
    await (chat := dingtalk.dm("ann")).text("<<say one>>")
    assert await next_text(chat) == "one"
    await eventually(lambda: not cluster.owner_of("dm:ann"))
    assert not psutil.pid_exists(cluster.agent.prompts[0]["pid"])

    await cluster.add("b", overrides={"agents": {"main": {"max_turns": 100}}})
    await cluster.say(chat, "<<say two>>", through=cluster["a"])
    assert await next_text(chat) == "two" and cluster["b"].events("turn.started")
    assert len({prompt["session"] for prompt in cluster.agent.prompts}) == 1


async def test_only_a_time_with_no_node_connected_is_an_outage(start_nodes):
    cluster = await start_nodes("a", overrides=SHORT_LEASE)
    await eventually(lambda: query(cluster.url, "SELECT FROM listeners"))
    await cluster["a"].kill()
    await cluster.start(cluster["a"])  # It waits for its old lease to run out.
    [outage] = await eventually(lambda: [each for each in outages_at(cluster, "a") if each["end"]])
    assert outage["end"] - outage["start"] > 3


def outages_at(cluster, name):
    return cluster.status(cluster[name])["channels"]["team"]["outages"]


async def test_a_second_node_of_the_same_name_and_another_format_are_refused(start_nodes):
    cluster = await start_nodes("a", overrides={"node_timeout": 10})

    async def refusal(name, overrides=None):
        await (node := await cluster.make(name, overrides)).launch()
        assert await node.exited() == 1
        return node.output[-1]

    assert 'another node named "a" is running' in await refusal("twin", {"node": "a"})
    assert "same path on every node" in await refusal("apart", {"shared_dir": cluster.folder / "elsewhere"})
    query(cluster.url, "UPDATE dingbridge SET format = format + 1")
    assert "from a newer dingbridge" in await refusal("old")
    query(cluster.url, "UPDATE dingbridge SET format = 1")
    assert "has no migration" in await refusal("new")
    assert query(cluster.url, "SELECT name FROM nodes") == [("a",)]
