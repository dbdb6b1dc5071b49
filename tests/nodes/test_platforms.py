"""Cards, allowances and connections of the chat platforms, with several nodes."""

import asyncio
import signal
import time
from collections import Counter

import pytest

from adapters.dingtalk.months import month_end
from bridge.store.database import Database
from bridge.store.notes import Notes
from tests.support.feishu.server import Feishu
from tests.support.nodes import eventually
from tests.support.postgres import engine_opener, query
from tests.support.wecom import WeCom

pytestmark = pytest.mark.slow

CARDS = {"reply": "card", "card_interval": 0.02, "reaction_delay": 0}
# A test that kills a node waits this long for the others to notice.
SHORT_LEASE = {"node_timeout": 6}
FREE_CALLS = {"open", "connect", "token"}


async def card_showing(dingtalk, chat, words):
    return await dingtalk.until(lambda: next((each for each in chat.cards if words in str(each.data)), None))


async def press_through(cluster, node, card, action, **fields):
    """The node's answer to the press."""
    return (await cluster.push_to(node, cluster.dingtalk.press(card, action, **fields))).data["response"]


async def test_dingtalks_cards_take_presses_anywhere_and_only_a_dead_nodes_are_closed(make_cluster, dingtalk):
    cluster = await make_cluster({"channels": {"team": CARDS}} | SHORT_LEASE).add("a")
    ann, bo = dingtalk.dm("ann"), dingtalk.dm("bo")
    await ann.text("<<ask make>><<hold never>>")
    card, form = [await card_showing(dingtalk, ann, words) for words in ("flowStatus", "question_title")]
    [reaction] = await dingtalk.until(lambda: dingtalk.reactions)
    await cluster.add("b")
    owner, other = cluster

    approval = {"params": {"form": {"choice": ["approve"]}}}
    for refused, action, fields in ((card, "btn_stop", {}), (form, "submit", approval)):
        answer = await press_through(cluster, other, refused, action, user="bo", **fields)
        assert "userPrivateData" in answer
        assert answer == await press_through(cluster, owner, refused, action, user="bo", **fields)
    assert (card.finished, form.data["card_status"], reaction.removed_at) == (False, "pending", None)
    await press_through(cluster, other, form, "submit", user="ann", **approval)
    assert form.data["card_status"] == "approved"
    assert (await cluster.agent.wait("permission"))["outcome"] == "once"
    assert "cardData" in await press_through(cluster, other, card, "btn_stop", user="ann")
    await owner.wait_log("turn.ended", outcome="stopped")
    await dingtalk.until(lambda: "blockList" in card.data and reaction.removed_at)
    assert await press_through(cluster, other, card, "btn_stop", user="ann") == {}

    await cluster.add("c")
    await ann.text("<<say again>><<hold never>>")
    await bo.text("<<say meanwhile>><<hold never>>")
    doomed, living = await card_showing(dingtalk, ann, "again"), await card_showing(dingtalk, bo, "meanwhile")
    await dingtalk.until(lambda: len(dingtalk.reactions) == 3)
    assert cluster.owner_of("dm:ann") is owner is not cluster.owner_of("dm:bo")
    await owner.kill()
    await dingtalk.until(lambda: "blockList" in doomed.data and sum(not r.removed_at for r in dingtalk.reactions) == 1)
    await dingtalk.until(lambda: any("interrupted" in message.text.lower() for message in ann.messages))
    assert doomed.frames.count("Interrupted.") == 1 and not living.finished


async def test_allowances_add_up_and_the_calls_of_a_second_are_divided(make_cluster, dingtalk):
    keys = {"reactions": False, "message_allowance": 120, "calls_per_second": 2, "admins": ["boss"]}
    cluster = make_cluster({"channels": {"team": keys}})
    database = Database(cluster.folder, engine_opener(cluster.url, cluster.shared_dir)())
    began = time.time() - 29 * 86400
    as_on_sqlite = {"since": began, "end": month_end(time.time()), "used": {"api": 7, "messages": 100}}
    await Notes(database, "dingtalk/team").put("allowances", as_on_sqlite | {"exhausted": [], "warned": []})
    await database.close()
    query(cluster.url, "DELETE FROM nodes")
    await cluster.add("a", "b")
    boss, chats = dingtalk.dm("boss"), [dingtalk.dm(f"user{number}") for number in range(4)]

    def all_count_all():
        calls = Counter(call.api == "webhook" for call in dingtalk.calls if call.api not in FREE_CALLS)
        expected = {"api": 7 + calls[False], "messages": 100 + len(chats) + calls[True]}
        reports = (cluster.status(node)["channels"]["team"]["allowances"] for node in cluster if node.is_running)
        return all({each["name"]: each["used"] for each in report} == expected for report in reports)

    for chat, node in zip(chats, [*cluster, *cluster], strict=True):
        await cluster.say(chat, "hello", through=node)
        await chat.next_message()
    while "108 of 120" not in (await boss.next_message()).text:
        pass
    await eventually(all_count_all)

    started = time.monotonic()
    await cluster.say(chats[0], "hello", through=cluster["a"])
    await chats[0].next_message()
    await chats[0].rich_text("look", *(dingtalk.host(bytes([number])) for number in range(3)))
    await dingtalk.until(lambda: len(dingtalk.calls_to("download")) >= 3)
    assert time.monotonic() - started > 2
    await chats[0].next_message()
    chats += chats[:2]  # Two more messages have come.

    assert await cluster["a"].stop() == 0
    await cluster.start(cluster["a"])
    await eventually(all_count_all)


