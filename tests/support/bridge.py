"""The real `dingbridge run` process, between a simulator and the scripted agent.

    async def test_answers(start_bridge, dingtalk):
        bridge = await start_bridge({"channels": {"team": {"busy": "steer"}}}, agent_flags=["--no-images"])
        chat = dingtalk.dm()
        await chat.text("<<say hello>>")
        assert (await chat.next_message()).text == "hello"
        await bridge.wait_log("reply.sent", channel="team")
        assert (await bridge.cli("channel", "status", "--json")).json()

Overrides merge into `Bridge.config` table by table. None removes a key, and a table with another `type` replaces
the old one. By default everyone in the organisation and the group "cidGroup1==" are allowed.
"""

import asyncio
import json
import os
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import pytest

from adapters.dingtalk.simulator.journal import PATIENCE, Changes
from bridge.store.sqlite import read_once
from tests.support.scripted_agent import ScriptedAgent

DINGBRIDGE = (sys.executable, "-m", "bridge")
CONNECTIONS_PER_ROBOT = 2
# These tests need no bubblewrap. Those of workspaces remove these keys, to get the defaults.
IN_PLACE = {"workspace": "shared", "sandbox": False}

# A test that uses the `shared_bridge` fixture must run on that fixture's event loop.
shares_bridge = pytest.mark.asyncio(loop_scope="module")


def clean_environment(**extra):
    """Ours, without what would send the bridge through a proxy or to another config."""
    unwanted = {"http_proxy", "https_proxy", "all_proxy", "no_proxy", "ws_proxy", "wss_proxy", "dingbridge_config"}
    kept = {name: value for name, value in os.environ.items() if name.lower() not in unwanted}
    return kept | {name: str(value) for name, value in extra.items()}


def merged(table, overrides):
    if table.get("type") and overrides.get("type", table["type"]) != table["type"]:
        table = {}
    result = dict(table)
    for key, value in overrides.items():
        result[key] = merged(table.get(key, {}), value) if isinstance(value, dict) else value
    return {key: value for key, value in result.items() if value is not None}


def as_toml(table, path=()):
    """JSON's strings, numbers, booleans and lists are valid TOML."""

    def literal(value):
        return json.dumps(value, ensure_ascii=False, default=str)

    header = f"\n[{'.'.join(map(literal, path))}]\n" if path else ""
    values = [f"{literal(key)} = {literal(value)}\n" for key, value in table.items() if not isinstance(value, dict)]
    tables = [as_toml(value, (*path, key)) for key, value in table.items() if isinstance(value, dict)]
    return "".join([header, *values, *tables])


def channel_on(dingtalk, robot=None, **keys):
    """A `[channels.*]` table for one of the simulator's robots."""
    robot = robot or dingtalk.robot
    return {
        "type": "dingtalk",
        "agent": "main",
        "client_id": robot.client_id,
        "client_secret": robot.client_secret,
        "api_url": dingtalk.url,
        "oapi_url": dingtalk.oapi_url,
        "allow_users": ["*"],
        "merge_window": 3,
        "progress_after": 0,
        "allow_groups": ["cidGroup1=="],
        **keys,
    }


@dataclass(frozen=True)
class Finished:
    """A command that has run."""

    code: int
    stdout: str
    stderr: str

    def json(self):
        return json.loads(self.stdout)


async def run_command(*command, env=None, stdin="", cwd=None, timeout=60):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *map(str, command), stdin=pipe, stdout=pipe, stderr=pipe, env=env or clean_environment(), cwd=cwd
    )
    try:
        stdout, stderr = await asyncio.wait_for(process.communicate(stdin.encode()), timeout)
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    return Finished(process.returncode, stdout.decode(), stderr.decode())


