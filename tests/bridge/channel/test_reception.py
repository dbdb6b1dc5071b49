"""The way in: order, duplicates, a store that refuses, and the notices for declined messages."""

import asyncio
import base64

import pytest

from bridge.channel.host import NotRecorded
from tests.support.core import run_ready_tasks
from tests.support.pictures import picture


async def test_overlapping_messages_keep_their_order_though_the_first_is_slower_to_record(start_core):
    rig = await start_core(channel={"busy": "followup"})
    slow = {"image_base64": base64.b64encode(picture()).decode(), "image_mime_type": "image/png"}
    await asyncio.gather(rig.say("word-0", **slow), *(rig.say(f"word-{number}") for number in range(1, 6)))
    for number in range(6):
        prompt = await rig.agent.next_prompt()
        assert f"word-{number}" in prompt.prompt.text
        prompt.answer("done")


async def test_a_message_right_behind_new_joins_the_new_conversation(rig):
    before, _, after = await asyncio.gather(rig.say("before"), rig.say("/new"), rig.say("after"))
    assert before.conversation_id != after.conversation_id
    assert [turn.id for turn in rig.core.lanes.turns_of(after.conversation_id)] == [after.turn_id]
    assert rig.core.lanes.turns_of(before.conversation_id) == []


async def test_two_copies_at_once_run_once(rig):
    envelope = rig.envelope("first")
    intakes = await asyncio.gather(rig.channel.receive(envelope), rig.channel.receive(envelope))
    assert [intake.outcome for intake in intakes] == ["queued", "duplicate"]
    (await rig.agent.next_prompt()).answer("done")
    assert await rig.unread() == ["done"]


async def test_a_message_runs_even_if_the_adapter_stops_waiting_for_its_record(rig):
    with rig.commits_held():
        receiving = asyncio.create_task(rig.say("first"))
        await run_ready_tasks()
        assert receiving.cancel()
        await run_ready_tasks()
    assert "first" in (await rig.agent.next_prompt()).prompt.text


async def test_messages_that_cannot_be_recorded_get_one_notice_and_run_when_delivered_again(rig):
    envelopes = [rig.envelope(f"word-{number}") for number in range(3)]
    rig.is_disk_full = True
    for envelope in envelopes:
        with pytest.raises(NotRecorded):
            await rig.channel.receive(envelope)
    assert (await rig.unread(), rig.agent.prompts) == ([rig.settings.say("not_recorded")], [])
    rig.is_disk_full = False
    assert (await rig.channel.receive(envelopes[0])).outcome == "queued"


async def test_a_stranger_is_refused_and_reaches_no_agent(start_core):
    rig = await start_core(channel={"allow_users": "bob", "pairing": False})
    assert (await rig.say("first")).outcome == "refused"
    assert (await rig.unread(), rig.agent.opening.calls) == ([], 0)


async def test_a_burst_past_the_queue_limit_gets_one_notice(start_core):
    rig = await start_core(limits={"waiting_messages": 1})
    await rig.working_on("first")
    intakes = [await rig.say("more") for _ in range(6)]
    assert [intake.reason for intake in intakes] == ["", *["queue_full"] * 5]
    await rig.core.flush()
    await rig.core.flush()
    assert [reply.text for reply in rig.channel.sent] == [rig.settings.say("declined.queue_full")]


async def test_a_message_declined_after_one_was_taken_gets_its_own_notice(start_core):
    rig = await start_core(limits={"waiting_messages": 1})
    _, prompt = await rig.working_on("first")
    for _ in range(2):
        assert [(await rig.say("more")).outcome for _ in range(2)] == ["queued", "declined"]
        prompt.answer("done")
        prompt = await rig.agent.next_prompt()
    prompt.answer("done")
    assert (await rig.unread()).count(rig.settings.say("declined.queue_full")) == 2


async def test_a_burst_of_unreadable_messages_does_not_get_a_notice_for_each(rig):
    await asyncio.gather(*(rig.say(unsupported="sticker") for _ in range(20)))
    assert 1 <= len(await rig.unread()) <= 3


async def test_an_undo_that_a_crash_left_unanswered_is_not_run_again(start_core):
    rig = await start_core()

    async def crash(*_):
        """The command has run, and the process ends before its reply is stored."""

    rig.core.commands.reply = crash
    await rig.say("/undo")
    await rig.unread()
    rig = await start_core()
    assert await rig.unread() == [rig.settings.say("command_unsure", name="undo")]
