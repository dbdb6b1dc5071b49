"""Chat commands, and the promise that no message ends in silence."""

import re

import pytest

from tests.support.bridge import shares_bridge
from tests.support.people import Person, digests
from tests.support.pictures import picture

pytestmark = shares_bridge
BRIDGE_CONFIG = {
    "channels": {"team": {"admins": ["boss"], "agent_commands": ["compress"], "merge_window": 0, "instructions": ""}},
}


async def said(chat):
    return (await chat.next_message()).text


@pytest.mark.parametrize("typed", ["/help", "/HELP", "／help", "  /Help "])
async def test_help_works_however_it_is_typed(shared_bridge, typed):
    person = Person(shared_bridge)
    await person.chat.text(typed)
    assert "quote it and mention me" in await person.told()


async def test_a_command_works_after_a_mention_in_rich_text(shared_bridge):
    person = Person(shared_bridge, in_group=True)
    await person.chat.rich_text(" /whoami")
    assert f"Your id: {person.chat.user}\nThis group's id: cidGroup1==" in await person.told()


@pytest.mark.parametrize("typed", ["/config tools.approvalMode=yolo", "\n/quit", "/help me write this", "/usr/bin/env"])
async def test_other_slash_text_goes_to_the_model_as_words(shared_bridge, typed):
    person = Person(shared_bridge)
    await person.chat.text(typed)
    assert (await person.answered()).text == f"User message: {typed.strip()}"


async def test_a_listed_agent_command_goes_through_untouched(shared_bridge):
    person = Person(shared_bridge)
    await person.chat.text("/compress hard")
    assert (await person.answered()).text == "/compress hard"


@pytest.mark.parametrize("mention", ["@研发效能小助手 ", "@DingBot.v2 ", "@小钉"])
async def test_a_listed_agent_command_works_after_any_name(shared_bridge, mention):
    person = Person(shared_bridge, in_group=True)
    await person.chat.send({"msgtype": "text", "text": {"content": f"{mention}/compress"}})
    assert (await person.answered()).text == "/compress"


async def test_new_starts_another_session(shared_bridge):
    person = Person(shared_bridge)
    sessions = []
    for text in ("one", "two", "/new", "three"):
        await person.chat.text(text)
        if text == "/new":
            assert "new conversation" in await person.told()
        else:
            sessions.append((await person.answered()).prompt["session"])
    assert sessions[0] == sessions[1] != sessions[2]


async def test_stop_skips_the_queue_and_late_output_is_dropped(shared_bridge):
    chat, agent = Person(shared_bridge).chat, shared_bridge.agent
    await chat.text("<<late too late>><<hold stop-me>>")
    held = await agent.wait("held", name="stop-me")
    await shared_bridge.dingtalk.acked(await chat.text("<<say the queued one>>"))
    await chat.text("/status")
    assert re.search(r"working on T\d+ for \d+ s, 1 waiting", await said(chat))
    await chat.text("/stop")
    assert (await said(chat)).startswith("Stopped.")
    assert await said(chat) == "the queued one"
    assert agent.records("cancel", session=held["session"])


async def test_only_the_asker_or_an_admin_stops_a_turn(shared_bridge):
    dingtalk = shared_bridge.dingtalk
    asker, bystander, boss = (dingtalk.group(user=user) for user in ("asker", "bystander", "boss"))
    await asker.text("<<hold in-group>>")
    await shared_bridge.agent.wait("held", name="in-group")
    await bystander.text("/stop")
    assert "Nothing is running that you can stop" in await said(bystander)
    await boss.text("/stop")
    stopped = await asker.next_message()
    assert "Stopped." in stopped.text
    assert stopped.mentions == ("asker",)


async def test_an_admin_stops_a_turn_in_another_chat_by_its_reference(shared_bridge):
    chat, boss = Person(shared_bridge).chat, shared_bridge.dingtalk.dm("boss")
    sent = await chat.text("<<hold elsewhere>>")
    reference = (await shared_bridge.wait_log("turn.started", message_id=sent.message_id))["turn"]
    await boss.text(f"/stop {reference}")
    assert await said(boss) == f"Stopped {reference}."
    assert (await said(chat)).startswith("Stopped.")


async def test_retry_sends_the_same_words_and_fetches_what_was_missing(shared_bridge):
    person, good, late = Person(shared_bridge), picture(seed=1), picture(seed=2)
    await person.chat.text("/retry")
    assert "nothing to retry" in await person.told()
    flaky = shared_bridge.dingtalk.host(late, always=404)
    await person.chat.rich_text("compare", good, flaky)
    assert (await person.answered()).images == digests(good)
    flaky.always = None
    await person.chat.text("/retry")
    again = await person.answered()
    assert (again.words, again.images) == ("compare [Image 1] [Image 2]", digests(good, late))
    assert again.text.count("/.dingbridge/") == 2


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("<<empty>>", "gave no answer"),
        ("<<refuse>>", "declined this request"),
        ("<<error Traceback in /srv/app.py>>", "reported an error"),
        ("<<stop max_tokens>>", "length or step limit"),
    ],
)
async def test_every_ending_says_what_happened_with_a_reference(shared_bridge, script, expected):
    chat = Person(shared_bridge).chat
    sent = await chat.text(script)
    notice = await said(chat)
    ended = await shared_bridge.wait_log("turn.ended", message_id=sent.message_id)
    assert expected in notice
    assert notice.endswith(f"(ref. {ended['turn']})")
    assert "/srv" not in notice


async def test_a_bare_mention_gets_a_word(shared_bridge):
    person = Person(shared_bridge, in_group=True)
    await person.chat.text("")
    assert "I am here" in await person.told()


async def test_link_says_when_there_is_no_public_url(shared_bridge):
    person = Person(shared_bridge)
    await person.chat.text("/link")
    assert "public_url" in await person.told()
