import pytest

from tests.support.core import CoreRig


@pytest.fixture
async def start_core(tmp_path, open_engine):
    """Called again, it restarts on the same state. A test that expects a task to fail clears `failures`."""
    made = []

    async def start(*, before_start=lambda _rig: None, **settings):
        if made:
            await made[-1].close()
        made.append(CoreRig(tmp_path, open_engine(), **settings))
        before_start(made[-1])
        return await made[-1].start()

    yield start
    for rig in made:
        await rig.close()
    assert [failure for rig in made for failure in rig.failures] == []


@pytest.fixture
async def rig(start_core):
    return await start_core()
