import pytest

from bridge.agents.events import AgentError, PermissionRequest, PermissionWithdrawn, Text, Working
from bridge.agents.protocol import SessionSpec
from daemon_client import DaemonClient
from tests.support.agent_turns import Prepared, RunningTurn, at, turn_events
from tests.support.fake_daemon import lose_request, refuse
from tests.support.listening import Listener


async def test_a_dropped_stream_loses_and_doubles_nothing(agent, daemon, ask):
    turn = await ask(agent)
    sent = await daemon.turn()
    daemon.faults["events"] += [lose_request, refuse(429, "subscriber_limit_exceeded")]
    for number in range(1, 4):
        sent.say(f"{number} ")
        await turn.next(Text, number)
        daemon.drop_streams()
    sent.end("done")

    assert await turn.answer() == "1 2 3 done"
    assert not any(text.replaces for text in turn.all(Text))
    assert turn.all(Working) == [Working()], "only the echo of the prompt is a sign of life, and no heartbeat"


async def test_another_client_s_turn_in_the_session_is_not_ours(agent, daemon, ask):
    turn = await ask(agent)
    ours = await daemon.turn()
    async with DaemonClient(daemon.url, daemon.token) as other:
        await other.session(turn.session).prompt("from the Web Shell")
    daemon.turns[1].ask("theirs")
    daemon.turns[1].end("not for the chat")
    ours.end("ours")

    assert await turn.answer() == "ours"
    assert turn.all(PermissionRequest) == []


@pytest.mark.parametrize("missed", ["short ", "longer than the stored result " * 5])
@pytest.mark.parametrize("ending_missed", [True, False])
async def test_text_that_the_daemon_no_longer_streams_is_fetched(agent, daemon, ask, chat, missed, ending_missed):
    turn = await ask(agent, session=await chat(agent))
    sent = await daemon.turn(2)
    sent.say("first ")
    await turn.next(Text)
    daemon.drop_streams()
    sent.say(missed)
    if ending_missed:
        sent.end("last")
    sent.session.evicted = len(sent.session.events)
    if not ending_missed:
        await daemon.until(lambda: "status" in daemon.calls)
        sent.end("last")
    assert await turn.answer() == f"first {missed}last"


async def test_requests_opened_and_settled_in_missed_events_are_reported(agent, daemon, ask):
    turn = await ask(agent)
    sent = await daemon.turn()
    sent.ask("old")
    await turn.next(PermissionRequest)
    daemon.drop_streams()
    sent.settle("old")
    sent.ask("new", "rm -r build")
    sent.session.evicted = len(sent.session.events)

    request = await turn.next(PermissionRequest, 2)
    assert (request.id, request.detail, request.options[0].id) == ("new", "rm -r build", "proceed_once")
    assert turn.all(PermissionWithdrawn) == [PermissionWithdrawn("old")]


async def test_only_another_client_s_vote_withdraws_a_request(agent, daemon, ask):
    turn = await ask(agent)
    sent = await daemon.turn()
    sent.ask("first")
    await turn.next(PermissionRequest)
    await agent.decide(at(turn.session), "first", "proceed_once", ["blue"])
    sent.ask("second")
    await turn.next(PermissionRequest, 2)
    sent.settle("second")
    await turn.next(PermissionWithdrawn)
    await agent.decide(at(turn.session), "second", None)
    sent.end()

    await turn.answer()
    assert turn.all(PermissionWithdrawn) == [PermissionWithdrawn("second")]
    assert daemon.votes == [{"outcome": {"outcome": "selected", "optionId": "proceed_once"}, "answers": {"0": "blue"}}]


@pytest.mark.parametrize(
    ("error", "failure"),
    [
        ({"code": "-32603", "message": "Internal error"}, "rejected"),
        ({"code": "prompt_deadline_exceeded"}, "rejected"),
        ({"code": "-32000"}, "login"),
        ({"message": "agent channel closed mid-request"}, "crashed"),
    ],
)
async def test_a_failed_turn_says_how(agent, daemon, ask, error, failure):
    turn = await ask(agent)
    (await daemon.turn()).fail(**error)
    assert await turn.outcome() == failure


