import asyncio
import os
import shlex
import sys

import psutil
import pytest

from bridge.agents.acp.diagnostics import LINES_PER_MINUTE
from bridge.agents.events import AgentError, Ended
from bridge.agents.protocol import SessionChanged, SessionSpec
from tests.support.agent_turns import RunningTurn, prompt_images, run_turn, until

HOST = """
import pathlib, sys, tempfile, uvloop
from bridge.agents.protocol import SessionSpec
from bridge.agents.acp.bridge import AcpBridge
from bridge.app.agents import plain_launcher
from bridge.model import Prompt
from bridge.settings import AcpSettings

scratch = tempfile.TemporaryDirectory()

async def main():
    settings = AcpSettings(command=sys.argv[1:], cwd=".")
    backend = AcpBridge("main", settings, plain_launcher(settings, (), pathlib.Path(scratch.name)))
    session = await backend.open_session(SessionSpec())
    async with backend.prepare(session, Prompt((), "<<child>><<wedge>>")) as prepared:
        await anext(prepared.send())

uvloop.run(main())
"""


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def logged(logs, event, field):
    return [entry[field] for entry in logs if entry["event"] == event]


async def test_it_starts_early_from_its_own_path_with_only_the_given_environment(start, agent, tmp_path, monkeypatch):
    monkeypatch.setenv("BRIDGE_SECRET", "ours")
    program = tmp_path / "bin/my-agent"
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\nexec {shlex.join(agent.command('--gated'))}\n")
    program.chmod(0o700)
    backend = start(command=["my-agent"], environment={"PATH": str(program.parent), "MODEL": "m"})
    started = await agent.wait("started")
    assert (started["cwd"], started["env"]["MODEL"]) == (str(tmp_path), "m")
    assert "BRIDGE_SECRET" not in started["env"]
    assert backend.status().state == "starting"
    agent.release("start")
    await until(lambda: backend.status().state == "ready")
    await backend.close()
    assert backend.status().state == "stopped"
    with pytest.raises(AgentError, match="stopped"):
        await backend.open_session(SessionSpec())


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"command": ["no-such-agent"]}, "command not found: no-such-agent"),
        ({"command": ["./no-such-agent"]}, "no program at"),
        ({"cwd": "/no/such/folder"}, "cwd is not a folder"),
        ({"command": ["sleep", "60"], "start_timeout": 0.1}, "did not answer initialize"),
        ({"command": ["sh", "-c", "echo Please log in first; exit 2"]}, "code 2: Please log in first"),
    ],
)
async def test_an_agent_that_cannot_start_says_why(start, settings, reason):
    backend = start(**settings)
    with pytest.raises(AgentError, match=reason) as caught:
        await backend.open_session(SessionSpec())
    assert (caught.value.failure, backend.status().state) == ("unavailable", "down")
    assert reason in backend.status().last_error


async def test_restarts_back_off_but_a_message_cuts_the_wait_short(start, agent, logs):
    backend = start("--broken")
    await agent.wait("started", 2)
    while len(logged(logs, "agent.down", "retry_in")) < 9:
        with pytest.raises(AgentError, match="code 1: Error: cannot find module 'engine'"):
            await asyncio.wait_for(backend.open_session(SessionSpec()), 15)
    delays = logged(logs, "agent.down", "retry_in")
    assert delays[:9] == [0.25, 0.5, 1, 2, 4, 8, 16, 32, 60]
    agent.release("start")
    await asyncio.wait_for(backend.open_session(SessionSpec()), 15)
    assert backend.status().state == "ready"


