"""Letting a team in: what strangers and admins are told, and whom a grant admits."""

import re
from dataclasses import replace

import pytest

from bridge.app.sending import BadRequest, ScriptSender
from bridge.channel.admission import REPLIES_PER_DAY
from bridge.model import Chat, Sender
from tests.support.core import CHANNEL, GROUP, pass_time, run_ready_tasks

CLOSED = {"allow_users": [], "allow_groups": []}


@pytest.fixture
async def rig(start_core):
    return await start_core(channel=CLOSED)


async def code_for(rig, **options):
    return re.search(r"code (\w{8})", await rig.reply_to("hello", **options))[1]


async def test_24_colleagues_cost_an_admin_one_message_and_one_command(rig):
    names = [f"person{number}" for number in range(24)]
    codes = [await code_for(rig, by=name) for name in names]
    await pass_time(4)
    news = await rig.next_reply()
    assert (news.recipient.id, re.findall(r"^\w{8}(?= person)", news.text, re.MULTILINE)) == ("boss", codes)
    await rig.say(f"/admit {'，'.join(codes).lower()} NOSUCH22", by="boss")
    await rig.unread()
    assert [reply.recipient.id for reply in rig.channel.sent if "can use this bot now" in reply.text] == names
    assert rig.channel.sent[-1].text.endswith("Let in: person23\nNo open request has the code NOSUCH22.")
    assert "Only admins" in await rig.reply_to(f"/admit {codes[0]}", by="person1")
    assert await rig.reply_to("/admit", by="boss") == "Nobody is asking for access."


async def test_past_the_bound_on_replies_admins_still_hear(rig):
    for number in range(REPLIES_PER_DAY + 1):
        await rig.say("/whoami", by=f"person{number}")
    await rig.say("/whoami", by="person0")
    replies = await rig.unread()
    assert (len(replies), replies[0].splitlines()[-1]) == (REPLIES_PER_DAY, "Your id: person0")
    await run_ready_tasks()
    await pass_time(4)
    assert f"Requests for access: {REPLIES_PER_DAY + 1}" in await rig.next_text()


@pytest.mark.parametrize("by_config", [False, True])
async def test_members_are_admitted_in_their_group_and_nowhere_else(start_core, by_config):
    rig = await start_core(channel=CLOSED | {"groups": {GROUP.id: {"members": by_config}}})
    if not by_config:
        await rig.say(f"/admit {await code_for(rig, chat=GROUP)}成员", by="boss")
        assert any("Every colleague" in text for text in await rig.unread())
        rig = await start_core(channel=CLOSED)
    guest = replace(rig.envelope("hello", chat=GROUP), sender=Sender("guest", in_organisation=False))
    others = [rig.envelope("hello"), rig.envelope("hello", chat=Chat("other", is_group=True)), guest]
    assert [(await rig.channel.receive(each)).outcome for each in others] == ["refused"] * 3
    assert (await rig.say("hello", chat=GROUP)).outcome == "queued"
    await rig.core.access.revoke(GROUP.id, None)
    assert rig.core.access.admits(CHANNEL, rig.envelope("hello", chat=GROUP)) is by_config


async def test_a_group_is_found_by_the_name_under_which_it_was_admitted_and_never_by_a_later_one(start_core):
    rig = await start_core(channel={"allow_groups": ["listed", "quiet"]})
    for chat_id, title in [("g1", "后端"), ("g2", "Twins"), ("g3", "Twins"), ("g4", "quiet")]:
        await rig.say(f"/admit {await code_for(rig, chat=Chat(chat_id, True, title))}", by="boss")
        await rig.unread()
    for chat_id, title in [("g1", "Renamed"), ("g2", "后端"), ("listed", "Finance"), ("stranger", "后端")]:
        await rig.reply_to("/whoami", chat=Chat(chat_id, True, title))
    sender = ScriptSender(rig.store.conversations, rig.core.access, rig.channels, None, None)
    found = [await sender.group_id(CHANNEL, wanted) for wanted in ("后端", "g2", "quiet", "unknown")]
    assert found == ["g1", "g2", "quiet", "unknown"]
    for name, ids in [("Twins", "g2, g3"), ("Finance", "listed"), ("Renamed", "g1")]:
        with pytest.raises(BadRequest, match=f": {ids}$"):
            await sender.group_id(CHANNEL, name)
