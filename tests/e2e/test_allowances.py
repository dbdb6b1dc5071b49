from collections import Counter

import pytest

from tests.support.pictures import picture

pytestmark = pytest.mark.slow

FREE = {"open", "connect", "token"}


def calls_made(dingtalk):
    return Counter(call.api for call in dingtalk.calls if call.api not in FREE)


async def allowances(bridge):
    status = (await bridge.cli("channel", "status", "--json")).json()
    return {each["name"]: each for each in status["channels"]["team"]["allowances"]}


async def test_the_calls_that_a_turn_makes_by_default(bridge, dingtalk):
    chat = dingtalk.dm()

    async def slow_turn(name, *pictures):
        dingtalk.calls.clear()
        push = await chat.rich_text(f"<<hold {name}>>", *pictures)
        reaction = await dingtalk.until(
            lambda: next((each for each in dingtalk.reactions if each.message_id == push.message_id), None)
        )
        bridge.agent.release(name)
        await chat.next_message()
        await dingtalk.until(lambda: reaction.removed_at)
        return calls_made(dingtalk)

    assert await slow_turn("a") == {"webhook": 1, "react": 1, "unreact": 1}
    five = [picture(seed=seed) for seed in range(5)]
    assert await slow_turn("b", *five) == {"webhook": 1, "react": 1, "unreact": 1, "download": 5}
    await bridge.restart()
    counted = await allowances(bridge)
    assert (counted["api"]["used"], counted["api"]["limit"]) == (9, 5000)
    assert (counted["messages"]["used"], counted["messages"]["limit"]) == (4, 3000)


async def test_a_turn_quicker_than_the_reaction_costs_one_send(start_bridge, dingtalk):
    bridge = await start_bridge({"channels": {"team": {"reaction_delay": 60}}})
    await dingtalk.dm().text("hi")
    await dingtalk.next_message()
    assert await bridge.stop() == 0
    assert calls_made(dingtalk) == {"webhook": 1}


async def test_near_a_limit_the_extras_stop_but_pictures_and_answers_do_not(start_bridge, dingtalk):
    keys = {"reply": "card", "reaction_delay": 0, "api_allowance": 3, "admins": ["boss"]}
    bridge = await start_bridge({"channels": {"team": keys}})
    boss, chat = dingtalk.dm("boss"), dingtalk.dm()
    await chat.text("first")
    assert "of 3 of this month's" in (await boss.next_message()).text
    await bridge.wait_log("allowance.near", allowance="api")
    await dingtalk.until(lambda: chat.cards and "blockList" in chat.cards[0].data)
    push = await chat.rich_text("second", picture())
    assert (await chat.next_message()).text.startswith("Got 1 image")
    assert len(chat.cards) == 1
    assert push.message_id not in [each.message_id for each in dingtalk.reactions]


async def test_spent_allowances_are_reported_and_never_prompt_the_agent(start_bridge, dingtalk):
    bridge = await start_bridge({"channels": {"team": {"admins": ["boss"], "reactions": False}}})
    boss, chat = dingtalk.dm("boss"), dingtalk.dm()
    dingtalk.switches.stream_allowance = 0
    await dingtalk.acked(await chat.text("withheld"))
    await bridge.wait_log("allowance.exhausted", allowance="messages")
    assert "allowance is spent" in (await boss.next_message()).text
    assert "did not get what you wrote" in (await chat.next_message()).text

    dingtalk.switches.stream_allowance, dingtalk.switches.api_allowance = None, 0
    await chat.rich_text("look", picture())
    assert "look" in (await bridge.agent.wait("prompt"))["text"]
    await bridge.wait_log("allowance.exhausted", allowance="api")
    assert "allowance is spent" in (await bridge.cli("channel", "status")).stdout
