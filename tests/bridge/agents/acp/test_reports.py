"""Messages, usage, planning and our own tools, as the ACP back end reports them."""

import asyncio
import json

import pytest

from bridge.agents.events import ModeRestored, PermissionRequest, Text, UsageReported
from bridge.agents.protocol import SessionSpec, ToolServer
from tests.support.agent_turns import RunningTurn, run_turn


def ask_call(**call):
    return f"<<ask-call {json.dumps({'title': 'it'} | call)}>>"


async def test_separate_messages_are_never_joined(backend, session, agent):
    turn = RunningTurn(backend, session, "<<say .>><<message a 1>><<message a 2>><<message b 3>><<aside 4>><<aside 5>>")
    await turn.until(Text)
    await agent.wait("ended")
    await asyncio.sleep(0.05)  # Lets the chunks pile up.
    assert (await turn.finish()).events[2:-1] == [
        Text("12", message_id="a"),
        Text("3", message_id="b"),
        Text("4", stands_alone=True),
        Text("5", stands_alone=True),
    ]


async def test_usage_adds_up_although_cost_is_reported_as_a_total(backend, session):
    for cost in (0.5, 0.25):
        turn = await run_turn(backend, session, f"<<usage 10 2>><<usage 20 3 {cost}>>")
        usages = [event for event in turn.events if isinstance(event, UsageReported)]
        assert usages == [UsageReported(10, 2), UsageReported(20, 3), UsageReported(cost=cost, currency="USD")]


@pytest.mark.parametrize("flags", [(), ("--config-modes",)])
async def test_a_planning_session_stays_so_until_its_spec_changes(start, agent, flags):
    backend = start(*flags)
    session = await backend.open_session(SessionSpec(plans=True))
    leaves = ask_call(kind="switch_mode", rawInput={"plan": "The plan."})
    turn = await run_turn(backend, session, f"{leaves}<<mode default>>")
    assert session.plans and turn.answer == "The plan.it: reject\n" and ModeRestored("default") in turn.events
    assert (await run_turn(backend, session, "<<edit a b|c>>")).answer == "a: reject\n"
    session = await backend.open_session(SessionSpec(resume=session.address.id))
    await run_turn(backend, session, "work")
    assert not session.plans and [prompt["mode"] for prompt in agent.prompts] == ["plan", "plan", "default"]


async def test_an_agent_with_no_plan_mode_says_so(start):
    assert not (await start("--no-modes").open_session(SessionSpec(plans=True))).plans


async def test_only_our_own_tools_are_allowed_unasked(backend):
    ours = "mcp__dingbridge__zoom"
    server = ToolServer("dingbridge", ("true",), {}, ("zoom",))
    session = await backend.open_session(SessionSpec(tool_servers=(server,)))
    assert (await run_turn(backend, session, ask_call(_meta={"toolName": ours}))).answer == "it: once\n"
    for other in (
        {"title": ours, "rawInput": {"toolName": ours}},
        {"title": "dingbridge_zoom", "kind": "other"},
        {"kind": "execute", "_meta": {"toolName": ours}},
        {"_meta": {"toolName": f"{ours}_out"}},
        {"_meta": {"toolName": "mcp__other__zoom"}},
    ):
        turn = RunningTurn(backend, session, ask_call(**other))
        await backend.decide(session.address, (await turn.until(PermissionRequest)).id, "reject")
        assert (await turn.finish()).answer.endswith("reject\n")
