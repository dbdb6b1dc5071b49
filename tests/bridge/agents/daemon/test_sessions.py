import asyncio

import pytest

from bridge.agents.events import AgentError
from bridge.agents.protocol import SessionChanged, SessionSpec
from daemon_client import DaemonClient
from tests.support.agent_turns import Prepared, at, turn_events
from tests.support.fake_daemon import lose_reply, refuse
from tests.support.listening import Listener, Waited


async def reaches(bridge, state):
    async with asyncio.timeout(20):
        while bridge.status().state != state:
            await asyncio.sleep(0.01)
    return bridge.status()


async def test_a_warm_turn_sets_the_mode_once_and_after_any_change_by_another_client(agent, daemon, chat, prompt):
    session = await chat(agent)
    daemon.calls.clear()
    opened = await agent.open_session(SessionSpec(resume=session))
    daemon.sessions[session].mode = "yolo"
    turn = turn_events(agent, opened, prompt())
    assert await anext(turn) == Prepared()
    assert [call for call in daemon.calls if call != "capabilities"] == ["mode"]
    await Listener(turn).handle()
    assert daemon.turns[1].mode == "default"


@pytest.mark.parametrize("sizes", [(), (10,)], ids=["text", "picture"])
@pytest.mark.parametrize("change", ["unload", "load"], ids=["reaped", "loaded by another client"])
async def test_a_reload_after_the_opening_is_reported_in_time_to_build_another_prompt(
    agent, daemon, ask, chat, prompt, change, sizes
):
    session = await chat(agent)
    opened = await agent.open_session(SessionSpec(resume=session))
    assert not opened.resumed
    getattr(daemon.sessions[session], change)()
    with pytest.raises(SessionChanged):
        await anext(turn_events(agent, opened, prompt(*sizes)))

    assert (await agent.open_session(SessionSpec(resume=session))).resumed
    assert (await agent.open_session(SessionSpec(resume=session))).resumed
    turn = await ask(agent, session=session)
    await turn.handle()
    assert turn.events[0] == Prepared()
    assert [sent.mode for sent in daemon.turns] == ["default", "default"]
    assert not (await agent.open_session(SessionSpec(resume=session))).resumed


async def test_a_session_closed_to_make_room_is_reported_before_any_upload(agent, daemon, chat, prompt):
    session = await agent.open_session(SessionSpec(resume=await chat(agent)))
    await agent.release(session.address)
    with pytest.raises(SessionChanged):
        await anext(turn_events(agent, session, prompt(10, 10)))
    assert "upload" not in daemon.calls
    async with agent.prepare(session, prompt(10, 10), accept_change=True):
        assert daemon.calls.count("upload") == 2


async def test_a_warm_session_that_is_gone_for_good_is_reported_and_then_replaced(agent, daemon, ask, chat):
    session = await chat(agent)
    del daemon.sessions[session]
    with pytest.raises(SessionChanged):
        await (await ask(agent, session=session)).outcome()
    assert await chat(agent, session=session) != session


async def test_a_session_kept_live_is_not_resumed_but_gets_the_mode(agent, connect, daemon, chat, die):
    session = await chat(agent)
    await die(agent)
    daemon.sessions[session].mode = "yolo"
    opened = await connect().open_session(SessionSpec(resume=session))
    assert (opened.address.id, opened.resumed, opened.asks) == (session, False, True)
    assert daemon.sessions[session].mode == "default"


@pytest.mark.parametrize("blank", [True, False])
async def test_a_session_that_closes_just_before_its_prompt_is_loaded_again(agent, daemon, chat, prompt, blank):
    session = await agent.open_session(SessionSpec(resume=None if blank else await chat(agent)))
    turn = turn_events(agent, session, prompt())
    await anext(turn)
    daemon.sessions[session.address.id].unload()
    listener = Listener(turn)
    await listener.handle()
    assert (daemon.turns[-1].session.id, daemon.turns[-1].mode) == (session.address.id, "default")
    assert (await agent.open_session(SessionSpec(resume=session.address.id))).resumed != blank, (
        "the next prompt brings the pictures back"
    )


async def test_a_session_gone_for_good_is_replaced_but_not_one_that_fails_to_load(agent, daemon):
    assert (await agent.open_session(SessionSpec(resume="forgotten"))).address.id in daemon.live
    daemon.faults["resume"] += [refuse(409, "session_workspace_conflict"), refuse(409, "session_archived")]
    assert (await agent.open_session(SessionSpec(resume="in another workspace"))).address.id in daemon.live
    with pytest.raises(AgentError) as raised:
        await agent.open_session(SessionSpec(resume="archived"))
    assert raised.value.failure == "rejected"


