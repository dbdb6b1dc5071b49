"""What a person or an operator does works through whichever node it reaches."""

import asyncio
import re

import pytest

from tests.support.hooks import call_hook, hook_to
from tests.support.nodes import eventually
from tests.support.people import digests
from tests.support.pictures import picture
from tests.support.postgres import PASSWORD, query

pytestmark = pytest.mark.slow


async def next_text(chat):
    return (await chat.next_message()).text


async def placed(cluster, user):
    """Their DM, its owner, and another node."""
    chat = cluster.dingtalk.dm(user)
    await cluster.say(chat, "<<say hello>>", through=next(iter(cluster)))
    assert await next_text(chat) == "hello"
    owner = cluster.owner_of(f"dm:{user}")
    return chat, owner, cluster.other_than(owner)


async def test_a_conversation_keeps_its_order_its_session_and_its_pictures_through_any_node(start_nodes, dingtalk):
    cluster = await start_nodes("a", "b", overrides={"channels": {"team": {"busy": "followup"}}})
    chat, owner, other = await placed(cluster, "ann")
    for number in range(8):
        await cluster.say(chat, f"<<say {number}>>", through=(other, owner)[number % 2])
    assert [await next_text(chat) for _ in range(8)] == list("01234567")
    push = await cluster.through(other, chat.rich_text("<<say seen>>", dingtalk.host(picture())))
    assert await next_text(chat) == "seen"
    assert [image["sha256"] for image in cluster.agent.prompts[-1]["images"]] == digests(picture())
    assert len({(prompt["pid"], prompt["session"]) for prompt in cluster.agent.prompts}) == 1
    assert not other.events("turn.started") and list(cluster.shared_dir.glob("media/c1/*.png"))

    await cluster.through(owner, redelivered(dingtalk, push))
    await owner.wait_log("message.duplicate")
    assert (await other.cli("trace", push.message_id, "--json")).json()["state"] == "answered"


async def redelivered(dingtalk, push):
    await dingtalk.redeliver(push)
    return push


async def test_new_chats_spread_by_each_nodes_slots(make_cluster, dingtalk):
    cluster = make_cluster()
    await cluster.add("a", overrides={"agents": {"main": {"max_turns": 2}}})
    await cluster.add("b", overrides={"agents": {"main": {"max_turns": 4}}})
    for number in range(6):
        await placed(cluster, f"user{number}")
    assert [len(node.events("turn.started")) for node in cluster] == [2, 4]


async def test_stop_and_approvals_work_through_another_node(start_nodes):
    cluster = await start_nodes("a", "b")
    chat, _, other = await placed(cluster, "ann")
    await cluster.say(chat, "<<hold never>>", through=other)
    await cluster.agent.wait("held")
    await cluster.say(chat, "/stop", through=other)
    assert "Stopped" in await next_text(chat)
    await cluster.say(chat, "<<ask make clean>>", through=other)
    assert "make clean" in await next_text(chat)
    await cluster.say(chat, "ok", through=other)
    assert (await cluster.agent.wait("permission"))["outcome"] == "once"


async def test_an_admin_sees_settles_and_stops_what_runs_on_another_node(start_nodes):
    cluster = await start_nodes("a", "b", overrides={"channels": {"team": {"admins": ["boss"], "approvers": "admins"}}})
    (boss, bosses, _), (ann, anns, _), (bo, bos, _) = [await placed(cluster, user) for user in ("boss", "ann", "bo")]
    assert bosses is bos is not anns

    await ann.text("<<ask ls>> <<hold never>>")
    assert "ls" in await next_text(boss)
    await bo.text("<<ask pwd>>")
    assert "pwd" in await next_text(boss)
    await boss.text("/approve")
    listed = dict(line.split(". ") for line in (await next_text(boss)).splitlines() if re.match(r"\d\. ", line))
    assert listed == {"1": "ls", "2": "pwd"}
    await boss.text("/approve 1")
    assert (await cluster.agent.wait("permission"))["title"] == "ls"
    await next_text(boss)

    await cluster.agent.wait("held")
    await boss.text("/status")
    running = anns.events("turn.started")[-1]["turn"]
    assert running in await next_text(boss)
    await boss.text(f"/stop {running}")
    assert running in await next_text(boss)
    await anns.wait_log("turn.ended", outcome="stopped")


