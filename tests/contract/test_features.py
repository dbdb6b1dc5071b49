"""Schedules, hooks, quotes of answers and the console work on every platform."""

import asyncio

import pytest
import pytest_asyncio

from tests.contract.driver import Picture
from tests.contract.stage import staged
from tests.support.bridge import shares_bridge
from tests.support.console import TOKEN, Console
from tests.support.hooks import call_hook, hook_to
from tests.support.people import Exchange, digests
from tests.support.pictures import picture

pytestmark = [shares_bridge, pytest.mark.slow]

# People whom `newcomer` does not reach in this module.
ON_CALL, REGULAR, NEVER_WROTE = "person47", "person48", "person49"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def stage(driver):
    async with driver() as platform, staged(platform) as stage:
        hooks = {user: hook_to(user=user, prompt="<<say disk is full>>") for user in (REGULAR, NEVER_WROTE)}
        hooks["ci"] = hook_to(group=platform.group_id, mention=[ON_CALL], prompt="<<say build is red>>")
        stage.bridge.configure({"hooks": hooks, "http": {"token": TOKEN}})
        await stage.start()
        yield stage


async def greet(chat):
    await chat.say("<<say hello>>")
    assert "hello" in (await chat.next()).text


@pytest.mark.parametrize("in_group", [False, True])
async def test_a_schedule_answers_in_the_chat_where_it_was_made(stage, in_group):
    user, chat = stage.newcomer(in_group=in_group)
    await chat.say(f"/schedule in 2s <<say time for {user}>>")
    await chat.next()
    stage.platform.expire_replies()
    answer = (await chat.next()).text
    assert "⏰ Schedule" in answer and answer.endswith(f"time for {user}")
    assert len(stage.prompts_with(f"time for {user}>")) == 1


async def test_a_hook_answers_in_a_group_and_names_people_and_the_next_message_or_a_quote_brings_its_data(stage):
    _, chat = stage.newcomer(in_group=True)
    await greet(chat)
    called = await call_hook(stage.bridge, "ci", "job 4711 failed")
    answer = await chat.next()
    await stage.bridge.wait_log("reply.sent", turn=called.body["reference"])  # No person replies sooner than this.
    assert "Hook ci" in answer.text and answer.text.count(f"@{ON_CALL}") == 1 and answer.text.endswith("build is red")
    assert answer.notified == (() if "notifies" in stage.platform.cannot else (ON_CALL,))
    _, first_to_write = stage.newcomer(in_group=True)
    await greet(first_to_write)
    assert "job 4711 failed" in stage.agent.prompts[-1]["text"]
    await chat.quote(answer, "why is that?")
    await chat.next()
    [prompt] = stage.prompts_with("why is that?")
    assert "job 4711 failed" in prompt["text"]


@pytest.mark.parametrize("user", [REGULAR, NEVER_WROTE])
async def test_a_hook_answers_in_a_private_chat_where_the_person_can_simply_reply(stage, user):
    chat = stage.platform.chat(user)
    if user == REGULAR:
        await greet(chat)
    else:
        stage.needs("writes_first")
    assert (await call_hook(stage.bridge, user, f"alert for {user}")).status == 202
    answer = (await chat.next()).text
    assert f"Hook {user}" in answer and answer.endswith("disk is full")
    await chat.say(f"<<say thanks from {user}>>")
    assert (await chat.next()).text == f"thanks from {user}"
    [hooked], [replied] = stage.prompts_with(f"alert for {user}"), stage.prompts_with(f"thanks from {user}")
    assert replied["session"] == hooked["session"]


async def test_a_quote_of_an_answer_brings_a_colleague_its_words_and_the_picture_that_it_was_about(stage):
    (_, asker), (_, colleague) = stage.newcomer(in_group=True), stage.newcomer(in_group=True)
    await asyncio.sleep(1)  # A quote may give only a time, which must tell this answer from the one before.
    await stage.recorded(asker.say("<<say the **cable** is loose>>", Picture(picture(seed=7))), "reply.sent")
    await colleague.quote(await asker.next(), "is that so?")
    await colleague.next()
    [prompt] = stage.prompts_with("is that so?")
    assert "is loose" in prompt["text"].partition("<<say")[0]
    assert Exchange(prompt, []).images == digests(picture(seed=7))


async def test_the_console_shows_the_conversation_with_its_file_by_name(stage):
    (_, chat), console = stage.newcomer(), Console(stage.bridge)
    await stage.recorded(chat.send_file("季度 plan.pdf", b"%PDF-1.7 figures"))
    await chat.say("for the record <<say noted>>")
    assert (await chat.next()).text == "noted"
    [listed] = (await console.get("/api/conversations?q=record")).json["conversations"]
    [turn] = (await console.transcript(listed["id"]))["entries"]
    [file] = [part for message in turn["messages"] for part in message["parts"] if part["type"] == "file"]
    assert (listed["channel"], turn["answer"], file["name"]) == ("team", "noted", "季度 plan.pdf")
    assert (await console.get(file["url"])).body == b"%PDF-1.7 figures"
