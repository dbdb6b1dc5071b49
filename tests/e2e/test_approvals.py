"""Permission requests and questions, settled by typing."""

import re

import pytest

from tests.support.bridge import shares_bridge
from tests.support.people import Person
from tests.support.pictures import picture

BRIDGE_CONFIG = {"channels": {"team": {"admins": ["boss"]}}}


async def said(chat, count=1):
    return "\n".join([(await chat.next_message()).text for _ in range(count)])


def number_in(request):
    return re.search(r"Request (\d+)", request)[1]


@shares_bridge
@pytest.mark.parametrize(
    ("typed", "outcome"),
    [("/approve", "once"), ("同意", "once"), ("同意。", "once"), ("/deny", "reject"), ("拒绝", "reject")],
)
async def test_the_asker_settles_a_request(shared_bridge, typed, outcome):
    chat = Person(shared_bridge).chat
    await chat.text("<<ask rm -rf **build** <b>>>")
    request = await chat.next_message()
    assert (request.kind, "rm -rf **build** <b" in request.text) == ("text", True)
    reply = await chat.text(typed)
    assert f": {outcome}" in await said(chat, 1 if outcome == "once" else 2)
    if outcome == "once":
        reactions = shared_bridge.dingtalk.reactions
        await shared_bridge.dingtalk.until(lambda: any(each.message_id == reply.message_id for each in reactions))
    await shared_bridge.wait_log("approval.settled", by=chat.user)


@shares_bridge
async def test_an_edit_shows_its_diff_and_hidden_characters_are_spelt_out(shared_bridge):
    chat = Person(shared_bridge).chat
    await chat.text("<<edit notes.txt old line|new\u202eline>>")
    request = await said(chat)
    assert "-old line" in request
    assert "+new\\u202eline" in request
    await chat.text("/stop")


@shares_bridge
async def test_a_bystander_cannot_settle_but_an_admin_can(shared_bridge):
    asker, bystander, boss = (shared_bridge.dingtalk.group(user=user) for user in ("asker", "bystander", "boss"))
    await asker.text("<<ask deploy>>")
    number = number_in(request := await said(asker))
    assert f"/approve-always {number}, which grants for good: Always allow" in request
    await bystander.text(f"/approve {number}")
    assert "not yours to decide" in await said(asker)
    await asker.text("/approve-always")
    assert "not yours to decide" in await said(asker)
    await boss.text("/approve-always")
    both = await said(asker, 2)
    assert "The agent main keeps this in its own settings" in both
    assert "deploy: always" in both


@shares_bridge
async def test_a_redelivered_approval_does_not_approve_the_next_request(shared_bridge):
    chat, dingtalk = Person(shared_bridge).chat, shared_bridge.dingtalk
    await chat.text("<<ask first>><<ask second>>")
    await said(chat)
    approval = await chat.text("/approve")
    assert "second" in await said(chat)
    await dingtalk.redeliver(approval)
    await shared_bridge.wait_log("message.duplicate", message_id=approval.message_id)
    await chat.text("/deny")
    assert "second: reject" in await said(chat, 2)


@shares_bridge
async def test_approve_turn_covers_this_turn_and_not_the_next(shared_bridge):
    chat = Person(shared_bridge).chat
    await chat.text("<<ask a>><<ask b>><<ask c>>")
    await said(chat)
    await chat.text("/approve-turn")
    assert re.findall(r"\w: once", await said(chat)) == ["a: once", "b: once", "c: once"]
    await chat.text("<<ask d>>")
    assert "wants to run" in await said(chat)
    await chat.text("/stop")


@shares_bridge
async def test_several_open_requests_are_told_apart(shared_bridge):
    chat = Person(shared_bridge).chat
    await chat.text("<<ask left|right>>")
    requests = [await said(chat), await said(chat)]
    numbers = {side: number_in(request) for request in requests for side in ("left", "right") if side in request}
    await chat.text("同意")
    assert "Several requests are open" in await said(chat)
    await chat.text(f"/deny {numbers['left']}")
    await chat.text(f"同意 {numbers['right']}")
    outcomes = await said(chat, 2)
    assert "left: reject" in outcomes
    assert "right: once" in outcomes


