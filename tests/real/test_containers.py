"""The Dockerfile and the compose example, as far as they can be tried without a Docker engine.

No image is built. Its steps run on a throwaway machine, whose Python and Node stand in for the base images.
"""

import asyncio
import json
import re
from dataclasses import dataclass, field

import psutil
import pytest

from tests.support import programs
from tests.support.bridge import run_command
from tests.support.fake_model import SeenImage, Shell
from tests.support.machine import INSTALL_TIME, PROJECT, SYSTEM_PATH, program, throwaway_machine
from tests.support.pictures import picture

DOCKERFILE, COMPOSE = PROJECT / "Dockerfile", PROJECT / "deploy/compose.yaml"
SLOW_AGENT = 90


def steps_for(agent):
    """The instructions of the stages that the image needs with that build argument, as (name, rest) pairs."""
    text = re.sub(r"(?m)^#.*\n|\\\n", "", DOCKERFILE.read_text()).replace("${AGENT}", agent)
    stages = re.split(r"(?m)^FROM ", text)[1:]
    needed = [stages.pop()]
    for stage in reversed(stages):
        name = stage.split()[2]
        if any(later.split()[0] == name or f"--from={name} " in later for later in needed):
            needed.insert(0, stage)
    return [tuple(line.split(maxsplit=1)) for stage in needed for line in f"FROM {stage}".splitlines() if line]


@dataclass
class Image:
    variables: dict = field(default_factory=lambda: {"PATH": SYSTEM_PATH})
    settings: dict = field(default_factory=lambda: {"WORKDIR": "/"})

    def command(self, instruction):
        return json.loads(re.search(r"\[.*\]", self.settings[instruction])[0])

    def entering(self, machine, variables):
        account = self.settings["USER"].partition(":")[0]
        return machine.as_account(account, self.variables | variables, self.settings["WORKDIR"])


async def carry_out(steps, machine):
    """The stages share one file system, so a copy between them only has to find its source, at the same path."""
    image, context = Image(), (PROJECT / ".dockerignore").read_text().split()
    for name, rest in steps:
        *sources, target = rest.split()
        if name == "RUN" and rest.startswith("apt-get"):  # It would change the real /usr.
            await machine.run("dpkg", "--status", *rest.partition("--no-install-recommends")[2].split())
        elif name == "RUN":
            await machine.run("sh", "-c", rest, cwd=image.settings["WORKDIR"], **image.variables)
        elif name == "COPY" and sources[0].startswith("--from="):
            assert sources[1:] == [target]
            await machine.run("test", "-e", target)
        elif name == "COPY":
            assert {f"!{source}" for source in sources} <= set(context)
            await machine.run("cp", "-R", *(PROJECT / each for each in sources), target, cwd=image.settings["WORKDIR"])
        elif name == "ENV":
            variable, value = rest.split("=")
            image.variables[variable] = value.replace("$PATH", image.variables["PATH"])
        else:
            image.settings[name] = rest
            if name == "WORKDIR":
                await machine.run("mkdir", "-p", rest)
    return image


async def compose_config(variables):
    """Compose's own reading of the file, with the example's variables and these on top."""
    compose = program("docker-compose", "micromamba install -c conda-forge docker-compose")
    files = ("--file", COMPOSE, "--env-file", PROJECT / "deploy/compose/env.example")
    env = {"PATH": SYSTEM_PATH, **variables}
    return await run_command(compose, *files, "config", "--format", "json", env=env)


@pytest.fixture
async def services(dingtalk, model):
    variables = {
        "DINGTALK_CLIENT_ID": dingtalk.robot.client_id,
        "DINGTALK_CLIENT_SECRET": dingtalk.robot.client_secret,
        "QWEN_SERVER_TOKEN": "daemon-test-token",
        "OPENAI_API_KEY": "model-test-key",
        "OPENAI_BASE_URL": model.url,
    }
    done = await compose_config(variables)
    assert (done.code, done.stderr) == (0, "")
    return done.json()["services"]