async def test_a_pairing_holds_on_every_node_and_a_strangers_words_are_never_stored(start_nodes, dingtalk):
    cluster = await start_nodes("a", "b", overrides={"channels": {"team": {"allow_users": []}}})
    cluster.keep_all_mail()
    chat = dingtalk.dm("newcomer")
    for node in cluster:
        await cluster.say(chat, "my private words", through=node)
    code = re.search(r"[A-Z2-9]{8}", await next_text(chat))[0]
    await eventually(lambda: len(cluster.events("message.refused")) == 2)
    stored = [body for (body,) in query(cluster.url, "SELECT body FROM all_mail")]
    assert sum('"refused"' in body for body in stored) == 2 and not any("private" in body for body in stored)

    assert (await cluster["b"].cli("pairing", "approve", code)).code == 0
    assert code not in await next_text(chat)
    await cluster.say(chat, "<<say in>>", through=cluster["a"])
    assert await next_text(chat) == "in"

    assert (await cluster["b"].cli("pairing", "revoke", "newcomer")).code == 0
    await cluster.say(chat, "<<say again>>", through=cluster["a"])
    await eventually(lambda: len(cluster.events("message.refused")) == 3)
    assert len(cluster.agent.prompts) == 1


async def test_send_ask_and_hooks_reach_a_chat_that_another_node_owns(start_nodes, dingtalk):
    cluster = await start_nodes("a", "b", overrides={"hooks": {"ci": hook_to(user="ann", prompt="<<say red>>")}})
    chat, owner, other = await placed(cluster, "ann")
    assert (await other.cli("send", "--user", "ann", "deployed")).code == 0
    assert await next_text(chat) == "deployed"
    dingtalk.fail("dm_send", status=400, code="invalidParameter.userIds.empty")
    assert (await other.cli("send", "--user", "ann", "refused", "--json")).json()["state"] == "undeliverable"

    calls = await asyncio.gather(*(call_hook(node, "ci", "x", headers={"Idempotency-Key": "1"}) for node in cluster))
    assert sorted(call.body["state"] for call in calls) == ["queued", "repeated"]
    assert [call.body["reference"] for call in calls] == ["T2", "T2"]
    assert (await next_text(chat)).endswith("red")
    asked = await other.cli("ask", "--user", "ann", "--wait", "--json", "<<say asked>>")
    assert (asked.json()["answer"], asked.json()["delivery"]) == ("asked", "sent")
    assert not other.events("reply.sent") and len(owner.events("turn.started")) == 3


async def test_a_schedule_made_on_one_node_fires_once_from_another_and_outlives_that_one(start_nodes, dingtalk):
    cluster = await start_nodes("a", "b", "c")
    await placed(cluster, "first")
    chat, owner, _ = await placed(cluster, "ann")
    assert (firing := cluster.owner_of("duties", channel="")) is not owner

    def has_run(word):
        return any(each.text.startswith("⏰") and each.text.endswith(word) for each in chat.messages)

    await chat.text("/schedule in 1s <<say tick>>")
    await dingtalk.until(lambda: has_run("tick"))
    await chat.text("/schedule in 3s <<say tock>>")
    await owner.wait_log("schedule.made", 2)
    assert await firing.stop() == 0
    await dingtalk.until(lambda: has_run("tock"))
    await eventually(lambda: not query(cluster.url, "SELECT * FROM schedules"))
    assert len(cluster.agent.prompts) == 4


async def test_a_reload_reaches_every_node_and_the_status_lists_them(start_nodes):
    cluster = await start_nodes("a", "b")
    for node in cluster:
        node.configure({"channels": {"team": {"busy": "steer"}}})
    reloaded = await cluster["a"].cli("channel", "reload")
    assert reloaded.stdout.splitlines() == ["channels.team.busy: changed", "node b: channels.team.busy: changed"]
    cluster["b"].configure({"nonsense": 1})
    reloaded = await cluster["a"].cli("channel", "reload")
    assert reloaded.code == 1 and re.match("node b: .*nonsense", reloaded.stdout)

    status = await cluster["a"].cli("channel", "status")
    assert re.search(r"NODE .*\na \* +healthy .* team .*\nb +healthy .* team ", status.stdout), status.stdout


async def test_the_databases_password_reaches_no_log_agent_or_chat(make_cluster, dingtalk):
    cluster = make_cluster()
    in_variables = {"PGPASSWORD": "other-password", "DATABASE": cluster.url, "SOMETHING": PASSWORD, "KEPT": "yes"}
    await cluster.add("a", overrides={"database": "${DATABASE}", "log_level": "debug"}, env=in_variables)
    await (chat := dingtalk.dm("ann")).text(f"<<say it is {PASSWORD}>>")
    assert await next_text(chat) == "it is ******"
    assert in_variables.keys() & (await cluster.agent.wait("started"))["env"].keys() == {"KEPT"}

    refused = await cluster.make("b", {"database": cluster.url.replace("the-database", "wrong-secret")})
    await refused.launch()
    assert await refused.exited() == 1 and "password authentication failed" in refused.output[-1]
    assert not re.search("the-database|wrong-secret", "\n".join([*cluster["a"].output, *refused.output]))
