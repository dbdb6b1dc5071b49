import asyncio
import json

import pytest

from bridge.agents import unprompted
from bridge.agents.acp.bridge import AcpBridge
from bridge.agents.events import Ended, ImageOutput, PermissionRequest, Resource, Text, UsageReported
from bridge.agents.protocol import SessionSpec
from bridge.settings import AcpSettings
from tests.support.agent_turns import Prepared, RunningTurn, launcher, run_turn, until
from tests.support.listening import Stretches


@pytest.fixture
def stretches(monkeypatch):
    monkeypatch.setattr(unprompted, "QUIET", 0.2)
    return Stretches()


@pytest.fixture
async def backend(start, stretches):
    return start(on_unprompted=stretches)


@pytest.mark.parametrize("how", ["later", "background"])
async def test_output_with_no_prompt_open_is_a_stretch_of_its_own(backend, session, stretches, how):
    link = json.dumps({"type": "resource_link", "uri": "file:///a.txt"})
    turn = await run_turn(backend, session, f"<<say soon>><<{how}>><<say a>><<ask make>><<image>><<block {link}>>")
    stretch = await stretches.next()
    request = await stretch.next(PermissionRequest)
    await asyncio.sleep(2 * unprompted.QUIET)
    assert backend.has_background_work(session.address) and not stretch.all(Ended)
    await backend.decide(session.address, request.id, "once")
    assert (turn.answer, await stretch.answer(), stretch.address) == ("soon", "amake: once\n", session.address)
    assert stretch.all(ImageOutput) and stretch.all(Resource) == [Resource("a.txt", "file:///a.txt")]
    assert not backend.has_background_work(session.address)


async def test_what_is_not_for_a_person_is_no_stretch_but_its_cost_is_counted(backend, session, stretches, agent):
    await run_turn(backend, session, "<<background>><<think hm>><<tool ls>><<subagent x>><<usage 3 4>>")
    await until(lambda: not backend.has_background_work(session.address))
    assert UsageReported(3, 4) in (await run_turn(backend, session, "hello")).events
    assert not stretches.listeners


async def test_replayed_history_and_late_output_are_no_stretch(start, stretches):
    backend = start("--load-only", on_unprompted=stretches)
    session = await backend.open_session(SessionSpec())
    turn = RunningTurn(backend, session, "<<late too late>><<say a>><<hold>>")
    await turn.until(Text)
    await backend.cancel(session.address)
    await turn.finish()
    await backend.release(session.address)
    session = await backend.open_session(SessionSpec(resume=session.address.id))
    assert (await run_turn(backend, session, "<<say new>>")).answer == "new"
    assert not stretches.listeners


async def test_a_prompt_takes_over_the_stretch_and_waits_for_the_agents_own_turn(backend, session, stretches, agent):
    await run_turn(backend, session, "<<background>><<say before>><<ask-quietly make>><<aside result>>")
    stale = await (stretch := await stretches.next()).next(PermissionRequest)
    turn = RunningTurn(backend, session, "<<say answer>>")
    request = await turn.until(PermissionRequest)
    assert (await stretch.answer(), len(agent.prompts)) == ("before", 1)
    assert stale.is_background and request.is_background
    await backend.decide(session.address, stale.id, None)
    await backend.decide(session.address, request.id, "once")
    await turn.finish()
    assert [each for each in turn.events if isinstance(each, Text)] == [
        Text("result", stands_alone=True),
        Text("answer"),
    ]
    assert [each["outcome"] for each in agent.records("permission")] == ["once"]


async def test_a_request_is_from_the_background_until_the_prompt_has_left(backend, session, stretches, agent):
    await run_turn(backend, session, "<<background>><<say a>><<hold own>><<ask-quietly theirs>>")
    await stretches.next()  # By now the bridge knows of the agent's own turn.
    turn = RunningTurn(backend, session, "<<ask-quietly mine>>")
    await turn.until(Prepared)
    agent.release("own")
    for expected in (True, False):
        request = await turn.until(PermissionRequest)
        assert request.is_background is expected
        await backend.decide(session.address, request.id, "once")
    await turn.finish()


async def test_a_prompt_that_is_never_sent_gives_back_what_it_took_over(backend, session, stretches, agent):
    await run_turn(backend, session, "<<background go>><<say result>><<ask make>>")
    turn = RunningTurn(backend, session, "never sent")
    await turn.until(Prepared)
    agent.release("go")
    await asyncio.sleep(0.2)  # A turn that is not read gives no sign of what it holds.
    await turn.stream.aclose()
    stretch = await stretches.next()
    await backend.decide(session.address, (await stretch.next(PermissionRequest)).id, "once")
    assert await stretch.answer() == "resultmake: once\n"


async def test_a_routine_cancel_spares_background_work_and_a_stop_ends_it(backend, session, stretches, agent):
    await run_turn(backend, session, "<<background go>><<say result>>")
    await backend.cancel(session.address)
    await backend.release(session.address)
    assert backend.has_background_work(session.address) and not agent.records("close")
    await backend.cancel(session.address, background=True)
    assert not backend.has_background_work(session.address) and agent.records("close")


async def test_a_stretch_can_be_cancelled_and_fails_with_its_process(backend, session, stretches, agent):
    await run_turn(backend, session, "<<late more>><<background>><<ask make>>")
    await (await stretches.next()).next(PermissionRequest)
    await backend.cancel(session.address)
    assert await stretches.listeners[0].outcome() == "cancelled"
    await agent.wait("unprompted_ended", stop_reason="cancelled")
    await run_turn(backend, session, "<<background>><<say half>><<crash>>")
    assert await (await stretches.next(2)).outcome() == "crashed"
    assert [each.text for each in stretches.listeners[1].all(Text)] == ["half"]


@pytest.mark.parametrize("ends", [True, False])
async def test_a_process_with_background_work_gives_way_only_when_done_or_overdue(agent, tmp_path, monkeypatch, ends):
    monkeypatch.setattr(unprompted, "LONGEST_BACKGROUND", 60 if ends else 0.5)
    settings, stretches = AcpSettings(command=agent.command(), cwd=tmp_path), Stretches()
    backend = AcpBridge("main", settings, launcher(settings.command, tmp_path, {}), 1, keeps_shared_process=False)
    backend.start(stretches)
    waited = []

    async def on_wait():
        waited.append(True)
        if ends:
            agent.release("go")

    try:
        await run_turn(backend, await backend.open_session(SessionSpec("ann")), "<<background go>><<say result>>")
        await backend.open_session(SessionSpec("bob"), on_wait)
        assert waited
        assert [await each.answer() for each in stretches.listeners] == (["result"] if ends else [])
    finally:
        await backend.close()