@shares_bridge
async def test_an_agent_that_stops_silently_after_a_denial_is_explained(shared_bridge):
    chat = Person(shared_bridge).chat
    await chat.text("<<say I will now delete it>><<tool rm>><<ask-quietly rm x>>")
    await said(chat)
    await chat.text("/deny")
    both = await said(chat, 2)
    assert "denied and the agent stopped" in both
    assert "I will now" not in both


@shares_bridge
@pytest.mark.parametrize(("typed", "answer"), [("2", "blue"), ("1，2", "red, blue"), ("mauve", "mauve")])
async def test_a_question_takes_numbers_or_words(shared_bridge, typed, answer):
    chat = Person(shared_bridge).chat
    await chat.text("<<question *Which colour?|red|blue>>")
    assert "1. red\n2. blue" in await said(chat)
    await chat.text(typed)
    assert f"answers: {answer}" in await said(chat)


@shares_bridge
async def test_a_quoted_picture_is_not_swallowed_as_the_answer_to_a_question(shared_bridge):
    chat = Person(shared_bridge).chat
    await chat.text("<<question Which file?|a|b>>")
    await said(chat)
    quote = {"msgType": "picture", "content": {"downloadCode": shared_bridge.dingtalk.host(picture()).code}}
    await shared_bridge.dingtalk.acked(await chat.text("this one", quote=quote))
    await chat.text("/deny")
    assert "Got 1 images" in await said(chat, 3)


async def test_an_approval_is_confirmed_in_words_when_its_reaction_fails(bridge, dingtalk):
    chat = dingtalk.dm()
    await chat.text("<<ask ls>>")
    await said(chat)
    dingtalk.fail("react", None, status=400)
    await chat.text("ok")
    assert "Request 1 approved" in await said(chat, 2)


async def test_silence_denies(start_bridge, dingtalk):
    await start_bridge({"channels": {"team": {"approval_timeout": 1.5}}})
    chat = dingtalk.dm()
    await chat.text("<<ask reboot>>")
    await said(chat)
    assert "got no reply and was denied" in await said(chat)
    assert "reboot: reject" in await said(chat)


async def test_admins_decide_from_their_own_dm_while_other_turns_go_on(start_bridge, dingtalk):
    team = {"admins": ["boss"], "approvers": "admins"}
    bridge = await start_bridge({"channels": {"team": team}, "agents": {"main": {"max_turns": 1}}})
    asker, boss, other = dingtalk.dm("asker"), dingtalk.dm("boss"), dingtalk.dm("other")
    sent = await asker.text("<<ask drop table>>")
    assert "An admin must decide" in await said(asker)
    assert "drop table" in await said(boss)
    await other.text("<<say not held up>>")
    assert await said(other) == "not held up"
    await asker.text("同意")
    assert "not yours to decide" in await said(asker)
    await boss.text("同意")
    assert "drop table: once" in await said(asker)
    timeline = (await bridge.cli("trace", sent.message_id, "--json")).json()["timeline"]
    assert [(e["outcome"], e["by"]) for e in timeline if e["event"] == "turn.ask"] == [("approved", "boss")]


async def test_a_request_stuck_on_its_way_cannot_be_approved(bridge, dingtalk):
    chat = dingtalk.dm()
    dingtalk.hang("webhook")
    await chat.text("<<ask rm -rf data>>")
    await dingtalk.until(lambda: dingtalk.calls_to("webhook"))
    for typed in ("同意", "/stop"):
        await dingtalk.acked(await chat.text(typed))
    assert (await bridge.wait_log("approval.settled"))["outcome"] == "cancelled"


async def test_an_admin_is_never_left_guessing_which_request_a_reply_settles(start_bridge, dingtalk):
    bridge = await start_bridge({"channels": {"team": {"admins": ["boss"], "approvers": "admins"}}})
    asker, boss = dingtalk.dm("asker"), dingtalk.dm("boss")
    await asker.text("<<ask ls>>")
    stale = number_in(await said(boss))
    await bridge.wait_log("reply.sent", 2)
    await bridge.restart(kill=True)
    await boss.text("<<ask rm -rf data>>")
    while "rm -rf" not in (request := await said(boss)):
        pass
    assert number_in(request) != stale
    await asker.text("<<ask pwd>>")
    await said(boss)
    await boss.text("同意")
    assert "Several requests are open" in await said(boss)
