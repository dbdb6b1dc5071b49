import pytest
import uvloop

from tests.support.channel import Rig


def pytest_asyncio_loop_factories():
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture
async def rig(dingtalk, tmp_path):
    rig = Rig(dingtalk, tmp_path)
    yield rig
    await rig.close()
    assert dingtalk.violations == []
