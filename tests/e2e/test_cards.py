import json
import signal

import pytest

from tests.support.scripted_agent import big_answer

pytestmark = pytest.mark.slow

CARDS = {"reply": "card", "card_interval": 0.02, "reaction_delay": 0, "retry_delay": 0.02, "admins": ["boss"]}
CARD_APIS = ("card_create_and_deliver", "card_stream", "card_update")


@pytest.fixture
def start(start_bridge, dingtalk):
    dingtalk.dm("boss")
    return lambda **keys: start_bridge({"channels": {"team": CARDS | keys}})


async def finished(dingtalk, chat, number=1):
    """The chat's `number`th card, once its final update is in."""
    await dingtalk.until(lambda: len(chat.cards) >= number and "blockList" in chat.cards[number - 1].data)
    return chat.cards[number - 1]


async def showing(dingtalk, chat, words):
    return await dingtalk.until(
        lambda: next((card for card in chat.cards if words in card.data.get("content", "")), None)
    )


async def form_for(dingtalk, chat, words):
    """The form that follows the request with these words, which comes as a message."""

    def form():
        requests = "".join(message.text for message in chat.messages if words in message.text)
        forms = [card for card in chat.cards if "question_title" in card.data]
        return next((card for card in forms if card.data["question_title"] in requests), None)

    return await dingtalk.until(form)


def ticked(*values):
    return {"form": {"choice": list(values)}}


async def test_an_answer_streams_into_one_card_and_appears_once(start, dingtalk):
    bridge = await start()
    for chat in (dingtalk.dm(), dingtalk.group()):
        name = str(len(dingtalk.cards))
        await chat.text(
            f"<<say Looking>><<tool Read>><<say Half\n[FILE: /ws/ou>><<hold {name}>><<tool X>><<say Final>>"
        )
        card = await showing(dingtalk, chat, "Half")
        assert (card.finished, card.data["stop_action"]) == (False, "true")
        bridge.agent.release(name)
        await finished(dingtalk, chat)
        assert card.frames[-1] == card.data["content"] == json.loads(card.data["blockList"])[0]["markdown"] == "Final"
        assert not any("FILE" in frame for frame in card.frames)
    await dingtalk.until(lambda: [bool(each.removed_at) for each in dingtalk.reactions] == [True, True])
    assert await bridge.stop() == 0
    assert (len(dingtalk.cards), dingtalk.messages) == (2, [])


async def test_cards_and_reactions_are_cleared_after_a_crash(start, dingtalk):
    bridge = await start()
    chat = dingtalk.dm()
    await chat.text("<<say begun>><<ask rm x>>")
    form = await form_for(dingtalk, chat, "rm x")
    await dingtalk.until(lambda: dingtalk.reactions)
    await bridge.restart(kill=True)
    assert (await finished(dingtalk, chat)).data["content"] == "Interrupted."
    await dingtalk.until(lambda: form.data["card_status"] == "cancelled")
    await dingtalk.until(lambda: all(each.removed_at for each in dingtalk.reactions))
    await dingtalk.until(lambda: all(card.finished for card in chat.cards if card is not form))


async def test_a_channel_enabled_again_clears_what_the_old_one_could_not(start_bridge, dingtalk):
    bridge = await start_bridge({"channels": {"team": {"reaction_delay": 0}}})
    dingtalk.fail("unreact", 2)
    await dingtalk.dm().text("<<hold a>>")
    await bridge.agent.wait("held")
    [reaction] = await dingtalk.until(lambda: dingtalk.reactions)
    for count, enabled in enumerate((False, True), 1):
        bridge.configure({"channels": {"team": {"enabled": enabled}}})
        bridge.send_signal(signal.SIGHUP)
        await bridge.wait_log("reload.applied", count)
    await dingtalk.connected(2)
    assert dingtalk.calls_to("unreact") == []
    bridge.agent.release("a")
    await dingtalk.until(lambda: reaction.removed_at)