class Bridge(Changes):
    """`logs` holds the events of every run so far, and `output` all that those runs wrote, line by line."""

    in_use: ClassVar[list["Bridge"]] = []

    def __init__(self, dingtalk, overrides=None, *, agent_flags=(), env=None, program=None):
        super().__init__()
        self._program = program
        # Not under pytest's tmp_path, which is too long for the admin socket's address.
        self.folder = Path(tempfile.mkdtemp(prefix="db-", dir="/tmp")).resolve()
        self.config_path = self.folder / "config.toml"
        self.state_dir = self.folder / "state"
        self.workspace = self.folder / "workspace"
        self.workspace.mkdir()
        self.dingtalk = dingtalk
        self.agent = ScriptedAgent(self.folder / "agent")
        self.env = clean_environment(**(env or {}))
        self.logs, self.output = [], []
        self.process = self.http_url = self._reader = None
        self._older_connections = 0
        self.config = {
            "state_dir": self.state_dir,
            "language": "en",
            "http": {"listen": "127.0.0.1:0"},
            "agents": {
                "main": {"type": "acp", "command": self.agent.command(*agent_flags), "cwd": self.workspace, **IN_PLACE}
            },
            "channels": {"team": channel_on(dingtalk)},
        }
        self.configure(overrides or {})
        self.in_use.append(self)

    def configure(self, overrides):
        """Rewrites the file. A running bridge sees that only on a reload."""
        self.config = merged(self.config, overrides)
        self.config_path.write_text(as_toml(self.config), encoding="utf-8")

    # The process

    async def launch(self):
        """Starts it and waits for nothing."""
        self._older_connections = len(self.dingtalk.connections)
        self.process = await asyncio.create_subprocess_exec(
            *(*(self._program or DINGBRIDGE), "run", "--config", str(self.config_path)),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            env=self.env,
            cwd=self.folder,
            limit=16 << 20,
        )
        self._reader = asyncio.create_task(self._read(self.process))
        self._reader.add_done_callback(lambda _: self.changed())

    async def start(self, connections=None):
        """Waits until it is ready and has that many Stream connections: by default, all that the config asks for."""
        runs = len(self.events("bridge.ready"))
        await self.launch()
        self.http_url = (await self.wait_log("bridge.ready", runs + 1)).get("http_url")
        wanted = self._configured_connections() if connections is None else connections
        await self.dingtalk.until(lambda: len(self._connections()) >= wanted)
        return self

    def _configured_connections(self):
        channels = self.config.get("channels", {}).values()
        robots = [each for each in channels if each["type"] == "dingtalk" and each.get("enabled", True)]
        return sum(each.get("connections", CONNECTIONS_PER_ROBOT) for each in robots)

    def _connections(self):
        return self.dingtalk.connections[self._older_connections :]

    async def _read(self, process):
        async for raw in process.stdout:
            line = raw.decode(errors="replace").rstrip("\n")
            self.output.append(line)
            with suppress(ValueError):
                if isinstance(event := json.loads(line), dict):
                    self.logs.append(event)
            self.changed()
        await process.wait()

    @property
    def pid(self):
        return self.process.pid

    def send_signal(self, number):
        with suppress(ProcessLookupError):
            self.process.send_signal(number)

    async def exited(self, timeout=PATIENCE):
        """Waits for the process to end and its output to be read. Returns the exit code."""
        await self.until(self._reader.done, timeout)
        return self.process.returncode

    async def stop(self, number=signal.SIGTERM, timeout=PATIENCE):
        """Returns the exit code, once the simulator has stopped pushing to its sockets."""
        theirs = self._connections()
        self.send_signal(number)
        code = await self.exited(timeout)
        if not any(other.dingtalk is self.dingtalk and other.is_running for other in self.in_use):
            await self.dingtalk.until(lambda: all(each.closed_at for each in theirs))
        return code

    async def kill(self):
        return await self.stop(signal.SIGKILL)

    async def restart(self, *, kill=False, connections=None):
        await (self.kill() if kill else self.stop())
        await self.start(connections)

    @property
    def is_running(self):
        return bool(self._reader) and not self._reader.done()

    async def close(self):
        """Ends it without a grace period, and removes its folder."""
        if self.is_running:
            self.send_signal(signal.SIGKILL)
            await self.exited()
        self.in_use.remove(self)
        shutil.rmtree(self.folder, ignore_errors=True)

    async def cli(self, *words, stdin="", timeout=60):
        """Runs `dingbridge WORDS --config ...` to its end."""
        command = (*DINGBRIDGE, *words, "--config", self.config_path)
        return await run_command(*command, env=self.env, stdin=stdin, cwd=self.folder, timeout=timeout)

    def serving_http(self):
        """Itself, if it is ready. Each run has a port of its own."""
        ready = self.events("bridge.ready", pid=self.pid) if self.is_running else []
        self.http_url = ready[-1]["http_url"] if ready else self.http_url
        return self if ready else None

    def read_state(self, work):
        return read_once(self.state_dir, work)

    # The log

    def events(self, event, /, **fields):
        wanted = {"event": event, **fields}.items()
        return [entry for entry in self.logs if all(entry.get(key) == value for key, value in wanted)]

    async def wait_log(self, event, count=1, /, *, timeout=PATIENCE, **fields):
        """The `count`th such event, once it exists. Fails at once if the process ends without it."""
        with suppress(TimeoutError):
            await self.until(lambda: len(self.events(event, **fields)) >= count or not self.is_running, timeout)
        found = self.events(event, **fields)
        ending = "" if self.is_running else "\n".join([f"; exit code {self.process.returncode}", *self.output[-15:]])
        assert len(found) >= count, f"logged {event} {fields} {len(found)} times{ending}"
        return found[count - 1]
