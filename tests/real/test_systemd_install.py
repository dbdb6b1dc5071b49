"""deploy/install.sh, run as root on a throwaway machine, and the service that it installs.

systemd does not run here, so the bridge is started with the unit's account, environment, umask and command.
"""

import asyncio
import configparser
import re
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

HOME = Path("/var/lib/dingbridge-home")
UNIT = "/etc/systemd/system/dingbridge.service"
SLOW_AGENT = 90


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def machine():
    program("bwrap", "apt-get install bubblewrap", SYSTEM_PATH)
    qwen = Path(programs.qwen()).resolve()
    modules = next(folder for folder in qwen.parents if folder.name == "node_modules")
    async with throwaway_machine() as machine:
        await machine.add_node()
        borrowed = await machine.borrow(modules, "borrowed/node_modules")
        await machine.run("ln", "-sf", borrowed / qwen.relative_to(modules), "/usr/local/bin/qwen")
        await machine.run(PROJECT / "deploy/install.sh")
        yield machine


@pytest.fixture
async def start_service(machine, make_bridge, dingtalk, model, monkeypatch):
    """Takes replacements for the shipped config."""
    unit = configparser.ConfigParser()
    unit.read(machine.path(UNIT))
    service = unit["Service"]
    executable, word = service["ExecStart"].split()
    assert word == "run"
    account = machine.as_account(service["User"], dict([service["Environment"].split("=")]))
    umask = ("sh", "-c", f'umask {service["UMask"]} && exec "$@"', "sh")
    monkeypatch.setattr("tests.support.bridge.DINGBRIDGE", (*account, *umask, executable))
    await machine.run("find", "/var/lib/dingbridge", "-mindepth", "1", "-delete")

    def start(replacements):
        bridge, robot = make_bridge(), dingtalk.robot
        replacements = {"127.0.0.1:8765": "127.0.0.1:0", **replacements}
        machine.configure(PROJECT / "deploy/systemd/config.toml", bridge, replacements)
        secrets = (PROJECT / "deploy/systemd/bridge.env").read_text()
        values = {"_ID=": robot.client_id, "_SECRET=": robot.client_secret, "_KEY=": "fake", "_URL=": model.url}
        for ending, value in values.items():
            secrets = secrets.replace(ending, ending + value)
        machine.path("/etc/dingbridge/.env").write_text(secrets)
        return bridge.start()

    return start


@pytest.fixture
async def with_qwen(start_service, machine, model):
    variables = programs.qwen_env(machine.path(HOME), model.url)
    del variables["QWEN_CODE_NO_RELAUNCH"]  # The shipped config sets it.
    await machine.run("chown", "-R", "dingbridge:", HOME)
    quiet = "".join(f'env.{name} = "{value}"\n' for name, value in variables.items() if name.startswith("QWEN"))
    return await start_service({"env.OPENAI_MODEL": f"{quiet}env.OPENAI_MODEL"})


def children_of(bridge):
    return psutil.Process(bridge.pid).children(recursive=True)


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
        attachment = re.search(r"/\S+/\.dingbridge/\S+", request.text)[0]
        return Shell(f"id -un; env; sha256sum {attachment} {' '.join(private)}; echo made > report.txt")

    model.script(look_around, "[FILE: report.txt]")
    chat = dingtalk.dm()
    await chat.rich_text("look", picture())
    assert "sha256sum" in (await chat.next_message(SLOW_AGENT)).text
    await chat.text("/approve")
    (output,) = (await model.request(2)).tool_results
    assert re.search(r"\bdingbridge\n", output)
    assert digests(picture())[0] in output
    assert [path for path in private if f"{path}: No such file" not in output] == []
    assert dingtalk.robot.client_secret not in output
    sent = await dingtalk.until(lambda: next((message for message in chat.messages if message.upload), None))
    assert sent.upload.data == b"made\n"

    agent = children_of(with_qwen)
    await with_qwen.kill()
    await assert_they_end(agent)


async def test_doctor_finds_that_the_agent_cannot_read_our_secrets(with_qwen):
    report = (await with_qwen.cli("doctor", "--json", timeout=3 * SLOW_AGENT)).json()
    outcomes = {check["name"]: check["outcome"] for check in report["checks"]}
    assert {outcomes[name] for name in ("folder", "sandbox", "start and login", "cannot read our secrets")} == {"ok"}
    assert ".env" not in outcomes


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["stop", "kill"])
async def test_even_a_wedged_agent_and_its_child_end_with_the_bridge(start_service, machine, dingtalk, number):
    await machine.run("install", "-d", "-o", "dingbridge", folder := Path("/srv/scripted"))
    await machine.run("install", "-m", "644", scripted_process.__file__, folder)
    await machine.run("install", "-o", "dingbridge", "/dev/null", folder / "records.jsonl")
    journal = machine.path(folder / "records.jsonl")
    scripted = f'["python3", "{folder}/scripted_process.py", "{folder}"]\nallow_write = ["{folder}"]'
    bridge = await start_service(
        {'["qwen", "--acp", "--approval-mode", "default"]': scripted, "[http]": "shutdown_grace = 0\n[http]"}
    )
    await dingtalk.dm().text("<<child>><<wedge>>")
    async with asyncio.timeout(PATIENCE):
        while '"wedged"' not in journal.read_text():
            await asyncio.sleep(0.05)
    agent = children_of(bridge)
    assert "sleep" in [process.name() for process in agent]
    await bridge.stop(number)
    await assert_they_end(agent)


async def test_installing_again_keeps_the_operators_files(machine):
    files = ["/etc/dingbridge/config.toml", "/etc/dingbridge/.env"]
    for path in map(machine.path, files):
        path.write_text("# edited\n")
    await machine.run(PROJECT / "deploy/install.sh")
    assert {machine.path(name).read_text() for name in files} == {"# edited\n"}