async def test_feishus_messages_and_presses_work_through_a_node_that_does_not_own_the_chat(make_cluster):
    async with Feishu() as feishu:
        channel = {"type": "feishu", "agent": "main", "allow_users": ["*"], "api_url": feishu.url, **CARDS}
        channel |= {"app_id": feishu.app_id, "app_secret": feishu.app_secret}
        cluster = await make_cluster({"channels": {"team": {"enabled": False}, "lark": channel}}).add("a")
        await feishu.until(lambda: feishu.gateway.open)
        ann, bo = feishu.dm("ou_ann"), feishu.dm("ou_bo")

        async def showing(words):
            return await feishu.until(lambda: next((each for each in ann.messages if words in each.text), None))

        await ann.text("<<say begun>><<hold first>>")
        first = await showing("begun")
        await cluster.add("b")  # The simulator pushes to the newest connection.
        await feishu.until(lambda: len(feishu.gateway.open) == 2)
        assert await bo.press(first, first.buttons["Stop"]) == "You may not do this"
        assert await ann.press(first, first.buttons["Stop"]) == "Done"
        await feishu.until(lambda: first.text == "Stopped.")
        assert "Interrupted." not in str(first.versions)

        await ann.text("<<ask deploy>>")
        request = await feishu.until(lambda: next((m for m in ann.messages if len(m.buttons) > 1), None))
        await cluster["a"].wait_log("reply.sent", turn="T2")
        approve = next(value for value in request.buttons.values() if value["choice"] == "approve")
        assert await ann.press(request, approve) == "Done"
        assert (request.buttons, request.text.endswith("Approved")) == ({}, True)
        assert await ann.press(request, approve) == "This is no longer open"
        await showing(": once")
        assert not cluster["b"].events("turn.started")


async def test_one_node_at_a_time_holds_wecoms_connection(make_cluster):
    async with WeCom() as wecom:
        channel = wecom.channel() | {"agent": "main", "allow_users": ["*"]}
        cluster = make_cluster({"channels": {"team": {"enabled": False}, "work": channel}} | SHORT_LEASE)
        await cluster.add("a", "b", "c")
        chat = wecom.chat("lin")

        async def shown(text):
            await wecom.until(lambda: any(each.finished and each.text == text for each in chat.messages))

        async def answering(count):
            """The node that holds the connection, once `count` have been made and it has answered a message."""
            await wecom.until(lambda: len(wecom.sent("aibot_subscribe")) >= count)
            await chat.say(f"<<say answer {count}>>")
            await shown(f"answer {count}")
            return cluster.owner_of("all", "work")

        holder = await answering(1)
        standby = cluster.other_than(holder)
        report = await asyncio.to_thread(cluster.status, standby)
        assert report["healthy"] and report["channels"]["work"]["connections"] == ["standby"]
        standby.configure({"language": "zh", "channels": {"work": {"secret": "another-secret-1"}}})
        reloaded = await standby.cli("channel", "reload", "--json")
        assert reloaded.code == 0
        assert reloaded.json()["changes"] == ["language: changed", "channels.work.secret: changed"]
        assert "待命" in (await standby.cli("channel", "status")).stdout
        standby.configure({"language": "en", "channels": {"work": channel}})
        standby.send_signal(signal.SIGHUP)
        await standby.wait_log("reload.applied", 2)
        assert "work" in (await standby.cli("doctor")).stdout
        assert (await standby.cli("send", "--channel", "work", "--user", "lin", "deployed")).code == 0
        await shown("deployed")
        assert len(wecom.sent("aibot_subscribe")) == 1

        assert await holder.stop() == 0
        await (await answering(2)).kill()
        await answering(3)
        assert (len(wecom.sent("aibot_subscribe")), wecom.evictions) == (3, 0)
