import pytest

from tests.support.console import Console
from tests.support.scripted_daemon import ScriptedDaemon


@pytest.fixture
def console(shared_bridge):
    return Console(shared_bridge)


@pytest.fixture
async def daemon(tmp_path):
    async with ScriptedDaemon(tmp_path) as daemon:
        yield daemon
