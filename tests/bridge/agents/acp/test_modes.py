import pytest

from bridge.agents.events import AgentError, Ended, ModeRestored
from bridge.agents.protocol import SessionSpec
from tests.support.agent_turns import RunningTurn, run_turn


@pytest.mark.parametrize("flags", [(), ("--config-modes",)])
async def test_a_mode_that_the_agent_leaves_is_put_back_while_the_turn_runs(start, agent, flags):
    backend = start(*flags)
    turn = RunningTurn(backend, await backend.open_session(SessionSpec()), "<<mode yolo>><<hold>>")
    assert await turn.until(ModeRestored) == ModeRestored("yolo")
    assert [record["mode"] for record in agent.records("mode")] == ["default", "default"]
    agent.release()
    assert await turn.until(Ended) == Ended("end_turn")


async def test_a_change_at_the_very_end_of_a_turn_is_reported_too(backend, session):
    turn = await run_turn(backend, session, "<<empty>><<mode yolo>>")
    assert turn.events[-2:] == [ModeRestored("yolo"), Ended("end_turn")]


async def test_planning_lasts_for_its_turn_and_no_longer(backend, session, agent):
    await run_turn(backend, session, "<<mode plan>>")
    assert len(agent.records("mode")) == 1
    await run_turn(backend, session, "next")
    assert agent.prompts[1]["mode"] == "default"


async def test_a_mode_that_cannot_be_put_back_ends_the_turn_and_gets_no_prompt(backend, session, agent):
    with pytest.raises(AgentError, match="left the approval mode"):
        await run_turn(backend, session, "<<stuck-mode yolo>><<hold>>")
    await agent.wait("ended", stop_reason="cancelled")
    await run_turn(backend, await backend.open_session(SessionSpec(resume=session.address.id)), "next")
    assert agent.prompts[1]["mode"] == "default"
