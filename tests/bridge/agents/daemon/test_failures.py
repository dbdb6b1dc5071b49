import asyncio
from contextlib import suppress

import pytest

from bridge.agents.events import AgentError, ModeRestored
from bridge.agents.protocol import SessionSpec
from tests.support.agent_turns import memory_kept_by, run_turn
from tests.support.fake_daemon import refuse


async def test_a_mode_that_changes_during_a_turn_is_put_back_unless_it_is_for_planning(agent, daemon, ask):
    turn, sent = await ask(agent), await daemon.turn()
    sent.change_mode("plan")
    sent.change_mode("yolo")
    await turn.next(ModeRestored)
    assert sent.session.mode == "default"
    sent.end("done")
    assert (await turn.answer(), turn.all(ModeRestored)) == ("done", [ModeRestored("yolo")])


async def test_a_mode_that_cannot_be_put_back_ends_the_turn(agent, daemon, ask):
    turn, sent = await ask(agent), await daemon.turn()
    daemon.faults["mode"].append(refuse(500))
    sent.change_mode("yolo")
    assert await turn.outcome() == "rejected"
    await daemon.until(lambda: sent.stop_reason == "cancelled")


async def test_an_unpaid_model_shows_in_the_status_until_a_prompt_succeeds(agent, daemon, ask, chat):
    turn = await ask(agent)
    (await daemon.turn()).fail(code="-32603", message="402 Insufficient Balance")
    assert (await turn.outcome(), agent.status().state) == ("model_quota", "model_refused")
    assert "Insufficient Balance" in agent.status().last_error
    await chat(agent)
    assert agent.status().state == "ready"


@pytest.mark.parametrize("fails", [False, True])
async def test_a_turns_pictures_are_freed_when_it_ends(agent, daemon, chat, fails):
    async def answer():
        sent = await daemon.turn(2)
        for _ in range(3):
            sent.show(picture)
        sent.fail(code="-32603") if fails else sent.end()

    async def turn():
        answering = asyncio.create_task(answer())
        with suppress(AgentError):
            await run_turn(agent, session, "draw")
        await answering
        await daemon.until(lambda: not daemon.streams)

    picture, session = "A" * 1_000_000, await agent.open_session(SessionSpec(resume=await chat(agent)))
    assert await memory_kept_by(turn) < 500_000
