"""What private workspaces and the sandbox cost: making one, and a text to real Qwen Code inside one."""

import asyncio
import tempfile
import time
from pathlib import Path
from statistics import median

from bridge.agents.acp.bridge import AcpBridge
from bridge.agents.protocol import SessionSpec
from bridge.app.logs import LevelFilter, configure_logging
from bridge.settings import AcpSettings
from bridge.workspaces.options import Owner
from tests.benchmarks.bench import PATIENCE, interleaved
from tests.benchmarks.contenders import Ours, Peer
from tests.benchmarks.network import NO_DELAY, OFFICE_LINK
from tests.benchmarks.report import Row
from tests.support import programs
from tests.support.agent_turns import launcher, run_turn
from tests.support.bridge import CONNECTIONS_PER_ROBOT
from tests.support.fake_model import FakeModel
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


async def _answer_time(chat):
    await asyncio.sleep(_BETWEEN_TEXTS)
    push = await chat.text("Hello")
    while _ANSWER not in (await chat.next_message(PATIENCE)).text:
        pass
    return time.time() - push.sent_at


async def _start_alone(bench, model):
    """Qwen Code from its start to its first answer, with no chat, workspace or sandbox."""
    home, folder = (Path(tempfile.mkdtemp(dir=bench.folder)) for _ in range(2))
    command, started = [programs.qwen(), "--acp"], time.monotonic()
    launch = launcher(command, folder, programs.qwen_env(home, model.url))
    backend = AcpBridge("main", AcpSettings(command=command, cwd=folder), launch)
    try:
        await run_turn(backend, await backend.open_session(SessionSpec()), "Hello")
        return time.monotonic() - started
    finally:
        await backend.close()


async def sandboxed(bench):
    """Timed to the answer in the chat, with default settings and a model that answers at once."""
    configure_logging(LevelFilter("critical"))  # One back end runs in this process, and would log into the table.
    async with FakeModel() as model:
        model.answer = _ANSWER
        both = [_Sandboxed(bench, model)]
        both += [_PeerWithItsAgent(bench.network, bench.folder, model)] if bench.has_peer else []
        try:
            for each in both:
                await each.start()
            bench.network.set_link(OFFICE_LINK)
            chats = {each: each.new_chat() for each in both}
            times = await interleaved(both, bench.rounds(15), lambda each: _answer_time(chats[each]), warm_ups=2)
            yield Row("A text to a running agent, office link", times, ratio=0.8)
            bench.network.set_link(NO_DELAY)
            ours, alone = [], []
            for _ in range(bench.rounds(5)):
                await (chat := both[0].new_chat()).text("/diff")  # Makes the workspace, and starts no agent.
                await chat.next_message(PATIENCE)
                ours.append(await _answer_time(chat))
                alone.append(await _start_alone(bench, model))
            yield Row("Qwen Code alone, from its start to its answer", [alone])
            yield Row("A text to a workspace whose agent must start", [ours], under=median(alone) + _SLOWER_START)
        finally:
            bench.network.set_link(NO_DELAY)
            for each in both:
                await each.stop()


WORKLOADS = [making, sandboxed]