async def test_a_restart_fails_the_running_turn_and_the_next_one_works(agent, daemon, ask, chat):
    turn = await ask(agent, 900)
    await turn.next(Working)
    await daemon.restart()

    assert await turn.outcome() == "crashed"
    assert (await agent.open_session(SessionSpec(resume=turn.session))).resumed
    await chat(agent, 900, session=turn.session)
    assert [sent.mode for sent in daemon.turns] == ["default", "default"]


async def test_an_answer_finished_just_before_a_restart_is_delivered(agent, daemon, ask):
    turn = await ask(agent)
    await turn.next(Working)
    await daemon.stop()
    daemon.turns[0].end("in time")
    daemon.turns[0].session.unload()
    await daemon.start()
    assert await turn.answer() == "in time"


@pytest.mark.parametrize("has_handle", [True, False])
@pytest.mark.parametrize("ends_first", [True, False])
async def test_the_next_process_gets_the_whole_answer(agent, connect, daemon, ask, chat, die, has_handle, ends_first):
    turn = await ask(agent, session=await chat(agent, answer="the earlier answer"))
    handle, sent = await turn.handle(), await daemon.turn(2)
    sent.say("before ")
    await turn.next(Text)
    await die(agent)
    assert sent.state == "running"

    if ends_first:
        sent.end("after")
    recovered = Listener(connect().recover(at(turn.session), handle if has_handle else None))
    if not ends_first:
        await recovered.next(Text)
        sent.end("after")
    assert await recovered.answer() == "before after"
    assert len(daemon.turns) == 2


async def test_a_recovered_turn_raises_only_the_requests_that_are_still_open(agent, connect, daemon, ask, die):
    turn = await ask(agent)
    handle, sent = await turn.handle(), await daemon.turn()
    sent.ask("settled")
    sent.settle("settled")
    sent.ask("open")
    await die(agent)

    recovered = Listener((successor := connect()).recover(at(turn.session), handle))
    await successor.decide(at(turn.session), (await recovered.next(PermissionRequest)).id, "proceed_once")
    sent.end()
    await recovered.answer()
    assert [request.id for request in recovered.all(PermissionRequest)] == ["open"]
    assert len(daemon.votes) == 1


@pytest.mark.parametrize("meanwhile", ["another client prompts", "it sets its mode first", "the daemon restarts"])
async def test_a_prompt_that_never_left_is_lost_whatever_else_was_answered(
    agent, connect, daemon, prompt, chat, die, meanwhile
):
    session = await chat(agent)
    unsent = turn_events(agent, await agent.open_session(SessionSpec(resume=session)), prompt())
    assert await anext(unsent) == Prepared()
    await die(agent)
    await unsent.aclose()
    if meanwhile == "the daemon restarts":
        await daemon.restart()
    else:
        async with DaemonClient(daemon.url, daemon.token) as other:
            theirs = await other.resume_session(session)
            if meanwhile == "it sets its mode first":
                await theirs.set_approval_mode("yolo")
            await theirs.prompt("from the Web Shell")
        daemon.turns[-1].end("not for the chat")

    recovered = Listener(connect().recover(at(session), None))
    assert await recovered.outcome() == "lost"
    assert recovered.events == []


async def test_a_turn_that_the_daemon_forgot_is_lost(agent, connect, daemon, ask, chat, die):
    turn = await ask(agent, session=await chat(agent))
    handle = await turn.handle()
    await die(agent)
    await daemon.restart()
    successor = connect()
    for session, its_handle in [(turn.session, handle), ("unknown", handle), (turn.session, "another back end's")]:
        assert await Listener(successor.recover(at(session), its_handle)).outcome() == "lost"


async def test_a_failure_quotes_no_key_and_nothing_of_the_conversation(agent, daemon):
    turn = RunningTurn(agent, await agent.open_session(SessionSpec()), "my salary 很高").in_background()
    sent = await daemon.turn()
    sent.say("severance")
    sent.fail(code="-32603", message="400 refused salary 很高 severance for sk-abc at https://model.test/v1?key=k")
    with pytest.raises(AgentError) as caught:
        await turn
    assert str(caught.value) == "the turn failed (-32603): 400 refused … for … at https://model.test"
