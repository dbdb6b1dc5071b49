import pytest
import pytest_asyncio

from tests.contract.driver import drivers
from tests.contract.stage import staged

DRIVERS = drivers()
# `make test` has time for one platform's messages. There, test_together.py is the one case of the others.
QUICK = "dingtalk"


@pytest.fixture(
    scope="module", params=[pytest.param(name, marks=[] if name == QUICK else pytest.mark.slow) for name in DRIVERS]
)
def driver(request):
    return DRIVERS[request.param]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def stage(driver):
    """One bridge for a module's tests of one platform. Mark them `shares_bridge`."""
    async with driver() as platform, staged(platform) as stage:
        stage.bridge.configure({"log_level": "debug"})
        await stage.start()
        yield stage
