"""Fixtures for real agents and a real browser. A missing program fails the tests that need it."""

from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import programs
from tests.support.fake_model import FakeModel


@dataclass(frozen=True)
class AcpAgent:
    """The values of an `[agents.*]` table of type "acp"."""

    command: list[str]
    cwd: Path
    env: dict[str, str]


@pytest.fixture
async def model():
    async with FakeModel() as model:
        yield model


@pytest.fixture
def agent_workspace(tmp_path):
    folder = tmp_path / "agent-workspace"
    folder.mkdir()
    return folder


@pytest.fixture
def qwen_acp(tmp_path, agent_workspace, model):
    return AcpAgent([programs.qwen(), "--acp"], agent_workspace, programs.qwen_env(tmp_path / "qwen-home", model.url))


@pytest.fixture
def opencode_acp(tmp_path, agent_workspace, model):
    env = programs.opencode_env(tmp_path / "opencode-home", model.url)
    return AcpAgent([programs.opencode(), "acp"], agent_workspace, env)


@pytest.fixture
async def stopped_daemon(tmp_path, model):
    """A `QwenDaemon` that the test starts itself."""
    daemon = programs.QwenDaemon(tmp_path / "daemon", model.url)
    yield daemon
    await daemon.kill()


@pytest.fixture
async def daemon(stopped_daemon):
    await stopped_daemon.start()
    return stopped_daemon


@pytest.fixture
async def browser():
    async with programs.headless_chromium() as browser:
        yield browser
