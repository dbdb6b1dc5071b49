"""The state of the bridge, its channels and its agents."""

import time

from adapters.console.context import RequestContext
from adapters.console.panels.panel import Panel
from bridge.model import Json


async def _load(context: RequestContext) -> Json:
    status = await context.host.status()
    problems = status["problems_by_language"][context.host.language]
    return {"status": status | {"problems": problems}, "now": time.time()}


STATUS = Panel("status", "status", _load, is_live=True)
