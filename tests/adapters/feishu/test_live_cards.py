"""`reply = "card"`, through the real bridge."""

from tests.support.bridge import shares_bridge

CHANNEL = {"reply": "card", "card_interval": 0.02, "card_updates": 2, "retry_delay": 0.01}

pytestmark = shares_bridge


async def growing(stage, rest):
    """A chat, and its card once that shows the first words of a turn that is held."""
    chat = stage.person()
    await chat.text(f"<<say first words>><<hold {chat.user}>>{rest}")
    card = await chat.next_message()
    await stage.feishu.until(lambda: "first words" in card.text)
    return chat, card


async def test_an_answer_grows_in_one_card_and_is_finished_however_many_updates_it_took(stage):
    chat, card = await growing(stage, "<<say , more>><<hold last>><<say , and the rest>>")
    stage.agent.release(chat.user)
    await stage.feishu.until(lambda: "more" in card.text)
    stage.agent.release("last")
    await stage.feishu.until(lambda: not card.buttons)
    assert (card.text, len(card.versions), chat.messages) == ("first words, more, and the rest", 4, [card])


async def test_an_answer_that_the_card_refuses_comes_as_a_message(stage):
    chat, card = await growing(stage, "")
    stage.feishu.fail("patch", 230099)
    stage.agent.release(chat.user)
    assert (await chat.next_message()).text == "first words"
    await stage.feishu.until(lambda: "message below" in card.text)


async def test_a_card_that_cannot_be_opened_costs_no_answer(stage):
    stage.feishu.fail("reply", 230099)
    await (chat := stage.person()).text("<<say plain>>")
    assert ((answer := await chat.next_message()).kind, answer.text) == ("post", "plain")


async def test_the_stop_button_stops_the_agent_for_the_asker_only(stage):
    chat, card = await growing(stage, "")
    assert await stage.person().press(card, card.buttons["Stop"]) == "You may not do this"
    assert await chat.press(card, card.buttons["Stop"]) == "Done"
    await stage.agent.wait("cancel")
    await stage.feishu.until(lambda: card.text == "Stopped." and not card.buttons)


async def test_a_card_that_a_kill_left_open_is_closed(stage):
    _, card = await growing(stage, "")
    await stage.kill()
    await stage.start()
    await stage.feishu.until(lambda: card.text == "Interrupted." and not card.buttons)
