"""One turn: stopping and steering it at each phase, its commits, and its silence clock."""

import asyncio
import threading

import pytest

from bridge.agents import events
from bridge.agents.protocol import SessionChanged
from bridge.channel.fetching import saving
from bridge.channel.turns.control import Phase
from bridge.model import TurnState
from tests.support.core import PICTURE, SECRET, pass_time, permission, run_ready_tasks, until

BEFORE_THE_COMMIT = ["opening", "fetching", "preparing"]


async def held_at(rig, place):
    checkpoint = getattr(rig.channel if place == "fetching" else rig.agent, place)
    checkpoint.hold()
    intake = await rig.say("first", PICTURE)
    await checkpoint.reached()
    await rig.agent.opening.reached()
    return intake, checkpoint


@pytest.mark.parametrize("place", BEFORE_THE_COMMIT)
async def test_a_stop_before_the_commit_sends_nothing_and_frees_the_slot(start_core, place):
    rig = await start_core(agent={"max_turns": 1})
    intake, checkpoint = await held_at(rig, place)
    assert rig.stop(intake) == "done"
    assert await rig.next_text() == rig.ending("stopped", intake)
    checkpoint.release()
    assert await rig.unread() == []
    assert (rig.agent.prompts, (await rig.stored(intake)).sent_at, await rig.free_slots()) == ([], None, 1)


async def test_a_stop_during_the_commit_sends_nothing_and_leaves_the_instructions_for_the_next_prompt(start_core):
    rig = await start_core(channel={"instructions": "Be brief."})
    intake, checkpoint = await held_at(rig, "preparing")
    with rig.commits_held():
        checkpoint.release()
        await until(lambda: rig.phase(intake) is Phase.SENT)
        assert rig.stop(intake) == "done"
        await run_ready_tasks()
    assert await rig.unread() == [rig.ending("stopped", intake)]
    assert (rig.agent.prompts, rig.agent.open_preparations) == ([], 0)
    assert (await rig.stored(intake)).state is TurnState.CANCELLED
    _, second = await rig.working_on("second")
    assert "Be brief." in second.prompt.text


async def test_the_prompt_leaves_only_once_the_turn_is_stored_as_running(rig):
    intake, checkpoint = await held_at(rig, "preparing")
    with rig.commits_held():
        checkpoint.release()
        await until(lambda: rig.phase(intake) is Phase.SENT)
        await run_ready_tasks()
        assert rig.agent.prompts == []
    await rig.agent.next_prompt()
    assert (await rig.stored(intake)).state is TurnState.RUNNING


async def test_a_stop_is_told_at_once_but_the_next_turn_waits_until_the_agent_has_stopped(rig):
    intake, _ = await rig.working_on("first")
    await rig.say("second")
    rig.agent.cancelling.hold()
    rig.stop(intake)
    assert await rig.next_text() == rig.ending("stopped", intake)
    await until(lambda: rig.phase(intake) is Phase.ENDED)
    await run_ready_tasks()
    assert (rig.phase(intake), rig.agent.opening.calls) == (Phase.ENDED, 1)
    rig.agent.cancelling.release()
    assert "second" in (await rig.agent.next_prompt()).prompt.text


async def test_a_stop_while_the_ending_is_stored_is_too_late_and_the_answer_arrives(rig):
    intake, prompt = await rig.working_on("first")
    with rig.commits_held():
        prompt.answer("done")
        await until(lambda: rig.phase(intake) is Phase.ENDING)
        assert rig.stop(intake) == "gone"
    assert (await rig.unread(), rig.agent.cancelling.calls) == (["done"], 0)


@pytest.mark.parametrize("place", BEFORE_THE_COMMIT)
async def test_a_steer_before_the_commit_makes_one_prompt_of_both_messages(start_core, place):
    rig = await start_core(channel={"busy": "steer"}, agent={"max_turns": 1})
    _, checkpoint = await held_at(rig, place)
    await rig.say("second")
    checkpoint.release()
    sent = await rig.agent.next_prompt()
    assert sent.prompt.text.index("first") < sent.prompt.text.index("second")
    assert (len(sent.prompt.images), await rig.free_slots()) == (1, 0)
    sent.answer("both")
    (answer,) = await rig.unread()
    assert answer.endswith("both")
    assert (len(rig.agent.prompts), await rig.free_slots()) == (1, 1)
    assert await rig.store.turns.unfinished(lambda _: True) == []


async def test_a_session_that_changes_before_the_prompt_is_opened_again(rig):
    rig.agent.preparing.error = SessionChanged()
    _, prompt = await rig.working_on("first")
    prompt.answer("done")
    assert (await rig.unread(), rig.agent.opening.calls, len(rig.agent.prompts)) == (["done"], 2, 1)