async def test_a_reaction_is_removed_despite_failures_and_at_shutdown(start_bridge, dingtalk):
    keys = {"reaction_delay": 0, "retry_delay": 0.005}
    bridge = await start_bridge({"channels": {"team": keys}, "shutdown_grace": 0.1})
    dingtalk.fail("react", 2, takes_effect=True)
    dingtalk.fail("unreact", 3)
    await dingtalk.dm().text("<<hold a>>")
    await dingtalk.until(lambda: dingtalk.reactions)
    bridge.agent.release("a")
    await dingtalk.until(lambda: dingtalk.reactions[0].removed_at)
    await dingtalk.dm().text("<<hold b>>")
    await dingtalk.until(lambda: len(dingtalk.reactions) == 2)
    assert await bridge.stop() == 0
    assert dingtalk.reactions[1].removed_at


async def test_whatever_fails_the_whole_answer_arrives_once(start, dingtalk):
    bridge = await start(reactions=False)
    streamed, uncreated, unfinished, long = (dingtalk.dm(user) for user in "abcd")

    dingtalk.fail("card_stream")
    await streamed.text("<<say one>><<hold a>><<say  two>>")
    await showing(dingtalk, streamed, "one")
    bridge.agent.release("a")
    assert (await finished(dingtalk, streamed)).data["content"].split() == ["one", "two"]

    dingtalk.fail("card_create_and_deliver", status=400, code="param.templateNotExist")
    await uncreated.text("<<say plain>>")
    assert (await uncreated.next_message()).text == "plain"

    dingtalk.fail("card_update", status=400, code="param.stream.content")
    await unfinished.text("<<say refused>>")
    assert (await unfinished.next_message()).text == "refused"

    await long.text("<<big 50 100>>")
    pieces = [(await long.next_message()).text for _ in range(2)]
    assert " ".join(pieces).split() == big_answer(50, 100).split()

    for chat in (unfinished, long):
        assert "message below" in (await finished(dingtalk, chat)).data["content"]
    assert await bridge.stop() == 0
    assert [len(chat.messages) for chat in (streamed, uncreated, unfinished, long)] == [0, 1, 1, 2]


async def test_messages_during_a_long_turn_leave_no_empty_card(start, dingtalk):
    bridge = await start()
    chat = dingtalk.dm()
    await chat.text("<<hold a>><<say first>>")
    await bridge.agent.wait("held")
    for words in ("two", "three", "four"):
        await dingtalk.acked(await chat.text(words))
    bridge.agent.release("a")
    merged = await finished(dingtalk, chat, 2)
    assert all(words in merged.data["content"] for words in ("two", "three", "four"))
    assert [card.data["content"] for card in chat.cards[:-1]] == ["first"]


async def test_only_the_asker_or_an_admin_can_press_stop(start, dingtalk):
    bridge = await start()
    chat = dingtalk.group()
    await chat.text("<<say begun>><<hold>>")
    card = await showing(dingtalk, chat, "begun")
    refusal = await dingtalk.press(card, "btn_stop", user="bystander")
    assert "may not" in refusal.data["response"]["userPrivateData"]["cardParamMap"]["statusLine"]
    assert card.data["stop_action"] == "true"
    await dingtalk.press(card, "btn_stop")
    await bridge.agent.wait("cancel")
    assert (await finished(dingtalk, chat)).data["content"] == "Stopped."
    assert (await dingtalk.press(card, "btn_stop")).data == {"response": {}}


async def test_requests_are_settled_once_by_button_or_by_command(start, dingtalk):
    await start()
    chat = dingtalk.group()
    await chat.text("<<ask touch a>><<ask touch b>><<ask touch c>><<question *Which?|red|green|blue>>")
    first = await form_for(dingtalk, chat, "touch a")
    await dingtalk.press(first, "submit", user="bystander", params=ticked("deny"))
    assert first.data["card_status"] == "pending"
    await dingtalk.press(first, "submit", params=ticked("approve"))
    second = await form_for(dingtalk, chat, "touch b")
    await dingtalk.press(first, "submit", params=ticked("approve"))
    assert (first.data["card_status"], second.data["card_status"]) == ("approved", "pending")
    await chat.text("/deny")
    await dingtalk.until(lambda: second.data["card_status"] == "denied")
    await dingtalk.press(await form_for(dingtalk, chat, "touch c"), "cancel", params={"user_cancel": True})
    await dingtalk.press(await form_for(dingtalk, chat, "Which?"), "submit", params=ticked("1", "3"))
    lines = (await finished(dingtalk, chat)).data["content"].split("  \n")
    assert lines == ["touch a: once", "touch b: reject", "touch c: reject", "answers: red, blue"]


