import asyncio
from dataclasses import replace

import pytest

from bridge.agents.events import AgentError
from bridge.agents.protocol import Model, Session, SessionSpec, ToolServer
from bridge.model import Prompt
from tests.support.agent_turns import RunningTurn, run_turn, turn_events, until


async def used_session(backend):
    session = await backend.open_session(SessionSpec())
    await run_turn(backend, session, "hello")
    return session


@pytest.mark.parametrize("flags", [(), ("--config-modes",)])
async def test_a_new_session_is_put_in_the_asking_mode(start, agent, tmp_path, flags):
    session = await used_session(start(*flags))
    models = (Model("small", "Small"), Model("large", "Large"))
    assert session == Session(
        session.address, resumed=False, accepts_images=True, workspace=tmp_path, asks=True, models=models, model="small"
    )
    assert agent.prompts[0]["mode"] == "default"


@pytest.mark.parametrize(("wanted", "mode", "asks"), [("yolo", "yolo", True), ("defualt", "default", False)])
async def test_the_operators_mode_is_used_and_a_misspelt_one_still_asks(start, agent, wanted, mode, asks):
    session = await used_session(start(approval_mode=wanted))
    assert (agent.prompts[0]["mode"], session.asks) == (mode, asks)


async def test_an_agent_without_modes_runs_and_that_is_logged_once(start, logs):
    backend = start("--no-modes", sandbox=False)
    assert [(await used_session(backend)).asks for _ in range(2)] == [False, False]
    assert [entry["agent"] for entry in logs if entry["event"] == "agent.mode_missing"] == ["main"]


@pytest.mark.parametrize(
    ("flag", "settings"),
    [
        ("--no-modes", {"approval_mode": "careful"}),
        ("--no-asking-mode", {"approval_mode": "careful"}),
        ("--no-asking-mode", {"sandbox": False}),
        ("--no-asking-mode", {"workspace": "shared"}),
    ],
)
async def test_an_agent_that_might_act_unasked_gets_no_session(start, agent, flag, settings):
    backend = start(flag, **settings)
    with pytest.raises(AgentError, match=r"no modes|its modes are auto, plan, yolo"):
        await backend.open_session(SessionSpec())
    assert (len(agent.records("close")), backend.status().sessions) == (1, 0)


async def test_an_agent_whose_asking_mode_is_unknown_runs_in_a_private_sandbox(start):
    assert not (await used_session(start("--no-asking-mode"))).asks


async def test_a_resume_that_lists_no_modes_does_not_hide_a_refused_mode(start):
    known = await used_session(first := start())
    await first.close()
    with pytest.raises(AgentError, match="approval mode"):
        await start("--terse-resume", "--refuse-mode").open_session(SessionSpec(resume=known.address.id))
    modeless = start("--terse-resume", "--no-modes", sandbox=False)
    assert (await modeless.open_session(SessionSpec(resume=known.address.id))).resumed


async def test_a_session_whose_mode_cannot_be_set_is_closed_unused(start, agent):
    backend = start("--refuse-mode")
    with pytest.raises(AgentError, match="approval mode"):
        await backend.open_session(SessionSpec())
    assert agent.records("close")[0]["session"] == agent.records("new")[0]["session"]
    assert backend.status().sessions == 0


async def test_pictures_need_both_the_agents_ability_and_the_setting(start):
    assert not (await start("--no-images").open_session(SessionSpec())).accepts_images
    assert not (await start(images=False).open_session(SessionSpec())).accepts_images


@pytest.mark.parametrize(
    ("flags", "how"), [((), "resume"), (("--load-only",), "load"), (("--terse-resume",), "resume")]
)
async def test_a_session_comes_back_after_a_restart_in_its_mode_and_without_replay(start, agent, flags, how):
    first = start(*flags)
    known = await used_session(first)
    await first.close()
    backend = start(*flags)
    session = await backend.open_session(SessionSpec(resume=known.address.id))
    assert (session.address.id, session.resumed, session.asks) == (known.address.id, True, True)
    assert (await backend.open_session(SessionSpec(resume=known.address.id))).resumed
    assert (await run_turn(backend, session, "<<say new>>")).answer == "new"
    assert not (await backend.open_session(SessionSpec(resume=known.address.id))).resumed
    assert [record["kind"] for record in agent.records() if record["kind"] in ("resume", "load")] == [how]
    assert agent.prompts[1]["mode"] == "default"


