"""The processes that are measured: `dingbridge run` and Qwen Code's channel, each with a robot of its own."""

import asyncio
import itertools
import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.benchmarks import agent
from tests.benchmarks.samples import make_project
from tests.support import programs
from tests.support.bridge import CONNECTIONS_PER_ROBOT, IN_PLACE, as_toml, merged
from tests.support.console import TOKEN

AGENT = [sys.executable, "-I", "-S", agent.__file__]
# Qwen Code starts its agent by running its own entry file again with --acp.
_PEER_ENTRY = """\
if (process.argv.includes("--acp")) {{
  const [program, ...words] = {agent};
  process.exit((await import("node:child_process")).spawnSync(program, words, {{ stdio: "inherit" }}).status ?? 1);
}}
await (await import({cli})).runCliEntryPoint();
"""
_PEER_SETTLES = 1
_PROJECT_FILES = 100
# So that both bridges move the same bytes.
RAISED_LIMITS = dict.fromkeys(("picture_side", "picture_bytes", "turn_picture_bytes", "session_picture_bytes"), 10**8)
_numbers = itertools.count(1)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _of_each(processes, read):
    """Leaves out a process that ends meanwhile, as a git command does."""
    for process in processes:
        with suppress(psutil.NoSuchProcess, OSError):
            yield read(process)