async def test_a_request_that_times_out_is_denied_and_says_so(start, dingtalk):
    await start(approval_timeout=0.3)
    chat = dingtalk.dm()
    await chat.text("<<ask touch a>>")
    form = await form_for(dingtalk, chat, "touch a")
    assert (await finished(dingtalk, chat)).data["content"] == "touch a: reject"
    await dingtalk.until(lambda: form.data["card_status"] == "expired")
    await dingtalk.until(lambda: "no reply" in chat.messages[-1].text)


async def test_the_whole_request_comes_as_a_message_before_a_form_that_holds_only_the_choice(start, dingtalk):
    await start()
    chat, command = dingtalk.dm(), "ls\nls\nls\nrm -rf important"
    dingtalk.fail("webhook")
    await chat.text(f"<<ask {command}>>")
    form = await form_for(dingtalk, chat, command)
    assert "ls" not in form.data["question_title"] + form.data["question_desc"]
    *_, shown, opened = dingtalk.calls_to("webhook", "card_create_and_deliver")
    assert (shown.api, shown.ok, opened.body["outTrackId"]) == ("webhook", True, form.id)


async def test_a_final_update_refused_inside_http_200_does_not_cost_the_answer(start, dingtalk):
    await start(reactions=False)
    chat = dingtalk.dm()
    dingtalk.fail("card_update", body={"success": False})
    await chat.text("<<say kept>>")
    assert (await chat.next_message()).text == "kept"


async def test_ten_streams_under_throttling_all_end_on_their_last_frame(start, dingtalk):
    bridge = await start(reactions=False, retry_delay=0.2)
    dingtalk.fail("card_stream", 12, status=403, code="Forbidden.AccessDenied.QpsLimitForAppkeyAndApi")
    chats = [dingtalk.dm(f"user{number}") for number in range(10)]
    for chat in chats:
        await chat.text("<<big 50 20>><<hold a>><<big 50 20>><<say end>>")
    for chat in chats:
        await dingtalk.until(lambda chat=chat: chat.cards and chat.cards[0].frames)
    bridge.agent.release("a")
    for chat in chats:
        card = await finished(dingtalk, chat)
        assert card.frames[-1].split() == (big_answer(50, 20) * 2 + "end").split()
    assert dingtalk.messages == bridge.events("cards.paused") == []


async def test_a_silent_turn_makes_no_calls_and_a_lively_one_is_capped(start, dingtalk):
    bridge = await start(card_calls=5, reactions=False)
    silent, lively = dingtalk.dm("a"), dingtalk.dm("b")
    await silent.text("<<say same>><<busy end>>")
    await showing(dingtalk, silent, "same")
    await lively.text("<<say 1>><<hold 1>><<say 2>><<hold 2>><<say 3>><<hold 3>><<say 4>>")
    for shown in ("1", "12"):
        await showing(dingtalk, lively, shown)
        bridge.agent.release(shown[-1])
    # Another chat's whole turn gives the capped card ample time for a frame too many.
    await dingtalk.dm("c").text("<<say x>><<hold c>>")
    await showing(dingtalk, dingtalk.dm("c"), "x")
    bridge.agent.release("3")
    card = await finished(dingtalk, lively)
    assert card.frames == ["1", "12", "1234"]
    assert sum(call.body["outTrackId"] == card.id for call in dingtalk.calls_to(*CARD_APIS)) == 5
    assert silent.cards[0].frames == ["same"]


async def test_a_missing_permission_turns_cards_off_and_is_named(start, dingtalk):
    bridge = await start()
    dingtalk.robot.permissions.remove("Card.Instance.Write")
    chat = dingtalk.dm()
    for words in ("one", "two"):
        await chat.text(f"<<say {words}>>")
        assert (await chat.next_message()).text == words
    assert len(dingtalk.calls_to(*CARD_APIS)) == 1
    assert "Card.Instance.Write" in (await dingtalk.dm("boss").next_message()).text
    assert "Card.Instance.Write" in (await bridge.cli("channel", "status")).stdout
