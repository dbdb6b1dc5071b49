"""Open requests: who settles them, and what happens when they cross with something else."""

import asyncio

import pytest

from bridge.agents import events
from bridge.model import Sender, SendError
from tests.support.core import CHANNEL, GROUP, SECRET, pass_time, permission, run_ready_tasks, until


async def asking(rig, request=None, **options):
    intake, prompt = await rig.working_on("first", **options)
    prompt.emit(request or permission())
    return intake, prompt, await rig.next_reply()


def decide(rig, reply, value, by="ann"):
    return rig.host.decide(CHANNEL, reply.ask.id, Sender(by), [value])


@pytest.mark.parametrize(
    ("approvers", "by", "value", "option"),
    [
        ("asker", "ann", "approve", "once"),
        ("asker", "ann", "deny", "no"),
        ("asker", "ann", "approve-always", None),
        ("asker", "ann", "no such choice", None),
        ("asker", "bob", "approve", None),
        ("asker", "boss", "approve-always", "always"),
        ("admins", "ann", "approve", None),
        ("admins", "boss", "approve", "once"),
    ],
)
async def test_who_may_decide(start_core, approvers, by, value, option):
    rig = await start_core(channel={"approvers": approvers})
    *_, reply = await asking(rig, chat=GROUP)
    assert decide(rig, reply, value, by) == ("done" if option else "forbidden")
    assert decide(rig, reply, "deny", "boss") == ("gone" if option else "done")
    assert await until(lambda: rig.agent.decisions) == [("r1", option or "no")]


async def test_a_request_names_its_lasting_grant_and_hides_secrets(rig):
    *_, reply = await asking(rig, permission(title=f"curl {SECRET}"))
    assert "always curl ******" in reply.text
    assert SECRET not in repr(reply)


async def test_a_stop_closes_the_request_so_that_a_late_approval_reaches_nobody(rig):
    intake, _, reply = await asking(rig)
    rig.stop(intake)
    assert await rig.unread() == [rig.ending("stopped", intake)]
    assert (decide(rig, reply, "approve"), rig.agent.decisions) == ("gone", [])


async def test_an_approval_typed_before_the_request_was_delivered_approves_nothing(rig):
    _, prompt = await rig.working_on("first")
    rig.channel.sending.hold()
    prompt.emit(permission())
    await rig.channel.sending.reached()
    await rig.say("/approve")
    rig.channel.sending.release()
    assert (await rig.next_reply()).ask
    assert (await rig.next_text(), rig.agent.decisions) == (rig.settings.say("decide.none"), [])


async def test_a_request_behind_a_slow_reply_cannot_be_approved_and_is_never_shown_once_its_turn_is_stopped(rig):
    intake, prompt = await rig.working_on("first")
    rig.channel.sending.hold()
    await rig.say("/whoami")
    await rig.channel.sending.reached()
    prompt.emit(permission(title="rm -rf data"))
    await until(lambda: any(entry.copies for entry in rig.core.approvals.open_in(CHANNEL)))
    for typed in ("同意", "/approve 1", "/stop"):
        await rig.say(typed)
    await rig.core.lanes.until_idle()
    rig.channel.sending.release()
    none = rig.settings.say("decide.none")
    assert await rig.unread() == ["Your id: ann", none, none, rig.ending("stopped", intake)]
    assert rig.agent.decisions == []


async def test_an_approval_does_not_land_on_a_request_that_came_while_it_was_recorded(rig):
    _, prompt, _ = await asking(rig)
    await rig.core.flush()
    with rig.commits_held():
        typed = asyncio.create_task(rig.say("/approve"))
        await run_ready_tasks()
        prompt.emit(events.PermissionWithdrawn("r1"), permission("r2", "rm -rf important"))
        await run_ready_tasks()
    await typed
    assert rig.settings.say("decide.none") in {await rig.next_text(), await rig.next_text()}
    assert rig.agent.decisions == []


async def test_silence_denies(rig):
    await asking(rig)
    await rig.core.flush()
    await pass_time(1801)
    assert "got no reply" in await rig.next_text()
    assert await until(lambda: rig.agent.decisions) == [("r1", "no")]


async def test_a_request_that_the_platform_refuses_is_denied_at_once(rig):
    _, prompt = await rig.working_on("first")
    rig.channel.sending.error = SendError("refused", permanent=True)
    prompt.emit(permission())
    assert await until(lambda: rig.agent.decisions) == [("r1", "no")]


async def test_a_request_is_shown_and_decided_while_the_disk_is_full(rig):
    _, prompt = await rig.working_on("first")
    rig.is_disk_full = True
    prompt.emit(permission())
    assert decide(rig, await rig.next_reply(), "approve") == "done"
    assert await until(lambda: rig.agent.decisions) == [("r1", "once")]


async def test_approving_the_rest_of_a_turn_does_not_reach_the_next_turn(rig):
    _, prompt, reply = await asking(rig)
    decide(rig, reply, "approve-turn")
    await until(lambda: rig.agent.decisions)
    prompt.emit(permission("r2"))
    await until(lambda: len(rig.agent.decisions) == 2)
    prompt.answer("done")
    assert await rig.unread() == ["done"]
    *_, reply = await asking(rig, permission("r3"))
    assert (bool(reply.ask), rig.agent.decisions) == (True, [("r1", "once"), ("r2", "once")])


async def test_a_request_that_is_withdrawn_at_once_does_not_stay_open(rig):
    _, prompt = await rig.working_on("first")
    prompt.emit(permission(), events.PermissionWithdrawn("r1"))
    await run_ready_tasks()
    assert rig.core.approvals.open_in(CHANNEL) == []


@pytest.mark.parametrize("is_stopped", [True, False])
async def test_a_request_of_our_own_tools_ends_with_its_turn(rig, is_stopped):
    intake, prompt = await rig.working_on("first")
    confirming = asyncio.create_task(rig.core.lanes.get(intake.conversation_id).running.confirm("Schedule it?", ""))
    request = await rig.next_reply()
    rig.stop(intake) if is_stopped else prompt.answer("never mind")
    await rig.unread()
    assert decide(rig, request, "approve") == "gone"
    assert await confirming is False