async def test_a_crash_fails_every_turn_and_the_sessions_come_back(backend, session, agent, logs):
    bystander = RunningTurn(backend, await backend.open_session(SessionSpec()), "<<child>><<hold>>").in_background()
    await agent.wait("held")
    crashing = RunningTurn(backend, session, "<<say half>><<crash>>")
    for turn in (crashing.finish(), bystander):
        with pytest.raises(AgentError, match="exited with code 3") as caught:
            await turn
        assert caught.value.failure == "crashed"
    assert crashing.answer == "half"
    await until(lambda: gone(agent.records("child")[0]["child_pid"]))
    with pytest.raises(SessionChanged):
        await run_turn(backend, session, "built for a model that still had its pictures")
    assert (
        await run_turn(backend, await backend.open_session(SessionSpec(resume=session.address.id)), "<<say back>>")
    ).answer == "back"
    assert agent.prompts[-1]["mode"] == "default"
    assert (backend.status().restarts, logged(logs, "agent.exited", "code")) == (1, [3])


async def test_an_agent_that_ignores_a_cancel_is_replaced(start, agent):
    backend = start(cancel_timeout=0.1)
    session = await backend.open_session(SessionSpec())
    turn = RunningTurn(backend, session, "<<wedge>>").in_background()
    wedged = await agent.wait("wedged")
    await backend.cancel(session.address)
    assert gone(wedged["pid"])
    assert (await turn).events[-1] == Ended("cancelled")
    assert (
        await run_turn(backend, await backend.open_session(SessionSpec(resume=session.address.id)), "<<say next>>")
    ).answer == "next"
    assert "ignored a cancel" in backend.status().last_error


async def test_an_agent_that_stops_reading_fails_the_turn(start, tmp_path):
    backend = start("--deaf", start_timeout=1.5)
    await until(lambda: backend.status().state == "ready")
    session = await backend.open_session(SessionSpec())
    with pytest.raises(AgentError, match="read none of its input") as caught:
        await run_turn(backend, session, "look", prompt_images(tmp_path, [(bytes(8_000_000), "image/png")]))
    assert caught.value.failure == "crashed"


async def test_closing_leaves_no_process_or_socket_behind(start, agent):
    ourselves = psutil.Process()
    before = set(ourselves.children())
    backend = start()
    await run_turn(backend, await backend.open_session(SessionSpec()), "<<child>>")
    await backend.close()
    assert set(ourselves.children()) <= before
    await until(lambda: gone(agent.records("child")[0]["child_pid"]))

    descriptors = ourselves.num_fds()
    backend = start()
    await backend.open_session(SessionSpec())
    await backend.close()
    assert ourselves.num_fds() <= descriptors


async def test_a_stubborn_agent_and_its_children_die_with_a_killed_bridge(agent):
    host = await asyncio.create_subprocess_exec(sys.executable, "-c", HOST, *agent.command())
    try:
        wedged = await agent.wait("wedged")
        family = [process.pid for process in psutil.Process(host.pid).children(recursive=True)]
    finally:
        host.kill()
        await host.wait()
    assert {wedged["pid"], agent.records("child")[0]["child_pid"]} < set(family)
    await until(lambda: all(map(gone, family)))


async def test_stderr_is_logged_without_keys_or_the_conversation(start, agent, logs):
    script = 'echo "Warning: slow disk, using $MODEL_KEY" >&2; exec "$@"'
    command = agent.command()
    environment = {"PATH": os.environ["PATH"], "MODEL_KEY": "hunter-two"}
    backend = start(command=["sh", "-c", script, "sh", *command], environment=environment)
    session = await backend.open_session(SessionSpec())
    with pytest.raises(AgentError) as caught:
        await run_turn(backend, session, "my salary 很高 <<echo>><<error 400 salary>>")
    await backend.close()
    assert logged(logs, "agent.stderr", "line") == ["Warning: slow disk, using …", "Received: … 400 …>>"]
    assert str(caught.value) == "error -32603: 400 …"
    assert "salary" not in str(logs)


async def test_a_flood_on_stderr_is_counted_instead_of_logged(backend, session, logs):
    await run_turn(backend, session, "<<stderr " + "429\n" * 999 + "x" * 100_000 + ">>")
    await backend.close()
    assert len(logged(logs, "agent.stderr", "line")) == LINES_PER_MINUTE
    assert logged(logs, "agent.stderr_dropped", "lines") == [1000 - LINES_PER_MINUTE]
