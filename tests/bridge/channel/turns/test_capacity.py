"""The agent's slots: never leaked, never held twice, and lent while a turn waits for something else."""

import pytest

from bridge.agents import events
from bridge.channel.turns.control import Phase
from tests.support.core import PICTURE, pass_time, permission, run_ready_tasks, until


@pytest.fixture
async def rig(start_core):
    return await start_core(agent={"max_turns": 1})


@pytest.mark.parametrize(
    "last", [events.Ended("end_turn"), events.Ended("cancelled"), events.AgentError("crashed", ""), ValueError()]
)
async def test_the_slot_comes_back_however_the_turn_ends(rig, last):
    _, prompt = await rig.working_on("first")
    assert await rig.free_slots() == 0
    prompt.emit(last)
    assert len(await rig.unread()) == 1
    assert (await rig.free_slots(), rig.running_agent.turns) == (1, 0)


async def test_a_turn_without_a_slot_is_shown_as_waiting_and_a_stop_takes_no_slot_from_another(rig):
    await rig.working_on("first", by="bob")
    intake = await rig.say("second")
    await until(lambda: rig.phase(intake) is Phase.WAITING)
    await run_ready_tasks()
    await pass_time(3)
    assert await rig.next_text() == rig.settings.say("waiting")
    assert "is waiting for the agent" in await rig.reply_to("/status")
    assert await rig.host.live_turn(intake.conversation_id) is None
    rig.stop(intake)
    assert await rig.next_text() == rig.ending("stopped", intake)
    assert await rig.free_slots() == 0


async def test_two_requests_lend_the_slot_once_and_take_it_back_once(start_core):
    rig = await start_core(agent={"max_turns": 3})
    _, prompt = await rig.working_on("first")
    prompt.emit(permission("r1"), permission("r2"))
    await rig.next_reply(), await rig.next_reply()
    assert await rig.free_slots() == 3
    await rig.reply_to("/approve-turn 1")
    await until(lambda: len(rig.agent.decisions) == 2)
    assert await rig.free_slots() == 2
    prompt.answer("done")
    assert (await rig.unread(), await rig.free_slots()) == (["done"], 3)


async def test_a_turn_that_ends_while_it_waits_to_get_its_slot_back_leaks_none(rig):
    _, asking = await rig.working_on("first")
    asking.emit(permission())
    await rig.next_reply()
    _, other = await rig.working_on("second", by="bob")
    await rig.reply_to("/approve")
    await until(lambda: rig.agent.decisions)
    asking.answer("one")
    assert (await rig.next_text(), await rig.free_slots()) == ("one", 0)
    other.answer("two")
    assert (await rig.unread(), await rig.free_slots()) == (["two"], 1)


async def test_a_turn_lends_its_slot_while_the_back_end_is_full(rig):
    rig.agent.is_full = True
    rig.agent.preparing.hold()
    await rig.say("first")
    assert (await rig.next_text(), await rig.free_slots()) == (rig.settings.say("waiting"), 1)
    rig.agent.preparing.release()
    await rig.agent.next_prompt()
    assert await rig.free_slots() == 0


async def test_a_turn_that_waits_for_a_slot_after_its_download_is_shown_as_waiting(rig):
    rig.channel.fetching.hold()
    await rig.say("look", PICTURE)
    await rig.agent.opening.reached()
    await rig.working_on("other work", by="bob")
    rig.channel.fetching.release()
    await rig.core.flush()
    assert "is waiting for the agent" in await rig.reply_to("/status")
