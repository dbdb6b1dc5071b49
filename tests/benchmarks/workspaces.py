"""What it costs to make a private workspace."""

import tempfile
import time
from pathlib import Path

from bridge.workspaces.options import Owner
from tests.benchmarks.contenders import Ours, Peer
from tests.benchmarks.report import Row
from tests.support import programs
from tests.support.bridge import CONNECTIONS_PER_ROBOT
from tests.support.projects import Site

_ANSWER = "The answer."
_SLOWER_START = 0.2
_BETWEEN_TEXTS = 0.3


async def _seconds(work):
    started = time.monotonic()
    await work
    return time.monotonic() - started


async def making(bench):
    """In this process. The bridge reads the project once, as it starts, and makes a workspace for each person."""
    for count in (1000,) if bench.is_quick else (1000, 100_000):
        with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
            site = Site(Path(folder), sandbox=True)
            site.git("config", "--global", "gc.auto", "0")
            site.commit({f"part{n // 100}/file{n}.py": f"value = {n}\n" * 50 for n in range(count)})
            site.git("repack", "-adq")
            workspaces = site.workspaces()
            yield Row(f"Reading a project of {count:,} files, once", [[await _seconds(workspaces.read_project())]])
            made = [workspaces.get(Owner("team", "", f"person{n}")) for n in range(bench.rounds(3))]
            yield Row(f"Making a workspace of {count:,} files", [[await _seconds(each.prepare()) for each in made]])
            yield Row("... and its checkpoint after a turn", [[await _seconds(each.checkpoint()) for each in made]])


class _Sandboxed(Ours):
    def __init__(self, bench, model):
        env = programs.qwen_env(Path(tempfile.mkdtemp(dir=bench.folder)), model.url)
        agent = {"command": [programs.qwen(), "--acp"], "env": env, "workspace": None, "sandbox": None}
        super().__init__(bench.network, bench.folder, bench.program, {"agents": {"main": agent}})

    async def _settle(self):
        await self.dingtalk.connected(CONNECTIONS_PER_ROBOT, robot=self.robot)


class _PeerWithItsAgent(Peer):
    async def _launch(self):
        robot = {"clientId": self.robot.client_id, "clientSecret": self.robot.client_secret}
        channel = {"type": "dingtalk", "senderPolicy": "open", "cwd": str(self.workspace), **robot}
        env = self._qwen_env(self._model.url, {"channels": {"team": channel}})
        self._spawn(programs.qwen(), "channel", "start", "team", env=env)
