import pytest

from tests.support.schedules import Clock


@pytest.fixture
def clock():
    return Clock("2030-03-01 10:00")


@pytest.fixture
def start(start_core, clock):
    """As `start_core`, on the test's clock. Nothing fires until the test calls `look`."""

    async def start(**settings):
        rig = await start_core(before_start=clock.drive, **settings)
        await rig.core.after_configuring()
        return rig

    return start


@pytest.fixture
async def rig(start):
    return await start()