class Contender:
    """One or more programs that together make a bridge. Its CPU and memory leave the agent out.

    Given a `FakeModel`, its agent is Qwen Code and its folder holds a project. With `daemon`, it uses `qwen serve`.
    One that is `beside` another has the same robot and project.
    """

    port = None

    def __init__(self, network, folder, model=None, daemon=False, beside=None):
        number = next(_numbers)
        self._model, self._daemon = model, daemon
        self.dingtalk = network.dingtalk
        self.robot = beside.robot if beside else self.dingtalk.add_robot(f"ding{number}")
        self.folder = folder / str(number)
        (self.folder / "workspace").mkdir(parents=True)
        self.workspace = beside.workspace if beside else self.folder / "workspace"
        if model and not beside:
            make_project(self.workspace, _PROJECT_FILES)
        self.log = self.folder / "output.log"
        self.log.touch()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.folder), **network.trust}
        self._trust = network.trust
        self._started = []
        self._connections, self._connections_before = [], 0

    def new_chat(self):
        return self.dingtalk.dm(f"user{next(_numbers)}", robot=self.robot)

    async def start(self):
        """Returns the seconds from starting it to its first Stream connection."""
        self.log.write_bytes(b"")
        started, self._connections_before = time.time(), len(self.dingtalk.connections)
        await self._launch()
        connecting = asyncio.ensure_future(self.dingtalk.until(self._new_connections, 90))
        while not (await asyncio.wait([connecting], timeout=1))[0]:
            if any(process.poll() is not None for process in self._started):
                connecting.cancel()
                raise RuntimeError("it ended before it connected")
        await self._settle()
        self._connections = self._new_connections()
        return self._connections[0].opened_at - started

    def _new_connections(self):
        newer = self.dingtalk.connections[self._connections_before :]
        return [each for each in newer if each.robot is self.robot and not each.closed_at]

    async def stop(self):
        for process in self._family():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        while self._started:
            self._started.pop().wait()
        await self.dingtalk.until(lambda: all(each.closed_at for each in self._connections))

    def _spawn(self, *command, env):
        with self.log.open("ab") as log:
            self._started.append(
                subprocess.Popen(command, env=env, cwd=self.workspace, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            )

    def _qwen_env(self, model_url, settings):
        return programs.qwen_env(self.folder / "home", model_url, settings) | self._trust

    def _spawn_daemon(self, port, *flags, settings=None):
        command = (programs.qwen(), "serve", "--port", str(port), "--workspace", self.workspace, *flags)
        self._spawn(*command, env=self._qwen_env(self._model.url, settings) | {"QWEN_SERVER_TOKEN": TOKEN})

    def _family(self):
        parents = [psutil.Process(each.pid) for each in self._started if each.returncode is None]
        return [*parents, *(child for parent in parents for child in parent.children(recursive=True))]

    def _own(self):
        commands = _of_each(self._family(), lambda each: (each, each.cmdline()))
        agents = {each for each, command in commands if {"--acp", agent.__file__} & set(command)}
        lineages = _of_each(self._family(), lambda each: (each, {each, *each.parents()}))
        return [each for each, lineage in lineages if not lineage & agents]

    def cpu_seconds(self):
        if sys.platform != "linux":
            return sum(_of_each(self._own(), lambda each: sum(each.cpu_times()[:2])))
        # The id of a process's CPU clock, which counts nanoseconds where /proc counts hundredths.
        return sum(_of_each(self._own(), lambda each: time.clock_gettime(~each.pid << 3 | 2)))

    def memory(self):
        return sum(_of_each(self._own(), lambda each: each.memory_info().rss))

    def memory_with_agents(self):
        return sum(_of_each(self._family(), lambda each: each.memory_full_info().pss))

    def peak_memory(self):
        """The most that it has held since it started. None where the system does not say."""
        if sys.platform != "linux":
            return None
        reports = (Path(f"/proc/{each.pid}/status").read_text() for each in self._own())
        return sum(int(re.search(r"VmHWM:\s*(\d+)", report)[1]) * 1024 for report in reports)


class Ours(Contender):
    """`overrides` merge into a config that sets what has no default, a free port and a console token.

    Qwen Code over ACP gets nothing more. Otherwise the picture limits are raised, and there is one shared workspace.
    """

    def __init__(self, network, folder, program, overrides=None, model=None, daemon=False, beside=None):
        super().__init__(network, folder, model, daemon, beside)
        self.port, self._daemon_port = free_port(), free_port()
        self._program, self._config = program, self.folder / "config.toml"
        back_end = {"type": "acp", "command": AGENT, "cwd": self.workspace, **IN_PLACE}
        limits = RAISED_LIMITS | {"session_pictures": 1000}
        if daemon:
            back_end = {"type": "daemon", "url": f"http://127.0.0.1:{self._daemon_port}", "token": TOKEN}
        elif model:
            self.qwen_env, limits = self._qwen_env(model.url, None), {}
            back_end = {
                "type": "acp",
                "command": [programs.qwen(), "--acp"],
                "cwd": self.workspace,
                "env": self.qwen_env,
            }
        channel = {
            "type": "dingtalk",
            "agent": "main",
            "client_id": self.robot.client_id,
            "client_secret": self.robot.client_secret,
            "api_url": self.dingtalk.url,
            "oapi_url": self.dingtalk.oapi_url,
            "allow_users": ["*"],
        }
        config = {
            "state_dir": self.folder / "state",
            "http": {"listen": f"127.0.0.1:{self.port}", "token": TOKEN},
            "agents": {"main": back_end},
            "channels": {"team": channel},
            "limits": limits,
        }
        config = merged(config, overrides or {})
        # The agent of a private workspace starts only with its first message.
        self._starts_its_agent = daemon or config["agents"]["main"].get("workspace") == "shared"
        self.state_dir = config["state_dir"]
        self._config.write_text(as_toml(config), encoding="utf-8")

    def command(self, *words):
        return [self._program, *words, "--config", self._config]

    async def _launch(self):
        if self._daemon:
            self._spawn_daemon(self._daemon_port)
        self._spawn(*self.command("run"), env=self.env)

    async def _settle(self):
        await self.dingtalk.until(lambda: len(self._new_connections()) >= CONNECTIONS_PER_ROBOT)
        async with asyncio.timeout(90):
            while self._starts_its_agent and '"agent.ready"' not in self.log.read_text():
                await asyncio.sleep(0.05)


class Peer(Contender):
    async def _launch(self):
        channel = {
            "type": "dingtalk",
            "clientId": self.robot.client_id,
            "clientSecret": self.robot.client_secret,
            "senderPolicy": "open",
            "cwd": str(self.workspace),
        }
        settings = {"channels": {"team": channel}}
        if self._daemon:
            self._spawn_daemon(free_port(), "--channel", "team", settings=settings)
        elif self._model:
            self._spawn(programs.qwen(), "channel", "start", "team", env=self._qwen_env(self._model.url, settings))
        else:
            self._spawn_with_our_agent(self.dingtalk.url, settings)

    def _spawn_with_our_agent(self, model_url, settings):
        cli, entry = Path(programs.qwen()).resolve().with_name("cli.js"), self.folder / "entry.mjs"
        entry.write_text(_PEER_ENTRY.format(agent=json.dumps(AGENT), cli=json.dumps(cli.as_uri())))
        self._spawn(programs.node(), entry, "channel", "start", "team", env=self._qwen_env(model_url, settings))

    async def _settle(self):
        """It drops what comes in the moment after its socket opens."""
        await asyncio.sleep(_PEER_SETTLES)
