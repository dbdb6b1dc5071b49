"""Turns that the agent begins by itself: beside other turns, and against stops, shutdowns and a failing store."""

from dataclasses import replace

import pytest

from bridge.agents.events import Ended, Text
from bridge.model import StoreError
from tests.support.core import GROUP, FakePrompt, permission, run_ready_tasks, until

FINDINGS = "## Findings\nThe cause is a typo."


async def answered(rig):
    intake, prompt = await rig.working_on("first")
    prompt.answer("started")
    assert await rig.unread() == ["started"]
    return intake, prompt.address


async def speak(rig, intake, address, *events):
    """Gives the rest of the stream, and the turn once its lane has it."""
    stream = FakePrompt(rig.agent, address, None)
    stream.emit(*events)
    rig.core.unprompted.take(rig.running_agent, address, stream.send())
    await until(lambda: rig.agent.prompts[-1] is stream)
    await rig.agent.next_prompt()
    turns = rig.core.lanes.turns_of(intake.conversation_id)
    return stream, next((turn for turn in turns if turn.origin == "agent"), None)


async def stored(rig, intake, turn):
    return await rig.store.history.turn(intake.conversation_id, turn.id)


async def test_it_can_ask_and_a_message_waits_for_it_even_when_steering(start_core):
    rig = await start_core(channel={"busy": "steer"})
    stream, _ = await speak(rig, *await answered(rig), permission(title="make"))
    assert "make" in await rig.next_text()
    await rig.reply_to("/approve")
    await until(lambda: rig.agent.decisions == [("r1", "once")])
    await rig.say("second")
    stream.answer("result")
    (await rig.agent.next_prompt()).answer("two")
    assert await rig.unread() == ["result", "two"]


async def test_it_does_not_wait_behind_a_running_turn(rig):
    intake, address = await answered(rig)
    _, prompt = await rig.working_on("second")
    await speak(rig, intake, address, Text("result"), Ended("end_turn"))
    assert await rig.next_text() == "result"
    prompt.answer("two")
    assert (await rig.unread(), list(rig.core.lanes.all())) == (["two"], [])


async def test_stopped_beside_another_turn_it_keeps_its_text_and_cancels_the_agent(rig):
    intake, address = await answered(rig)
    _, prompt = await rig.working_on("second")
    _, turn = await speak(rig, intake, address, Text(FINDINGS))
    assert await rig.reply_to(f"/stop T{turn.id}") == FINDINGS
    prompt.answer("two")
    assert await rig.unread() == [f"Stopped the work in the background. (ref. T{turn.id})", "two"]
    assert rig.agent.cancelling.calls == 1


async def test_stopped_before_it_was_read_it_keeps_its_text(rig):
    intake, address = await answered(rig)
    second, _ = await rig.working_on("second")
    rig.agent.cancelling.hold()
    assert await rig.reply_to("/stop") == rig.ending("stopped", second)
    (stream := FakePrompt(rig.agent, address, None)).emit(Text(FINDINGS))
    rig.core.unprompted.take(rig.running_agent, address, stream.send())
    await until(lambda: rig.core.lanes.turns_of(intake.conversation_id))
    await rig.say("/stop")
    await until(lambda: not rig.core.lanes.turns_of(intake.conversation_id))
    rig.agent.cancelling.release()
    assert ((await rig.unread())[0], rig.agent.cancelling.calls) == (FINDINGS, 2)


async def test_with_no_text_it_posts_nothing(rig):
    intake, address = await answered(rig)
    stream, turn = await speak(rig, intake, address, Text("<think>Nothing new.</think>"))
    stream.emit(Ended("end_turn"))
    assert (await rig.unread(), (await stored(rig, intake, turn)).state) == ([], "answered")


@pytest.mark.parametrize("ends_in_time", [True, False])
async def test_a_shutdown_does_not_lose_it(start_core, ends_in_time):
    rig = await start_core()
    intake, address = await answered(rig)
    rig.core.lanes.start_no_more()
    stream, _ = await speak(rig, intake, address, Text(FINDINGS))
    if ends_in_time:
        stream.emit(Ended("end_turn"))
    else:
        await run_ready_tasks()
        rig = await start_core()
    assert (await rig.unread())[0] == FINDINGS


async def test_a_full_disk_does_not_keep_it_from_the_chat(rig):
    intake, address = await answered(rig)
    rig.is_disk_full = True
    stream, _ = await speak(rig, intake, address, Text("result"))
    stream.emit(Ended("end_turn"))
    assert await rig.next_text() == "result"
    rig.is_disk_full = False
    assert "idle" in await rig.reply_to("/status")
    assert (await rig.unread(), await rig.store.outbox.pending(lambda _: True)) == ([], [])


async def test_it_waits_for_a_store_that_cannot_be_read(rig, monkeypatch):
    intake, address = await answered(rig)

    async def fail_once(*_):
        monkeypatch.undo()
        raise StoreError("disk I/O error")

    monkeypatch.setattr(rig.store.turns, "last_sent_to", fail_once)
    await speak(rig, intake, address, Text("result"), Ended("end_turn"))
    assert await rig.next_text() == "result"


async def test_nothing_goes_to_a_person_who_has_lost_access(rig):
    _, address = await answered(rig)
    rig.channel.settings = rig.channel.settings.model_copy(update={"allow_users": ()})
    (stream := FakePrompt(rig.agent, address, None)).answer("result")
    rig.core.unprompted.take(rig.running_agent, address, stream.send())
    assert (await rig.unread(), rig.agent.cancelling.calls) == ([], 1)


async def test_approving_a_whole_turn_does_not_cover_a_colleagues_work_in_the_background(start_core):
    rig = await start_core(channel={"scope": "chat"})
    _, prompt = await rig.working_on("mine", chat=GROUP)
    prompt.emit(permission("r1"))
    await rig.next_text()
    await rig.reply_to("/approve-turn", chat=GROUP)
    prompt.emit(replace(permission("r2", "make deploy"), is_background=True), permission("r3"))
    await until(lambda: ("r3", "once") in rig.agent.decisions)
    assert rig.agent.decisions == [("r1", "once"), ("r3", "once")]
    assert "make deploy" in await rig.next_text()