async def test_a_session_that_is_closed_again_and_again_keeps_its_history(agent, daemon, chat):
    async def close_at_once(request, handler):
        reply = await handler(request)
        daemon.sessions[session].unload()
        return reply

    session = await chat(agent)
    await agent.release(at(session))
    daemon.faults["resume"] += [close_at_once] * 2
    assert (await agent.open_session(SessionSpec(resume=session))).address.id == session


async def test_a_new_session_that_closes_before_it_is_joined_is_made_again(agent, daemon):
    daemon.faults["create"].append(refuse(409, "session_id_conflict"))
    assert (await agent.open_session(SessionSpec())).address.id in daemon.live


async def test_a_lost_reply_does_not_make_two_sessions(agent, daemon):
    daemon.faults["create"].append(lose_reply)
    session = await agent.open_session(SessionSpec())
    assert daemon.live == {session.address.id}


async def test_no_prompt_runs_under_a_mode_that_could_not_be_set(connect, daemon, ask):
    agent = connect(approval_mode="defualt")
    assert not (await agent.open_session(SessionSpec())).asks
    assert await (await ask(agent)).outcome() == "rejected"
    assert daemon.turns == []


async def test_the_least_recently_used_idle_session_makes_room(agent, daemon, ask, chat):
    daemon.cap = 3
    running = await ask(agent)
    await running.handle()
    first, second = await chat(agent), await chat(agent)
    await chat(agent, session=first)
    newest = await chat(agent)
    assert daemon.live == {running.session, first, newest}
    assert (await agent.open_session(SessionSpec(resume=second))).resumed


async def test_many_more_users_than_the_cap_all_get_their_turn(agent, daemon, ask):
    daemon.cap = 3

    async def user():
        return await (await ask(agent, 10)).answer()

    users = asyncio.gather(*(user() for _ in range(9)))
    for number in range(1, 10):
        (await daemon.turn(number)).end("hello")
    assert await users == ["hello"] * 9


async def test_room_is_made_from_an_earlier_process_s_sessions_and_never_from_strangers(
    agent, connect, daemon, chat, die
):
    daemon.cap = 2
    async with DaemonClient(daemon.url, daemon.token) as other:
        stranger = await other.create_session()
    await chat(agent)
    await die(agent)
    session = await chat(connect())
    assert daemon.live == {stranger.id, session}


async def test_room_is_not_made_from_a_session_that_another_agent_is_about_to_use(agent, connect, daemon, chat):
    daemon.cap = 2
    opened = await agent.open_session(SessionSpec())
    other = connect()
    await chat(other)
    newest = await chat(other)
    assert daemon.live == {opened.address.id, newest}


async def test_a_full_daemon_is_not_asked_again_until_room_has_been_made(agent, daemon, ask):
    running = await ask(agent)
    await running.handle()
    daemon.faults["create"].append(refuse(503, "session_limit_exceeded", **{"Retry-After": "600"}))
    waiting = asyncio.create_task(agent.open_session(SessionSpec()))
    await daemon.until(lambda: "live" in daemon.calls)
    daemon.turns[0].end()

    session = await asyncio.wait_for(waiting, 20)
    assert daemon.live == {session.address.id}
    assert [call for call in daemon.calls if call in ("create", "close")] == ["create", "create", "close", "create"]


async def test_a_wait_for_room_is_reported_once_and_making_room_is_no_wait(agent, daemon, ask, chat):
    async def note_wait():
        waits.append(daemon.calls.count("live"))

    daemon.cap, waits = 1, []
    idle = await chat(agent)
    running = await ask(agent, session=(await agent.open_session(SessionSpec(), note_wait)).address.id)
    await running.handle()
    assert waits == []

    opening = asyncio.create_task(agent.open_session(SessionSpec(resume=idle), note_wait))
    await daemon.until(lambda: daemon.calls.count("live") >= 4)
    daemon.turns[1].end()
    assert ((await opening).address.id, len(waits)) == (idle, 1)


async def test_a_turn_whose_session_gave_way_after_its_opening_says_that_it_waits(agent, daemon, ask, prompt):
    daemon.cap = 1
    session = await agent.open_session(SessionSpec())
    await agent.release(session.address)
    await (await ask(agent)).handle()
    turn = Listener.asking(agent, session, prompt())
    await turn.next(Waited)
    daemon.turns[0].end()
    await turn.handle()
    assert turn.events[:2] == [Waited(), Prepared()]