async def test_a_turn_that_cannot_be_stored_as_running_is_not_sent_and_does_not_run_after_a_restart(start_core):
    rig = await start_core()
    intake, checkpoint = await held_at(rig, "preparing")
    rig.is_disk_full = True
    checkpoint.release()
    assert await rig.next_text() == rig.ending("disk", intake)
    assert (rig.agent.prompts, rig.agent.open_preparations) == ([], 0)
    rig.is_disk_full = False
    await rig.unread()
    rig = await start_core()
    assert (await rig.unread(), rig.agent.prompts) == ([], [])


async def test_an_answer_that_cannot_be_stored_is_sent_once_and_stored_later(start_core):
    rig = await start_core()
    intake, prompt = await rig.working_on("first")
    rig.is_disk_full = True
    prompt.emit(events.Accepted("handle"))
    prompt.answer("done")
    assert await rig.unread() == ["done"]
    rig.is_disk_full = False
    rig = await start_core()
    assert (await rig.unread(), (await rig.stored(intake)).answer) == ([], "done")


async def test_the_cause_of_a_failure_is_stored_masked_and_kept_from_the_chat(rig):
    intake, prompt = await rig.working_on("first")
    prompt.emit(events.AgentError("model_key", f"401 for {SECRET}"))
    assert await rig.unread() == [rig.ending("model_key", intake)]
    causes = [step.data["cause"] for step in (await rig.stored(intake)).steps if step.kind == "cause"]
    assert causes == ["401 for ******"]


async def test_each_sign_of_life_restarts_the_silence_clock(start_core):
    rig = await start_core(agent={"turn_timeout": 100})
    intake, prompt = await rig.working_on("first")
    for _ in range(3):
        await pass_time(70)
        prompt.emit(events.Working())
        await run_ready_tasks()
    assert rig.phase(intake) is Phase.SENT
    await pass_time(101)
    assert (await rig.unread(), rig.agent.cancelling.calls) == ([rig.ending("timeout", intake)], 1)


async def test_the_silence_clock_stands_still_until_the_last_request_is_decided(start_core):
    rig = await start_core(agent={"turn_timeout": 100}, channel={"approval_timeout": 9000})
    intake, prompt = await rig.working_on("first")
    prompt.emit(permission("r1"), permission("r2"))
    await rig.next_reply(), await rig.next_reply()
    for number in (1, 2):
        await pass_time(1000)
        assert await rig.reply_to(f"/approve {number}") == f"Request {number} approved."
        await until(lambda number=number: len(rig.agent.decisions) == number)
    await pass_time(70)
    assert rig.phase(intake) is Phase.SENT
    await pass_time(31)
    assert await rig.unread() == [rig.ending("timeout", intake)]


async def test_a_picture_in_a_turn_that_crashed_is_not_sent_again_unasked(rig):
    rig.agent.resumes = True
    _, prompt = await rig.working_on("look", PICTURE)
    prompt.answer("seen")
    await rig.unread()
    _, prompt = await rig.working_on("again")
    assert len(prompt.prompt.images) == 1
    prompt.emit(events.AgentError("crashed", "exit code 139"))
    await rig.unread()
    _, prompt = await rig.working_on("only words")
    assert prompt.prompt.images == ()


async def test_a_picture_in_a_turn_that_took_the_bridge_down_is_not_sent_again_unasked(start_core):
    rig = await start_core()
    intake, _ = await rig.working_on("look", PICTURE)
    await rig.core.flush()
    rig = await start_core(before_start=lambda rig: setattr(rig.agent, "can_recover", False))
    rig.agent.resumes = True
    await rig.agent.next_prompt()
    assert await rig.unread() == [rig.ending("lost", intake)]
    _, prompt = await rig.working_on("only words")
    assert prompt.prompt.images == ()


async def test_a_session_whose_turn_was_followed_across_a_restart_gets_its_instructions_once(start_core):
    rig = await start_core(channel={"instructions": "Be brief."})
    await rig.working_on("first")
    rig = await start_core(channel={"instructions": "Be brief."})
    (await rig.agent.next_prompt()).answer("done")
    assert await rig.unread() == ["done"]
    _, prompt = await rig.working_on("second")
    assert "Be brief." not in prompt.prompt.text


async def test_a_turn_that_has_ended_has_its_files_stored_however_slow_the_disk(rig, monkeypatch):
    synced = threading.Event()
    monkeypatch.setattr(saving, "sync_what_can_be", lambda paths: synced.wait(10) and set(paths))
    intake, prompt = await rig.working_on("look", PICTURE)
    prompt.answer("seen")
    asyncio.get_running_loop().call_later(0.05, synced.set)
    assert await rig.next_text() == "seen"
    [message] = (await rig.stored(intake)).messages
    assert message.attachments[0].file
