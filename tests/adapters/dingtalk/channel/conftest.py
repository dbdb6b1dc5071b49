import pytest

from tests.support.channel import Rig


@pytest.fixture
async def rig(dingtalk, tmp_path):
    rig = Rig(dingtalk, tmp_path)
    yield rig
    await rig.close()
    assert dingtalk.violations == []