async def test_the_dockerfile_passes_a_linter_that_can_fail(tmp_path):
    programs.node()
    linter = program("dockerfile-utils", "npm install --global dockerfile-utils")
    done = await run_command(linter, "lint", DOCKERFILE)
    assert (done.code, done.stdout.strip()) == (0, "")
    (tmp_path / "Dockerfile").write_text(DOCKERFILE.read_text().replace("--interval", "--intervals"))
    assert (await run_command(linter, "lint", tmp_path / "Dockerfile")).code == 1


def test_only_the_build_argument_brings_in_qwen_code():
    assert "\nARG AGENT=none\n" in DOCKERFILE.read_text()
    assert not any("qwen" in rest or "node" in rest for _, rest in steps_for("none"))


async def test_compose_keeps_our_secrets_and_state_from_the_daemon(services, dingtalk):
    bridge, qwen = services["bridge"], services["qwen"]
    ours, theirs = ({(each["source"], each["target"]) for each in service["volumes"]} for service in (bridge, qwen))
    assert ours & theirs == {("workspace", "/srv/workspace")}
    assert {source for source, _ in theirs} == {"workspace", "qwen-home"}
    assert dingtalk.robot.client_secret not in json.dumps(qwen)
    assert ("ports" in qwen, [port["host_ip"] for port in bridge["ports"]]) == (False, ["127.0.0.1"])
    unfilled = await compose_config({})
    assert unfilled.code != 0
    assert "is missing a value" in unfilled.stderr


@pytest.mark.timeout(2 * INSTALL_TIME)
async def test_the_install_steps_give_a_bridge_and_a_daemon_that_work_together(
    services, make_bridge, stopped_daemon, dingtalk, model, monkeypatch
):
    qwen, port = services["qwen"], str(stopped_daemon.port)

    def on_loopback(words):
        return [word.replace("0.0.0.0", "127.0.0.1").replace("4170", port) for word in words]

    async with throwaway_machine() as machine:
        await machine.add_node()
        image = await carry_out(steps_for(qwen["build"]["args"]["AGENT"]), machine)
        quiet = programs.qwen_env(machine.path("/home/dingbridge"), model.url)
        await machine.run("chown", "-R", "dingbridge:", "/home/dingbridge")
        in_qwen = image.entering(machine, {name: quiet[name] for name in quiet if "QWEN" in name} | qwen["environment"])
        in_bridge = image.entering(machine, services["bridge"]["environment"])
        assert (await run_command(*in_qwen, "qwen", "--version")).stdout.strip() == programs.QWEN_VERSION

        daemon_check = (*in_qwen, *on_loopback(qwen["healthcheck"]["test"][1:]))
        assert (await run_command(*daemon_check)).code == 1
        daemon = await asyncio.create_subprocess_exec(*in_qwen, *qwen["entrypoint"], *on_loopback(qwen["command"]))
        bridge = make_bridge()
        try:
            async with asyncio.timeout(SLOW_AGENT):
                while (await run_command(*daemon_check)).code:
                    assert daemon.returncode is None
            addresses = {"0.0.0.0:8765": "127.0.0.1:0", "qwen:4170": f"127.0.0.1:{port}"}
            machine.configure(PROJECT / "deploy/compose/config.toml", bridge, addresses)
            bridge_check = (*in_bridge, *image.command("HEALTHCHECK"))
            assert (await run_command(*bridge_check)).code == 1
            assert image.command("CMD") == ["run"]
            monkeypatch.setattr("tests.support.bridge.DINGBRIDGE", (*in_bridge, *image.command("ENTRYPOINT")))
            await bridge.start()

            model.script(lambda request: Shell("ls " + re.search(r"/srv/workspace/\S+", request.text)[0]), "seen")
            await dingtalk.dm().rich_text("look", picture())
            assert (await dingtalk.next_message(SLOW_AGENT)).text == "seen"
            asked, listed = model.requests
            assert asked.images == [SeenImage.of(picture(), "image/png")]
            assert "Exit Code: 0" in listed.tool_results[0]
            assert (await run_command(*bridge_check)).code == 0
            assert psutil.Process(bridge.pid).uids().real != 0
            assert machine.path(image.settings["VOLUME"] + "/dingbridge.db").exists()
            assert await bridge.stop() == 0
        finally:
            if daemon.returncode is None:
                daemon.terminate()
            await daemon.wait()
