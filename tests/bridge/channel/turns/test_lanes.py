"""Lanes: who may stop what, shutting down, and a lane whose task dies."""

from bridge.channel.turns.control import Phase
from bridge.tasks import TASK_FAILED
from tests.support.core import GROUP, until


def take_failures(rig):
    failures, rig.failures[:] = [(each["message"], type(each["exception"])) for each in rig.failures], []
    return failures


async def test_only_its_sender_or_an_admin_stops_a_turn_and_only_once(rig):
    intake, _ = await rig.working_on("first", chat=GROUP)
    assert [rig.stop(intake, by) for by in ("bob", "boss", "ann")] == ["forbidden", "done", "gone"]
    assert await rig.unread() == [rig.ending("stopped", intake)]


async def test_a_turn_moved_to_the_front_runs_next_and_alone(rig):
    running, prompt = await rig.working_on("first")
    await rig.say("second")
    third = await rig.say("third")
    assert [await rig.host.move_to_front(each.turn_id) for each in (running, third)] == [False, True]
    prompt.answer("done")
    text = (await rig.agent.next_prompt()).prompt.text
    assert ("third" in text, "second" in text) == (True, False)


async def test_losing_access_drops_what_waits_and_lets_the_sent_turn_finish(rig):
    _, prompt = await rig.working_on("first")
    waiting = await rig.say("second")
    rig.channel.settings = rig.channel.settings.model_copy(update={"allow_users": ()})
    rig.core.lanes.drop_revoked()
    assert await rig.next_text() == rig.ending("revoked", waiting)
    prompt.answer("done")
    assert (await rig.unread(), len(rig.agent.prompts)) == (["done"], 1)


async def shutting_down_with_a_turn_that_has_no_slot(start_core):
    rig = await start_core(agent={"max_turns": 1})
    _, prompt = await rig.working_on("first", by="bob")
    intake = await rig.say("second")
    await until(lambda: rig.phase(intake) is Phase.WAITING)
    rig.core.lanes.start_no_more()
    prompt.answer("done")
    assert await rig.unread() == ["done"]
    return rig, intake


async def test_what_waits_or_arrives_during_a_shutdown_runs_after_the_next_start(start_core):
    rig, _ = await shutting_down_with_a_turn_that_has_no_slot(start_core)
    assert (await rig.say("third")).outcome == "queued"
    assert (await rig.unread(), len(rig.agent.prompts)) == ([], 1)
    rig = await start_core()
    text = (await rig.agent.next_prompt()).prompt.text
    assert text.index("second") < text.index("third")


async def test_a_message_that_arrives_during_a_shutdown_can_be_stopped(rig):
    rig.core.lanes.start_no_more()
    intake = await rig.say("first")
    assert await rig.reply_to("/stop") == rig.ending("stopped", intake)


async def test_a_turn_postponed_by_a_shutdown_can_be_stopped(start_core):
    rig, intake = await shutting_down_with_a_turn_that_has_no_slot(start_core)
    assert await rig.reply_to("/stop") == rig.ending("stopped", intake)


async def test_a_lane_that_dies_tells_each_sender_and_the_loop_and_the_next_message_runs(start_core, monkeypatch):
    rig = await start_core(channel={"scope": "chat"})
    _, prompt = await rig.working_on("first", chat=GROUP)
    waiting = [await rig.say("more", by=by, chat=GROUP) for by in ("ann", "bob")]
    monkeypatch.setattr(rig.core.access, "admits", None)
    prompt.answer("done")
    assert await rig.unread() == ["done", *(rig.ending("internal", intake) for intake in waiting)]
    assert take_failures(rig) == [(TASK_FAILED, TypeError)]
    monkeypatch.undo()
    _, prompt = await rig.working_on("again", chat=GROUP)
    assert "again" in prompt.prompt.text


async def test_a_lane_that_dies_after_an_ending_tells_of_the_turns_behind_it(rig):
    first, _ = await rig.working_on("first")
    second = await rig.say("second")
    rig.agent.cancelling.error = RuntimeError()
    rig.stop(first)
    texts = await rig.unread()
    take_failures(rig)
    assert texts == [rig.ending("stopped", first), rig.ending("internal", second)]


async def test_the_sender_hears_something_when_the_ending_fails_on_a_broken_table(rig):
    _, prompt = await rig.working_on("first")
    await rig.store.database.write(lambda db: db.execute("DROP TABLE outbox").rowcount)
    prompt.answer("done")
    texts = await rig.unread()
    take_failures(rig)
    assert texts
