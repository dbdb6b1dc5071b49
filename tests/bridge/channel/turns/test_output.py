"""What a turn keeps of its text, and what it tells the chat meanwhile."""

import gc
import random
import re
import weakref
from itertools import pairwise

import pytest

from bridge.agents.events import AgentError, Ended, Text, ToolCall, Working
from bridge.channel.outbox.answers import AnswerBuilder
from bridge.store.trace import trace
from tests.support.core import PICTURE, pass_time, permission, run_ready_tasks, until

FINDINGS = "## Findings\nThe cause is a typo."


def narration_of(turn):
    return [step.data["detail"] for step in turn.steps if step.kind == "narration"]


def running_of(rig, intake):
    return rig.core.lanes.get(intake.conversation_id).running


def random_stream(chance):
    """Events whose text is numbered words; also the words in order, and those that must reach the chat."""
    events, words, substance = [], [], set()
    for number in range(chance.randrange(1, 12)):
        new = [f"w{len(words) + each:04}." for each in range(chance.choice([1, 2, 5, 70]))]
        words += new
        substance |= set(new) if len(new) == 70 else set()
        text = chance.choice(["", "", "<think>hidden</think>"]) + " ".join(new)
        if chance.random() < 0.15:
            events += [ToolCall(f"before-{number}"), Text(text, stands_alone=True)]
            substance |= set(new)
            continue
        cuts = [0, *sorted(chance.sample(range(1, len(text)), 3)), len(text)]
        for start, end in pairwise(cuts):
            events += [Text(text[start:end], message_id=f"m{number}"), *chance.choice([[], [Working()]])]
        call = ToolCall(f"call-{number}", "ls", "pending", is_plan=chance.random() < 0.3)
        events += chance.choice([[], [call], [call, ToolCall(call.id, status="completed")]])
    return events, words, substance


async def test_every_word_of_a_random_stream_is_delivered_or_stored_once_and_in_order(rig):
    for seed in range(60):
        chance = random.Random(seed)
        events, words, substance = random_stream(chance)
        reason = chance.choice(["end_turn", "end_turn", "max_tokens", "refusal", "cancelled", None])
        intake, prompt = await rig.working_on("go")
        prompt.emit(*events, Ended(reason) if reason else AgentError("crashed", "gone"))
        chat, turn = " ".join(await rig.unread()), await rig.stored(intake)
        sent, kept = (re.findall(r"\bw\d{4}\.", text) for text in (chat, " ".join(narration_of(turn))))
        assert sorted(sent + kept) == words, seed
        assert sent == sorted(sent) == turn.answer.split() and kept == sorted(kept), seed
        assert substance <= set(sent) and "hidden" not in chat, seed
        assert words[-1] in sent or reason in ("cancelled", None), seed


@pytest.mark.parametrize(("reason", "first"), [("end_turn", "so " * 199 + "so"), ("cancelled", "Stopped.")])
async def test_a_thought_that_is_never_closed_is_posted_only_as_the_final_words(rig, reason, first):
    _, prompt = await rig.working_on("go")
    prompt.emit(Text("<think>" + "so " * 200), Ended(reason))
    assert (await rig.unread())[0].startswith(first)


async def test_a_steered_turn_keeps_its_text_without_posting_it(start_core):
    rig = await start_core(channel={"busy": "steer"})
    intake, prompt = await rig.working_on("go")
    prompt.emit(Text("Looking."), ToolCall("ls"), Text(FINDINGS))
    await run_ready_tasks()
    (await rig.working_on("no, this"))[1].answer("two")
    assert await rig.unread() == [rig.ending("steered", intake), "two"]
    turn = await rig.stored(intake)
    assert (turn.answer, narration_of(turn)) == (FINDINGS, ["Looking."])


async def test_a_shutdown_keeps_the_text_to_its_last_word_for_the_next_start(start_core):
    rig = await start_core()
    intake, prompt = await rig.working_on("go")
    prompt.emit(Text(FINDINGS))
    await run_ready_tasks()
    rig = await start_core()
    (await rig.agent.next_prompt()).emit(Text("## Fi"), AgentError("lost", "the daemon went away"))
    assert await rig.unread() == [FINDINGS, rig.ending("lost", intake)]


async def test_a_fault_in_making_the_ending_keeps_the_text_and_the_lane(rig, monkeypatch):
    intake, prompt = await rig.working_on("go")
    await rig.say("next")
    monkeypatch.setattr(AnswerBuilder, "replies", None)
    prompt.answer("found")
    assert await rig.next_text() == rig.ending("internal", intake)
    monkeypatch.undo()
    (await rig.agent.next_prompt()).answer("two")
    assert (await rig.unread(), (await rig.stored(intake)).answer) == (["two"], "found")


