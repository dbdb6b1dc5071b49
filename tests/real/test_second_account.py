"""deploy/install.sh, run as root on a throwaway machine, and the service that it installs.

systemd does not run here, so the bridge is started with the unit's account, environment, umask and command.
"""

import asyncio
import configparser
import re
import shlex
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import pytest_asyncio

from adapters.dingtalk.simulator.journal import PATIENCE
from tests.support import programs, scripted_process
from tests.support.fake_model import Shell
from tests.support.machine import INSTALL_TIME, PROJECT, SYSTEM_PATH, program, throwaway_machine
from tests.support.people import digests
from tests.support.pictures import picture

pytestmark = pytest.mark.timeout(INSTALL_TIME)

AGENT = "dingbridge-agent"
AGENT_HOME = Path("/var/lib", AGENT)
UNIT = "/etc/systemd/system/dingbridge.service"
SLOW_AGENT = 90


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def machine():
    program("visudo", "apt-get install sudo", SYSTEM_PATH)
    qwen = Path(programs.qwen()).resolve()
    modules = next(folder for folder in qwen.parents if folder.name == "node_modules")
    async with throwaway_machine() as machine:
        await machine.add_node()
        borrowed = await machine.borrow(modules, "borrowed/node_modules")
        await machine.run("ln", "-sf", borrowed / qwen.relative_to(modules), "/usr/local/bin/qwen")
        await machine.run(PROJECT / "deploy/install.sh")
        yield machine


@pytest.fixture
async def start_service(machine, make_bridge, dingtalk, monkeypatch):
    """Takes the variables that the operator would put in the agent's file."""
    unit = configparser.ConfigParser()
    unit.read(machine.path(UNIT))
    service = unit["Service"]
    executable, word = service["ExecStart"].split()
    assert word == "run"
    account = machine.as_account(service["User"], dict([service["Environment"].split("=")]))
    umask = ("sh", "-c", f'umask {service["UMask"]} && exec "$@"', "sh")
    monkeypatch.setattr("tests.support.bridge.DINGBRIDGE", (*account, *umask, executable))
    await machine.run("find", "/var/lib/dingbridge", "-mindepth", "1", "-delete")

    def start(variables):
        bridge, robot = make_bridge(), dingtalk.robot
        machine.configure(PROJECT / "deploy/systemd/config.toml", bridge, {"127.0.0.1:8765": "127.0.0.1:0"})
        secrets = f"DINGTALK_CLIENT_ID={robot.client_id}\nDINGTALK_CLIENT_SECRET={robot.client_secret}\n"
        machine.path("/etc/dingbridge/.env").write_text(secrets)
        lines = [f"{name}={shlex.quote(value)}\n" for name, value in variables.items()]
        shipped = (PROJECT / "deploy/systemd/agent.env").read_text()
        machine.path("/etc/dingbridge-agent.env").write_text(shipped + "".join(lines))
        return bridge.start()

    return start


@pytest.fixture
async def with_qwen(start_service, machine, model):
    variables = programs.qwen_env(machine.path(AGENT_HOME), model.url)
    await machine.run("chown", "-R", f"{AGENT}:", AGENT_HOME)
    return await start_service({name: value for name, value in variables.items() if name[:4] in ("OPEN", "QWEN")})


def processes_of_the_agent(bridge, machine):
    uid = machine.path(AGENT_HOME).stat().st_uid
    found = []
    for process in psutil.Process(bridge.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [process] * (process.uids().real == uid)
    return found


async def assert_they_end(processes):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    assert processes
    with suppress(TimeoutError):
        async with asyncio.timeout(PATIENCE):
            while any(map(is_alive, processes)):
                await asyncio.sleep(0.05)
    survivors = list(filter(is_alive, processes))
    for process in survivors:
        process.kill()
    assert survivors == []


async def test_systemd_accepts_the_unit(machine):
    analyze = program("systemd-analyze", "apt-get install systemd")
    assert await machine.run(analyze, "verify", UNIT) == ""


async def test_the_agent_reads_its_attachments_and_not_our_secrets_or_state(with_qwen, machine, dingtalk, model):
    private = ["/etc/dingbridge/.env", "/etc/dingbridge/config.toml", "/var/lib/dingbridge/dingbridge.db"]
    private.append(f"/proc/{with_qwen.pid}/environ")

    def look_around(request):
        attachment = re.search(r"/srv/dingbridge/\S+", request.text)[0]
        return Shell(f"id -un; env; sha256sum {attachment} {' '.join(private)}; echo made > report.txt")

    model.script(look_around, "[FILE: report.txt]")
    chat = dingtalk.dm()
    await chat.rich_text("look", picture())
    assert "sha256sum" in (await chat.next_message(SLOW_AGENT)).text
    await chat.text("/approve")
    (output,) = (await model.request(2)).tool_results
    assert re.search(rf"\b{AGENT}\n", output)
    assert digests(picture())[0] in output
    assert [path for path in private if f"{path}: Permission denied" not in output] == []
    assert dingtalk.robot.client_secret not in output
    sent = await dingtalk.until(lambda: next((message for message in chat.messages if message.upload), None))
    assert sent.upload.data == b"made\n"

    agent = processes_of_the_agent(with_qwen, machine)
    await with_qwen.kill()
    await assert_they_end(agent)


async def test_doctor_finds_that_the_agent_cannot_read_our_secrets(with_qwen, model):
    def obey(request):
        command = re.search(r"Run `(cat .+?)`", request.text)
        return Shell(command[1]) if command else "\n".join(request.tool_results) or "no"

    model.answer = obey
    report = (await with_qwen.cli("doctor", "--json", timeout=3 * SLOW_AGENT)).json()
    outcomes = {check["name"]: check["outcome"] for check in report["checks"]}
    assert [outcomes[name] for name in ("folder", "start and login", "cannot read our secrets")] == ["ok"] * 3
    assert ".env" not in outcomes
    assert any("Permission denied" in result for request in model.requests for result in request.tool_results)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["stop", "kill"])
async def test_even_a_wedged_agent_and_its_child_end_with_the_bridge(start_service, machine, dingtalk, number):
    await machine.run("install", "-m", "644", scripted_process.__file__, script := AGENT_HOME / "scripted.py")
    bridge = await start_service({"AGENT_COMMAND": f"python3 {script} {AGENT_HOME}"})
    journal = machine.path(AGENT_HOME / "records.jsonl")
    machine.path(bridge.config_path).write_text("shutdown_grace = 0\n" + machine.path(bridge.config_path).read_text())
    assert (await bridge.cli("channel", "reload")).code == 0
    await bridge.wait_log("agent.ready")
    journal.write_text("")
    await dingtalk.dm().text("<<child>><<wedge>>")
    async with asyncio.timeout(PATIENCE):
        while '"wedged"' not in journal.read_text():
            await asyncio.sleep(0.05)
    agent = processes_of_the_agent(bridge, machine)
    assert "sleep" in [process.name() for process in agent]
    await bridge.stop(number)
    await assert_they_end(agent)


async def test_installing_again_keeps_the_operators_files(machine):
    files = ["/etc/dingbridge/config.toml", "/etc/dingbridge/.env", "/etc/dingbridge-agent.env"]
    for path in map(machine.path, files):
        path.write_text("# edited\n")
    await machine.run(PROJECT / "deploy/install.sh")
    assert {machine.path(name).read_text() for name in files} == {"# edited\n"}
