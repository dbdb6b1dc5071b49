import asyncio
import os
import pty
import re
import shlex
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import aiohttp
import psutil
import pytest
from PIL import Image

from adapters.dingtalk.simulator.journal import Changes
from bridge.app.demo.agent import describe
from tests.support.bridge import DINGBRIDGE, clean_environment, run_command
from tests.support.scripted_agent import ScriptedAgent


@pytest.fixture
def env():
    """Gives the demo a temporary folder of its own, and checks that no file or process is left in it."""
    scratch = Path(tempfile.mkdtemp(prefix="db-", dir="/tmp"))
    yield clean_environment(TMPDIR=scratch)
    files = list(scratch.iterdir())
    shutil.rmtree(scratch)
    processes = [
        process
        for process in psutil.process_iter(["cmdline", "cwd"])
        if str(scratch) in f"{process.info['cmdline']} {process.info['cwd']}"
    ]
    assert (files, processes) == ([], [])


@pytest.fixture
def agent(tmp_path):
    return ScriptedAgent(tmp_path / "agent")


@pytest.fixture
def demo(env, tmp_path):
    return lambda *words: run_command(*DINGBRIDGE, "demo", *words, env=env, cwd=tmp_path)


class Terminal(Changes):
    def __init__(self):
        super().__init__()
        self.master, self.slave = pty.openpty()
        self.screen, self.process = b"", None
        asyncio.get_running_loop().add_reader(self.master, self._read)

    def _read(self):
        self.screen += os.read(self.master, 65536)
        self.changed()

    async def start(self, env, *words):
        ends = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        command = (*DINGBRIDGE, "demo", *words)
        self.process = await asyncio.create_subprocess_exec(*command, **ends, env=env, start_new_session=True)

    async def shows(self, pattern):
        return (await self.until(lambda: re.search(pattern, self.screen.decode(errors="replace"))))[0]

    def type(self, line):
        os.write(self.master, f"{line}\n".encode())

    async def interrupt(self):
        """As with Ctrl-C, the whole process group gets the signal."""
        os.killpg(self.process.pid, signal.SIGINT)
        return await self.process.wait()


@pytest.fixture
async def terminal(env):
    terminal = Terminal()
    yield terminal
    if terminal.process.returncode is None:
        await terminal.interrupt()
    print(terminal.screen.decode(errors="replace"))
    asyncio.get_running_loop().remove_reader(terminal.master)
    os.close(terminal.master)
    os.close(terminal.slave)


async def test_the_samples_are_described_in_order_the_long_one_in_parts_and_it_exits(demo, tmp_path):
    result = await demo()
    assert (result.code, result.stderr) == (0, ""), result.stdout
    assert re.findall(r"\d\. (\w+), .* mostly (\w+)\n", result.stdout) == [
        ("PNG", "red"),
        ("JPEG", "orange"),
        ("WEBP", "green"),
        ("PNG", "blue"),
        ("JPEG", "purple"),
    ]
    assert "I decoded 6 pictures in" in result.stdout
    assert re.findall(r"\(part (\d) of \[Image 6\]\)", result.stdout)[:2] == ["1", "2"]
    assert "http://" not in result.stdout
    assert list(tmp_path.iterdir()) == []


async def test_your_own_files_are_sent_and_a_bad_one_is_named(demo, tmp_path):
    Image.new("RGB", (321, 123), "yellow").save(tmp_path / "图 1.png", "JPEG")
    (tmp_path / "broken.png").write_text("not a picture")
    (tmp_path / "notes.txt").write_text("twelve bytes")
    result = await demo("图 1.png", "broken.png", "notes.txt", "--text", "看看")
    assert result.code == 0, result.stdout
    for pattern in (r"JPEG, 321 x 123, .* mostly yellow", r"Image 2.*not a picture", r"notes\.txt`: 12 bytes", "看看"):
        assert re.search(pattern, result.stdout), result.stdout


async def test_with_no_terminal_a_request_is_denied_and_the_whole_answer_printed_as_text(demo, agent):
    text = "<<ask rm -rf build>><<say \x1b]0;title\x07>><<big 400 100>><<say the end>>"
    result = await demo("--no-sandbox", "--agent", shlex.join(agent.command()), "--text", text)
    assert result.code == 0, result.stdout
    assert len(agent.prompts[0]["images"]) > 6
    assert re.search(r"wants to run.*rm -rf build: reject.*399 x.*the end.*came back", result.stdout, re.DOTALL)
    assert "\x1b" not in result.stdout


@pytest.mark.parametrize(
    ("flags", "text", "explanation"),
    [(["--broken"], "hello", "cannot find module"), ([], "<<empty>>", "gave no answer")],
    ids=["agent does not start", "agent says nothing"],
)
async def test_it_fails_and_says_why_when_no_answer_comes_back(demo, agent, flags, text, explanation):
    result = await demo("--no-sandbox", "--agent", shlex.join(agent.command(*flags)), "--text", text)
    assert (result.code, explanation in result.stdout, result.stderr) == (1, True, ""), result.stdout


async def test_your_own_agent_is_not_started_where_no_sandbox_can_be_made(demo, env, agent, tmp_path):
    env["PATH"] = str(tmp_path)
    result = await demo("--agent", shlex.join(agent.command()))
    assert (result.code, "add --no-sandbox" in result.stdout, agent.records()) == (1, True, [])


@pytest.mark.parametrize(
    "words", [["--agent", "no-such-agent --acp"], ["--agent", "'"], ["missing.png"], ["/dev/stdin"]], ids=str
)
async def test_a_mistake_in_the_arguments_is_a_usage_error(demo, words):
    result = await demo(*words)
    assert (result.code, "Error: Invalid value" in result.stderr) == (2, True)


async def test_on_a_terminal_it_stays_up_with_a_console_link_until_interrupted(terminal, env):
    await terminal.start(env)
    link = (await terminal.shows(r"http://127\.0\.0\.1:\d+/\S+\s")).strip()
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser, browser.post(link) as page:
        assert (page.status, "What do you see?" in await page.text()) == (200, True)
    terminal.type("hello")
    await terminal.shows("have no model")
    assert await terminal.interrupt() == 0
    assert b"Traceback" not in terminal.screen


async def test_on_a_terminal_you_settle_requests_and_once_exits(terminal, env, agent):
    await terminal.start(
        env, "--once", "--no-sandbox", "--agent", shlex.join(agent.command()), "--text", "<<ask make test>>"
    )
    await terminal.shows("Type your reply")
    terminal.type("/approve")
    await terminal.shows("make test: once")
    assert await terminal.process.wait() == 0


async def test_an_interrupt_before_the_answer_fails_and_leaves_nothing(terminal, env, agent):
    await terminal.start(env, "--no-sandbox", "--agent", shlex.join(agent.command()), "--text", "<<hold>>")
    await agent.wait("held")
    assert await terminal.interrupt() == 1


async def test_the_command_loads_without_the_bridge_or_its_libraries():
    code = "import sys, bridge.app.demo.command; print(*sys.modules)"
    loaded = set((await run_command(sys.executable, "-c", code)).stdout.split())
    assert "click" in loaded
    assert not loaded & {"asyncio", "aiohttp", "PIL", "pydantic", "structlog"}


def test_the_built_in_agent_admits_what_it_cannot_decode():
    assert describe("bm90IGEgcGljdHVyZQ==") == "could not be decoded"
