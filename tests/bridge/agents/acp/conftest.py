import os

import pytest
from structlog.testing import capture_logs

from bridge.agents.acp.bridge import AcpBridge
from bridge.agents.protocol import SessionSpec
from bridge.settings import AcpSettings
from tests.support.agent_turns import launcher
from tests.support.scripted_agent import ScriptedAgent


@pytest.fixture
def agent(tmp_path):
    return ScriptedAgent(tmp_path / "agent")


@pytest.fixture
def logs():
    with capture_logs() as logs:
        yield logs
    assert not [entry for entry in logs if entry["event"] == "task.failed"]


@pytest.fixture
async def start(agent, tmp_path, logs):
    """Starts a back end on the scripted agent with those flags and settings."""
    started = []

    def start(*flags, environment=None, on_unprompted=None, **settings):
        settings = AcpSettings(**{"command": agent.command(*flags), "cwd": tmp_path, **settings})
        environment = environment or {"PATH": os.environ["PATH"]}
        started.append(AcpBridge("main", settings, launcher(settings.command, settings.cwd, environment)))
        started[-1].start(on_unprompted)
        return started[-1]

    yield start
    for backend in started:
        await backend.close()


@pytest.fixture
async def backend(start):
    return start()


@pytest.fixture
async def session(backend):
    return await backend.open_session(SessionSpec())