@pytest.mark.parametrize("flags", [(), ("--no-resume",)])
async def test_a_session_that_cannot_be_resumed_gives_a_new_one(start, flags):
    session = await start(*flags).open_session(SessionSpec(resume="forgotten"))
    assert session.address.id != "forgotten"
    assert not session.resumed


@pytest.mark.parametrize("flags", [(), ("--qwen-close",)])
async def test_an_idle_session_is_closed_and_resumed_on_demand(start, agent, flags):
    backend = start(*flags, session_idle=0.05)
    busy = await backend.open_session(SessionSpec())
    held = RunningTurn(backend, busy, "<<hold>>").in_background()
    await agent.wait("held")
    idle = await used_session(backend)
    await agent.wait("close", session=idle.address.id)
    assert not agent.records("close", session=busy.address.id)
    assert backend.status().sessions == 1
    assert (await backend.open_session(SessionSpec(resume=idle.address.id))).resumed
    agent.release()
    await held
    await agent.wait("close", session=busy.address.id)


@pytest.mark.parametrize("flag", ["--no-close", "--no-resume"])
async def test_releasing_never_costs_a_session_its_history(start, flag):
    backend = start(flag)
    session = await used_session(backend)
    await backend.release(session.address)
    assert await backend.open_session(SessionSpec(resume=session.address.id)) == session


async def test_opening_a_session_that_is_being_released_waits_and_resumes_it(backend, agent):
    session = await used_session(backend)
    _, reopened = await asyncio.gather(
        backend.release(session.address), backend.open_session(SessionSpec(resume=session.address.id))
    )
    assert (reopened.address.id, reopened.resumed) == (session.address.id, True)
    assert (await run_turn(backend, reopened, "<<say fine>>")).answer == "fine"


async def test_an_opening_that_is_cancelled_still_sets_the_mode_and_frees_the_session(start, agent):
    backend = start(session_idle=0.05)
    await until(lambda: backend.status().state == "ready")
    opening = asyncio.create_task(backend.open_session(SessionSpec()))
    await asyncio.sleep(0)
    opening.cancel()
    assert (await agent.wait("close"))["session"] == agent.records("mode")[0]["session"]


async def test_a_session_that_the_agent_unloaded_fails_one_turn_and_is_then_resumed(backend, session):
    await run_turn(backend, session, "<<evict>>")
    with pytest.raises(AgentError):
        await run_turn(backend, session, "lost")
    assert (await backend.open_session(SessionSpec(resume=session.address.id))).resumed


async def test_a_missing_login_shows_in_the_status_until_it_is_given(start, agent):
    backend = start("--login")
    with pytest.raises(AgentError) as caught:
        await backend.open_session(SessionSpec(resume="known"))
    assert (caught.value.failure, backend.status().state) == ("login", "login_needed")
    agent.release("login")
    session = await used_session(backend)
    assert backend.status().state == "ready"
    assert len(agent.records("started")) == 2

    with pytest.raises(AgentError) as caught:
        await run_turn(backend, session, "<<logout>>")
    assert (caught.value.failure, backend.status().state) == ("login", "login_needed")
    assert (await backend.open_session(SessionSpec(resume=session.address.id))).address.id == session.address.id


async def test_a_turn_from_an_earlier_process_is_lost(backend, session):
    with pytest.raises(AgentError) as caught:
        await anext(backend.recover(session.address, None))
    assert caught.value.failure == "lost"


async def test_folder_tools_and_model_hold_for_a_new_and_a_resumed_session(backend, agent, tmp_path):
    tools = ToolServer("chat", ("python", "-m", "tools"), {"TOKEN": "t"})
    spec = SessionSpec(folder=tmp_path / "own", model="Large", tool_servers=(tools,))
    session = await backend.open_session(spec)
    assert session.workspace == tmp_path / "own"
    await run_turn(backend, session, "first")
    await backend.release(session.address)
    assert [event async for event in turn_events(backend, session, Prompt((), "second"), accept_change=True)]
    for model in ("not offered", "large", None):
        reopened = await backend.open_session(replace(spec, resume=session.address.id, model=model))
        await run_turn(backend, reopened, "again")
    assert [prompt["model"] for prompt in agent.prompts] == ["large", "large", "small", "large", "small"]
    server = {"name": "chat", "command": "python", "args": ["-m", "tools"], "env": [{"name": "TOKEN", "value": "t"}]}
    for how in ("new", "resume"):
        assert len(agent.records(how, cwd=str(tmp_path / "own"), servers=[server])) == 1
