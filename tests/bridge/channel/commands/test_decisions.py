"""Settling a request in plain words, and what becomes of other words and of late ones."""

from dataclasses import replace

import pytest

from bridge.agents import events
from tests.support.core import GROUP, pass_time, permission, until


async def asking(rig, request=None, **options):
    _, prompt = await rig.working_on("first", **options)
    prompt.emit(request or permission())
    text = await rig.next_text()
    await rig.core.delivery.flush()
    return prompt, text


async def decision(rig):
    return (await until(lambda: rig.agent.decisions)).pop()[1]


async def test_plain_yeses_and_noes_settle_and_never_reach_the_agent(rig):
    _, prompt = await rig.working_on("first")
    yeses, noes = ["好的", "可以", "OK", "y", "嗯", "同意！", "ｙｅｓ"], ["不行", "no", "不同意"]
    for words in [*yeses, *noes, "本轮都同意"]:
        prompt.emit(permission())
        await rig.next_text()
        assert ("denied" if words in noes else "approved") in await rig.reply_to(words)
        assert await decision(rig) == ("no" if words in noes else "once"), words
    prompt.emit(permission("r2"))
    assert await decision(rig) == "once"
    prompt.answer("done")
    assert (await rig.unread(), len(rig.agent.prompts)) == (["done"], 1)


async def test_a_request_shows_its_command_once_and_how_to_answer(rig):
    request = replace(permission(), title="sed -i s/a/b/ x (Fix it)", detail="sed -i s/a/b/ x\n-a\n+b", kind="execute")
    _, text = await asking(rig, request, chat=GROUP)
    assert (text.count("sed -i"), "30 min" in text, "mention me" in text) == (1, True, True)


async def test_a_full_width_number_before_a_reason_names_the_request(rig):
    await asking(rig)
    assert await rig.reply_to("/deny ２，不要删") == rig.settings.say("decide.none")
    assert await rig.reply_to("/deny １，不要删") == "Request 1 denied."


@pytest.mark.parametrize("words", ["拒绝，不要删 build", "/deny 不要删 build", "no, 不要删 build"])
async def test_a_no_passes_its_reason_on(rig, words):
    prompt, _ = await asking(rig)
    assert await rig.reply_to(words) == "Request 1 denied."
    assert await decision(rig) == "no"
    prompt.emit(events.Ended("cancelled"))
    following = await rig.agent.next_prompt()
    assert "不要删 build" in following.prompt.text
    following.answer("kept")
    assert await rig.unread() == ["kept"]


async def test_an_admins_reason_goes_to_the_asker_and_starts_no_turn_of_the_admins(start_core):
    rig = await start_core(channel={"approvers": "admins"})
    prompt, _ = await asking(rig)
    await rig.say("拒绝，先备份", by="boss")
    assert await decision(rig) == "no"
    prompt.emit(events.Ended("cancelled"))
    await rig.unread()
    assert [reply.recipient.id for reply in rig.channel.sent if "先备份" in reply.text] == ["ann"]
    assert "No such request is open" in await rig.reply_to("同意", by="boss")
    assert len(rig.agent.prompts) == 1


async def test_other_words_get_one_hint_approve_nothing_and_run_afterwards(start_core):
    rig = await start_core(channel={"progress_after": 60})
    prompt, _ = await asking(rig)
    assert "still waits" in await rig.reply_to("ok, but not the second part")
    await rig.say("what is this?")
    await pass_time(6)
    assert await rig.reply_to("yes") == "Request 1 approved."
    prompt.answer("done")
    following = await rig.agent.next_prompt()
    assert "second part" in following.prompt.text and "what is this?" in following.prompt.text


async def test_a_timeout_is_one_notice_and_a_late_yes_reaches_no_model(rig):
    prompt, _ = await asking(rig)
    prompt.emit(permission("r2"))
    await rig.next_text()
    await rig.core.flush()
    await pass_time(1801)
    await until(lambda: len(rig.agent.decisions) == 2)
    prompt.emit(events.Ended("cancelled"))
    (notice,) = await rig.unread()
    assert "/retry" in notice
    for late in ("同意", "好的", "/approve"):
        assert "No such request is open" in await rig.reply_to(late)
    await rig.say("/retry")
    assert "first" in (await rig.agent.next_prompt()).prompt.text


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_yes_is_late_after_a_new_conversation_or_a_restart(start_core, restarts):
    await asking(rig := await start_core())
    if restarts:
        rig = await start_core(before_start=lambda rig: setattr(rig.agent, "can_recover", False))
    else:
        await rig.say("/new")
    await rig.unread()
    assert "No such request is open" in await rig.reply_to("同意")


async def test_an_ok_to_an_answer_is_for_the_agent(rig):
    prompt, _ = await asking(rig)
    await rig.reply_to("ok")
    prompt.answer("Shall I add a test?")
    await rig.unread()
    assert (await rig.say("ok")).outcome == "queued"


async def test_in_a_shared_conversation_nobody_settles_or_hides_a_colleagues_request(start_core):
    rig = await start_core(channel={"scope": "chat"})
    prompt, _ = await asking(rig, chat=GROUP)
    assert "not yours to decide" in await rig.reply_to("同意", by="bob", chat=GROUP)
    for command in ("/new", "/status"):
        assert "ann: T1 is waiting for a decision" in await rig.reply_to(command, by="bob", chat=GROUP)
    assert (await rig.say("ok", by="boss", chat=GROUP)).outcome == "queued"
    assert await rig.reply_to("同意", chat=GROUP) == "Request 1 approved."
    prompt.answer("done")
    assert await rig.next_text() == "done"


async def test_no_rule_approves_for_someone_who_has_lost_access(start_core):
    rig = await start_core(agent={"allow_commands": ["ls"]})
    _, prompt = await rig.working_on("first")
    prompt.emit(replace(permission(), command="ls"))
    assert await decision(rig) == "once"
    rig.channel.settings = rig.channel.settings.model_copy(update={"allow_users": ()})
    prompt.emit(replace(permission("r2"), command="ls"))
    assert "Request 1" in await rig.next_text()
    assert not rig.agent.decisions