async def test_a_daemon_full_of_busy_sessions_fails_the_turn_in_time(agent, connect, daemon, ask):
    daemon.cap = 1
    await (await ask(agent)).handle()
    with pytest.raises(AgentError, match="session_limit_exceeded") as raised:
        await connect(start_timeout=0.2).open_session(SessionSpec())
    assert raised.value.failure == "unavailable"
    assert daemon.turns[0].state == "running"


async def test_idle_sessions_close_by_themselves(connect, daemon, ask, chat):
    agent = connect(session_idle=0.05)
    running = await ask(agent)
    await running.handle()
    await chat(agent)
    await daemon.until(lambda: daemon.live == {running.session})


async def test_a_recovered_session_closes_when_idle_too(agent, connect, daemon, ask, die):
    turn = await ask(agent)
    handle = await turn.handle()
    await die(agent)
    daemon.turns[0].end("late")
    assert await Listener(connect(session_idle=0.05).recover(at(turn.session), handle)).answer() == "late"
    await daemon.until(lambda: not daemon.live)


async def test_release_leaves_a_session_that_another_client_is_using(agent, daemon, chat):
    session = await chat(agent)
    async with DaemonClient(daemon.url, daemon.token) as other:
        await other.session(session).prompt("from the Web Shell")
    await agent.release(at(session))
    assert daemon.live == {session}

    daemon.turns[1].end()
    await agent.release(at(session))
    assert (daemon.live, agent.status().sessions) == (set(), 0)


async def test_the_workspace_is_given_only_if_the_daemon_sees_our_files(connect, daemon, tmp_path):
    assert (await connect().open_session(SessionSpec())).workspace == daemon.workspace
    assert list(daemon.workspace.iterdir()) == []

    daemon.real_folder = tmp_path / "another-container"
    assert (await connect().open_session(SessionSpec())).workspace is None
    daemon.workspace = daemon.real_folder
    assert (await connect().open_session(SessionSpec())).workspace is None
    assert not daemon.workspace.exists()


async def test_a_daemon_that_is_down_at_start_delays_turns(connect, daemon):
    await daemon.stop()
    agent = connect()
    opening = asyncio.create_task(agent.open_session(SessionSpec()))
    assert "cannot be reached" in (await reaches(agent, "down")).last_error
    await daemon.start()

    assert (await opening).address.id in daemon.live
    assert (agent.status().state, agent.status().last_error, agent.status().restarts) == ("ready", "", 0)


async def test_uploads_wait_through_an_outage(agent, daemon, ask, chat):
    session = await chat(agent)
    await daemon.stop()
    turn = await ask(agent, 10, session=session)
    await reaches(agent, "down")
    daemon.faults["capabilities"] += [refuse(503) for _ in range(4)]  # More failures than an upload is allowed.
    await daemon.start()
    await turn.handle()


async def test_a_daemon_that_stays_down_fails_turns_and_nothing_else(connect, daemon, ask, chat):
    agent = connect(start_timeout=0.2, cancel_timeout=0.1)
    session = await chat(agent)
    await daemon.stop()
    assert await (await ask(agent, session=session)).outcome() == "unavailable"
    with pytest.raises(AgentError) as raised:
        await agent.open_session(SessionSpec(resume=session))
    assert (raised.value.failure, agent.status().state) == ("unavailable", "down")
    await agent.cancel(at(session))
    await agent.release(at(session))

    await daemon.start()
    await chat(agent, session=session)
    assert agent.status().restarts == 1
    await agent.close()
    assert agent.status().state == "stopped"


async def test_a_wrong_token_needs_a_login(connect):
    agent = connect(token="wrong-token")
    assert "wrong-token" not in (await reaches(agent, "login_needed")).last_error
    with pytest.raises(AgentError) as raised:
        await agent.open_session(SessionSpec())
    assert raised.value.failure == "login"


async def test_a_daemon_that_would_share_one_session_among_users_is_not_used(connect, daemon):
    daemon.features.remove("session_scope_override")
    with pytest.raises(AgentError, match="session_scope_override"):
        await connect().open_session(SessionSpec())
    assert daemon.live == set()


async def test_a_cwd_that_the_daemon_does_not_serve_shows_in_the_status(connect, daemon, tmp_path):
    await reaches(connect(cwd=daemon.workspace), "ready")
    assert "--workspace" in (await reaches(connect(cwd=tmp_path), "down")).last_error
