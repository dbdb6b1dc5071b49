import asyncio
from types import SimpleNamespace

import pytest

from bridge.agents.protocol import AgentStatus
from bridge.app.health import HealthWatch
from tests.support.core import pass_time, run_ready_tasks


@pytest.mark.parametrize(("is_stopping", "alerts"), [(False, 1), (True, 0)])
async def test_an_agent_that_stops_with_the_bridge_raises_no_alert(rig, is_stopping, alerts):
    rig.agent.status = lambda: AgentStatus("stopped")
    status = SimpleNamespace(
        is_stopping=is_stopping,
        faults=list,
        link_of=lambda channel: channel.status(),
        free_bytes=lambda: asyncio.sleep(0, 1 << 40),
    )
    watch = HealthWatch(rig.store, rig.channels, rig.agents, status, rig.core.alerts, lambda: rig.settings)
    watching = asyncio.create_task(watch.run())
    await run_ready_tasks()
    await pass_time(3)
    watching.cancel()
    assert len(await rig.unread()) == alerts
