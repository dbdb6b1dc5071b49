import pytest

from bridge.agents import unprompted
from bridge.agents.events import PermissionRequest, Text, ToolCall
from bridge.agents.protocol import SessionSpec
from tests.support.agent_turns import Prepared, at, until
from tests.support.fake_daemon import FakeTurn
from tests.support.listening import Listener, Stretches


@pytest.fixture
def stretches():
    return Stretches()


@pytest.fixture
async def agent(connect, stretches):
    return connect(stretches, session_idle=0.05)


@pytest.fixture
async def working(agent, ask, daemon):
    """A session whose first turn has left a task in the background."""
    listener, turn = await ask(agent), await daemon.turn()
    turn.call_tool("agent")
    turn.session.has_tasks = True
    turn.end("started")
    assert await listener.answer() == "started"
    assert agent.has_background_work(at(turn.session.id))
    return turn.session


async def test_the_agents_own_turn_is_a_stretch_and_another_clients_prompt_is_not(agent, working, stretches, daemon):
    other = FakeTurn(working, [], "web shell", "default")
    other.ask("theirs")
    other.end("not for the chat")
    await agent.release(at(working.id))
    await agent.cancel(at(working.id))
    own = working.begin_own_turn()
    own.say("the ")
    await (stretch := await stretches.next()).next(Text)
    daemon.drop_streams()
    own.end("result")
    assert (await stretch.answer(), stretch.all(PermissionRequest)) == ("the result", [])
    await until(lambda: not daemon.live)
    assert len(stretches.listeners) == 1


async def test_a_prompt_takes_over_an_open_request(agent, working, stretches, daemon, ask):
    (own := working.begin_own_turn()).ask("r")
    stale = await (await stretches.next()).next(PermissionRequest)
    listener = await ask(agent, session=working.id)
    request = await listener.next(PermissionRequest)
    assert stale.is_background and request.is_background
    await agent.decide(at(working.id), stale.id, None)
    await agent.decide(at(working.id), request.id, "proceed_once")
    assert [vote["outcome"]["outcome"] for vote in daemon.votes] == ["selected"] and len(daemon.turns) == 1
    own.end("result, ")
    (await daemon.turn(2)).end("answer")
    assert await listener.answer() == "result, answer"


async def test_a_stretch_can_be_cancelled(agent, working, stretches):
    (own := working.begin_own_turn()).say("half")
    await (stretch := await stretches.next()).next(Text)
    await agent.cancel(at(working.id))
    assert await stretch.outcome() == own.stop_reason == "cancelled"


@pytest.mark.parametrize("why", ["stopped", "overdue"])
async def test_background_work_ends_with_its_session(agent, working, daemon, monkeypatch, why):
    if why == "stopped":
        await agent.cancel(at(working.id), background=True)
    else:
        monkeypatch.setattr(unprompted, "LONGEST_BACKGROUND", 0)
    await until(lambda: not daemon.live and not agent.has_background_work(at(working.id)))


async def test_a_gap_loses_no_text_before_tool_calls(agent, ask, daemon):
    listener, turn = await ask(agent), await daemon.turn()
    turn.say("first")
    turn.call_tool("a")
    turn.say("sec")
    await listener.next(Text, 2)
    daemon.drop_streams()
    turn.say("ond")
    turn.call_tool("b")
    turn.session.evicted = len(turn.session.events)
    turn.say("third")
    turn.call_tool("c")
    turn.end("last")
    assert await listener.outcome() == "end_turn"
    parts = [""]
    for event in listener.events:
        if isinstance(event, ToolCall):
            parts.append("")
        elif isinstance(event, Text):
            parts[-1] = ("" if event.replaces else parts[-1]) + event.text
    assert parts == ["first", "second", "third", "last"]


async def test_a_planning_turn_stays_so_after_a_restart(agent, connect, die, daemon, prompt):
    session = await agent.open_session(SessionSpec(plans=True))
    handle = await Listener.asking(agent, session, prompt()).handle()
    await die(agent)
    recovered, turn = Listener(connect().recover(session.address, handle)), await daemon.turn()
    assert session.plans and turn.mode == "plan"
    turn.change_mode("default")
    await daemon.until(lambda: turn.session.mode == "plan")
    turn.end("the plan")
    assert await recovered.answer() == "the plan"


async def test_cancelling_a_waiting_prompt_spares_the_agents_own_turn(connect, ask, daemon):
    unread = []
    agent = connect(lambda _, events: unread.append(events))
    listener, turn = await ask(agent), await daemon.turn()
    turn.call_tool("agent")
    turn.end()
    await listener.outcome()
    (own := turn.session.begin_own_turn()).say("one")
    await until(lambda: unread)
    waiting = await ask(agent, session=turn.session.id)
    await waiting.next(Prepared)
    await agent.cancel(at(turn.session.id))
    assert (await waiting.outcome(), own.state, len(daemon.turns)) == ("cancelled", "running", 1)
    own.end("two")
    await until(lambda: len(unread) == 2)
    assert [await Listener(events).answer() for events in unread] == ["one", "two"]
