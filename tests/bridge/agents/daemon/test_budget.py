import pytest

from bridge.agents.events import Accepted, Working
from bridge.agents.protocol import SessionSpec
from tests.support.agent_turns import at
from tests.support.listening import Listener, Waited


async def test_picture_turns_wait_in_order_and_text_passes_them(agent, daemon, ask, chat):
    await (await ask(agent, 300, 300)).handle()
    large = await ask(agent, 900)
    await large.next(Waited)
    small = await ask(agent, 200)
    await small.next(Waited)
    await chat(agent)
    assert large.events == small.events == [Waited()]

    daemon.turns[0].end()
    await large.handle()
    assert small.events == [Waited()]
    daemon.turns[2].end()
    await small.handle()


async def test_a_waiting_turn_keeps_no_text_from_a_full_daemon(connect, daemon, ask, chat):
    agent, daemon.cap = connect(start_timeout=2), 2
    await (await ask(agent, 600)).handle()
    waiting = await ask(agent, 600)
    await waiting.next(Waited)
    await chat(agent)

    daemon.turns[0].end()
    await waiting.handle()
    assert daemon.turns[2].session.id == waiting.session


async def test_turns_that_fit_run_together_and_an_oversized_one_runs_alone(agent, daemon, ask):
    turns = [await ask(agent, 500), await ask(agent, 500)]
    await daemon.turn(2)
    oversized = await ask(agent, 5000)
    await oversized.next(Waited)
    for sent in daemon.turns:
        sent.end()
    await oversized.handle()
    assert not any(turn.all(Waited) for turn in turns)


@pytest.mark.parametrize("how", ["dropped", "cancelled"])
async def test_a_turn_that_stops_waiting_lets_the_next_one_in(agent, daemon, ask, how):
    await (await ask(agent, 600)).handle()
    large, small = await ask(agent, 900), await ask(agent, 200)
    await small.next(Waited)
    await (large.drop() if how == "dropped" else agent.cancel(at(large.session)))
    await small.handle()
    assert large.all(Accepted) == []
    assert len(daemon.turns) == 2


async def assert_held_until_the_first_turn_ends(bridge, daemon, ask, chat):
    waiting = await ask(bridge, 600)
    await chat(bridge)
    assert waiting.events == [Waited()]
    daemon.turns[0].end()
    await waiting.handle()


async def test_a_dropped_turn_holds_its_share_until_it_ends(agent, daemon, ask, chat):
    turn = await ask(agent, 600)
    await turn.handle()
    await turn.drop()
    await assert_held_until_the_first_turn_ends(agent, daemon, ask, chat)


async def test_a_turn_given_up_in_an_outage_holds_its_share_until_it_ends(connect, daemon, ask, chat):
    turn = await ask(connect(start_timeout=0.2), 600)
    await turn.next(Working)
    await daemon.stop()
    assert await turn.outcome() == "crashed"
    await daemon.start()
    await assert_held_until_the_first_turn_ends(connect(), daemon, ask, chat)


@pytest.mark.parametrize("first_bridge", ["stays", "closes before", "closes after"])
async def test_bridges_to_one_daemon_share_the_budget(agent, connect, daemon, ask, chat, first_bridge):
    await (await ask(agent, 600)).handle()
    if first_bridge == "closes before":
        await agent.close()
    second = connect()
    if first_bridge == "closes after":
        await agent.close()
    await assert_held_until_the_first_turn_ends(second, daemon, ask, chat)


@pytest.mark.parametrize("has_handle", [True, False])
async def test_recovery_rebuilds_the_budget_at_once(agent, connect, daemon, ask, chat, prompt, die, has_handle):
    turn = await ask(agent, 300, 300)
    handle = await turn.handle()
    await die(agent)

    successor = connect()
    session = await successor.open_session(SessionSpec())
    recovered = Listener(successor.recover(at(turn.session), handle if has_handle else None))
    too_large = Listener.asking(successor, session, prompt(401))
    await too_large.next(Waited)
    await too_large.drop()
    await recovered.next(Working)
    await chat(successor, 400)
    await assert_held_until_the_first_turn_ends(successor, daemon, ask, chat)


async def test_two_spellings_of_one_address_share_the_budget(agent, connect, daemon, ask, chat):
    await (await ask(agent, 600)).handle()
    await assert_held_until_the_first_turn_ends(connect(url=f"http://LocalHost:{daemon.port}/"), daemon, ask, chat)


async def test_an_event_that_cannot_be_read_costs_neither_the_answer_nor_the_budget(agent, daemon, ask, chat):
    turn = await ask(agent, 600)
    sent = await daemon.turn()
    sent.publish("newer_kind", ["not", "an", "object"])
    sent.end("whole")
    assert await turn.answer() == "whole"
    await chat(agent, 600)


async def test_a_turn_that_would_kill_the_daemons_sessions_is_not_sent(agent, daemon, ask):
    assert await (await ask(agent, 24 << 20, 24 << 20)).outcome() == "upload"
    assert daemon.turns == []