@pytest.mark.parametrize("ending", ["answer", "stop", "crash"])
async def test_a_finished_turn_frees_its_text_without_the_garbage_collector(rig, ending):
    async def crash():
        raise AgentError("crashed", "gone")

    gc.disable()
    try:
        intake, prompt = await rig.working_on("go")
        buffer = weakref.ref(running_of(rig, intake).output.buffer)
        prompt.emit(Text(FINDINGS))
        await run_ready_tasks()
        if ending == "stop":
            rig.stop(intake)
        elif ending == "crash":
            prompt.emit(Working())
            prompt._events.get = crash  # An emitted error would be kept in a cycle by the fake itself.
        else:
            prompt.emit(Ended("end_turn"))
        await rig.unread()
        assert buffer() is None
    finally:
        gc.enable()


async def test_progress_lines_name_the_step_and_come_ever_more_rarely(start_core):
    rig = await start_core(channel={"progress_after": 60}, agent={"turn_timeout": 9999})
    _, prompt = await rig.working_on("go")
    prompt.emit(ToolCall("plan", "Run the\ntests", is_plan=True), ToolCall("ls", "ls"))
    await run_ready_tasks()
    for pause in (60, 150, 375):
        await pass_time(pause - 5)
        count = len(rig.channel.sent)
        await rig.store.database.write(lambda _: None)
        await rig.core.delivery.flush()
        assert len(rig.channel.sent) == count
        await pass_time(5)
        assert (await rig.next_text()).endswith("Now: Run the tests")
    rig.channel.wants_progress_lines = lambda: False
    await pass_time(1000)
    prompt.answer("done")
    assert await rig.unread() == ["done"]


async def test_messages_that_have_to_queue_are_told_so_once(start_core):
    rig = await start_core(channel={"progress_after": 60})
    _, prompt = await rig.working_on("go")
    await rig.say("more")
    await rig.say("and more")
    await run_ready_tasks()
    await pass_time(5)
    assert "queued" in await rig.next_text()
    prompt.answer("one")
    (await rig.agent.next_prompt()).answer("two")
    assert [text[-3:] for text in await rig.unread()] == ["one", "two"]


async def test_a_picture_waits_for_a_question_that_takes_seven_seconds(rig):
    intake = await rig.say(PICTURE)
    rig.core.lanes.find(intake.turn_id).waiting_since -= 7
    _, prompt = await rig.working_on("what is it?")
    assert (len(prompt.prompt.images), "what is it?" in prompt.prompt.text) == (1, True)


async def wordless_turn(start_core):
    rig = await start_core(channel={"merge_window": 0.01})
    return rig, *await rig.working_on(PICTURE)


async def test_words_replace_a_wordless_turn_that_is_running(start_core):
    rig, intake, prompt = await wordless_turn(start_core)
    prompt.emit(Text(FINDINGS))
    _, merged = await rig.working_on("what is it?")
    assert (len(merged.prompt.images), "what is it?" in merged.prompt.text) == (1, True)
    merged.answer("a cat")
    assert (await rig.unread(), rig.agent.cancelling.calls) == (["a cat"], 1)
    timeline = (await rig.store.database.read(lambda db: trace(db, f"T{intake.turn_id}")))["timeline"]
    assert [each["outcome"] for each in timeline if each["event"] == "turn.cancelled"] == ["replaced"]
    assert [("blocks" in each) for each in timeline if each["event"] == "turn.picture"] == [False, False]


async def test_a_crash_while_replacing_keeps_the_picture_with_its_question(start_core):
    rig, *_ = await wordless_turn(start_core)
    rig.agent.cancelling.hold()
    await rig.say("what is it?")
    await until(lambda: not any(lane.is_working for lane in rig.core.lanes.all()))
    rig = await start_core()
    merged = (await rig.agent.next_prompt()).prompt
    assert (len(merged.images), "what is it?" in merged.text, "sent earlier" in merged.text) == (1, True, False)


async def test_words_do_not_replace_a_wordless_turn_that_is_asking(start_core):
    rig, _, prompt = await wordless_turn(start_core)
    prompt.emit(permission())
    await rig.next_text()
    await rig.say("what would that command do to my files?")
    prompt.answer("one")
    (await rig.agent.next_prompt()).answer("two")
    assert (await rig.unread())[-2:] == ["one", "two"]
