import pytest
import pytest_asyncio

from adapters.feishu.channel import FeishuChannel
from adapters.feishu.settings import FeishuSettings
from tests.contract.drivers.feishu import Driver
from tests.contract.stage import staged
from tests.support.channel import Rig


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def stage(request):
    """One real bridge for a module, with the module's `CHANNEL` as further keys."""
    async with Driver() as platform, staged(platform, **getattr(request.module, "CHANNEL", {})) as stage:
        stage.feishu = platform.feishu
        stage.person = lambda: platform.feishu.dm(stage.newcomer()[0])
        await stage.start()
        yield stage


@pytest.fixture
async def platform():
    async with Driver() as platform:
        yield platform


@pytest.fixture
def feishu(platform):
    return platform.feishu


@pytest.fixture
async def rig(platform, tmp_path):
    """The channel in this process, connected, with a recorder in the core's place."""
    rig = Rig(platform.feishu, tmp_path)
    rig.channel = FeishuChannel("team", FeishuSettings(agent="main", retry_delay=0.01, **platform.channel()), rig)
    await rig.channel.connect()
    await platform.connected()
    yield rig
    await rig.close()
