"""Fixtures for tests that use the simulator or the real process. `tests.support.bridge` shows their use."""

import pytest
import pytest_asyncio

from adapters.dingtalk.simulator import Simulator
from bridge.store.sqlite import SqliteEngine
from tests.support.bridge import Bridge

LOG_LINES_SHOWN = 200


@pytest.fixture
async def dingtalk():
    async with Simulator() as simulator:
        yield simulator


@pytest.fixture
async def make_bridge(dingtalk):
    """Makes a `Bridge` that is configured but not started. It is on `dingtalk`, unless `on` is another simulator."""
    made = []

    def make(overrides=None, *, on=dingtalk, **options):
        made.append(Bridge(on, overrides, **options))
        return made[-1]

    yield make
    for bridge in made:
        await bridge.close()


@pytest.fixture
def start_bridge(make_bridge):
    async def start(overrides=None, *, connections=None, **options):
        return await make_bridge(overrides, **options).start(connections)

    return start


@pytest.fixture
async def bridge(start_bridge):
    return await start_bridge()


@pytest.fixture(scope="session")
def postgres():
    """Only tests that are marked `slow` may use it, since `make test` needs no server."""
    from tests.support.postgres import Postgres

    server = Postgres()
    yield server
    server.close()


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def open_engine(request, tmp_path):
    """Runs a test on both stores. Each call opens the same state again, for `Database` or `Store`."""
    if request.param == "sqlite":
        return lambda: SqliteEngine(tmp_path)
    from tests.support.postgres import engine_opener

    return engine_opener(request.getfixturevalue("postgres").emptied_database(), tmp_path)


@pytest.fixture
async def make_cluster(dingtalk, postgres):
    """Makes a `Cluster` with no node yet, on an empty database."""
    from tests.support.nodes import Cluster

    made = []

    def make(overrides=None, **options):
        made.append(Cluster(dingtalk, postgres.new_database(), overrides, **options))
        return made[-1]

    yield make
    for cluster in made:
        await cluster.close()


@pytest.fixture
def start_nodes(make_cluster):
    return lambda *names, overrides=None, **options: make_cluster(overrides, **options).add(*names)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_bridge(request):
    """One bridge for a module's tests, with the module's `BRIDGE_CONFIG` as overrides and its own `.dingtalk`.

    Mark those tests `shares_bridge`, give each its own user, and keep them together: the simulator stands still
    while any other test runs.
    """
    async with Simulator() as simulator:
        bridge = Bridge(simulator, getattr(request.module, "BRIDGE_CONFIG", None))
        try:
            yield await bridge.start()
        finally:
            await bridge.close()


def pytest_collection_modifyitems(items):
    """The slow files start first, so that no worker is left with one at the end."""
    items.sort(key=lambda item: item.path.parent.name != "e2e")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        for bridge in Bridge.in_use:
            report.sections.append(("dingbridge log", "\n".join(bridge.output[-LOG_LINES_SHOWN:])))
    return report
