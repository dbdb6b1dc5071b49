"""The daemon back end's ways of mending a turn, which lean on details of the real `qwen serve`."""

import asyncio

import pytest

from bridge.agents.daemon.bridge import DaemonBridge
from bridge.agents.events import ModeRestored, PermissionRequest, Text
from bridge.agents.protocol import SessionSpec
from bridge.model import Prompt
from bridge.settings import DaemonSettings
from daemon_client import DaemonClient
from tests.support.agent_turns import Prepared, turn_events
from tests.support.daemon_tap import DaemonTap
from tests.support.fake_model import Call, Shell
from tests.support.listening import Listener


@pytest.fixture
async def tap(stopped_daemon):
    async with DaemonTap(stopped_daemon) as tap:
        yield tap


@pytest.fixture
async def connect(stopped_daemon, tap):
    bridges = []

    def connect():
        bridges.append(DaemonBridge("main", DaemonSettings(url=tap.url, token=stopped_daemon.token), {}))
        bridges[-1].start()
        return bridges[-1]

    yield connect
    for bridge in bridges:
        await bridge.close()


def ask(bridge, session):
    return Listener.asking(bridge, session, Prompt((), "the same words each time"))


async def test_a_prompt_is_found_without_its_receipt_and_never_confused_with_the_last(daemon, model, tap, connect):
    model.script("first", "second", Shell("touch settled"), Shell("touch open"), "third")
    session = await (bridge := connect()).open_session(SessionSpec())
    assert await ask(bridge, session).answer() == "first"

    tap.lose["prompt"] = 1
    assert await ask(bridge, session).answer() == "second"
    assert len(tap.posts("/prompt")) == 2

    turn = ask(bridge, session)
    await bridge.decide(session.address, (await turn.next(PermissionRequest)).id, "proceed_once")
    request = await turn.next(PermissionRequest, 2)
    await bridge.close()
    recovered = Listener((bridge := connect()).recover(session.address, None))
    assert await recovered.next(PermissionRequest) == request
    await bridge.decide(session.address, request.id, "proceed_once")
    assert await recovered.answer() == "third"
    assert (daemon.workspace / "open").exists()

    unsent = turn_events(bridge, session, Prompt((), "never leaves"))
    assert await anext(unsent) == Prepared()
    await bridge.close()
    await unsent.aclose()
    assert await Listener(connect().recover(session.address, None)).outcome() == "lost"
    assert len(model.requests) == 5


async def test_a_long_answer_and_a_request_outlast_the_daemon_s_memory_of_events(stopped_daemon, model, tap, connect):
    await stopped_daemon.start("--event-ring-size", "16")
    answer = " ".join(f"{number}{'字👍' * 200}" for number in range(100))
    model.script(answer, Shell("touch asked", narration="word " * 40), "done")
    session = await (bridge := connect()).open_session(SessionSpec())

    async with DaemonClient(stopped_daemon.url, stopped_daemon.token) as client:
        direct = client.session(session.address.id)
        model.hold(after_words=2)
        turn = ask(bridge, session)
        await turn.next(Text)
        tap.streaming.clear()
        tap.drop_streams()
        model.release()
        while (await direct.turn()).in_flight:
            await asyncio.sleep(0.05)
        tap.streaming.set()
        assert await turn.answer() == answer
        assert turn.all(Text)[-2] == Text("", replaces=True)

        tap.streaming.clear()
        turn = ask(bridge, session)
        while not (await direct.status()).pending_interactions:
            await asyncio.sleep(0.05)
        for _ in range(16):  # Each makes an event, and so pushes the request's own out.
            await direct.set_approval_mode("default")
        tap.streaming.set()
        request = await turn.next(PermissionRequest)
        assert request.detail == "touch asked"
        await bridge.decide(session.address, request.id, "proceed_once")
        assert await turn.outcome() == "end_turn"
        assert [each.text.split()[-1:] for each in turn.all(Text)[-3:]] == [[], ["word"], ["done"]]


async def test_a_mode_that_the_agent_leaves_during_a_turn_is_put_back(daemon, model, connect):
    model.script(*(Call("write_file", {"file_path": str(daemon.workspace / name), "content": "x"}) for name in "ab"))
    session = await (bridge := connect()).open_session(SessionSpec())
    turn = ask(bridge, session)
    request = await turn.next(PermissionRequest)
    model.hold()
    await bridge.decide(session.address, request.id, "proceed_always")  # As someone in the Web Shell might.
    assert await turn.next(ModeRestored) == ModeRestored("auto-edit")
    model.release()
    await turn.next(PermissionRequest, 2)
    assert not (daemon.workspace / "b").exists()


async def test_text_before_tool_calls_is_found_again_after_a_gap(stopped_daemon, model, connect):
    await stopped_daemon.start("--event-ring-size", "8")
    model.script(Shell("echo a", narration="First findings."), Shell("echo b", narration="More."), "That is all.")
    model.hold()
    session = await (bridge := connect()).open_session(SessionSpec())
    handle = await ask(bridge, session).handle()
    await bridge.close()
    model.release()
    async with DaemonClient(stopped_daemon.url, stopped_daemon.token) as client:
        while (await client.session(session.address.id).turn()).in_flight:
            await asyncio.sleep(0.1)
    turn = Listener(connect().recover(session.address, handle))
    assert await turn.outcome() == "end_turn"
    assert [each.text for each in turn.all(Text)] == ["", "First findings.", "More.", "That is all."]
