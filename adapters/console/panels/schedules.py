"""Everyone's schedules, and cancelling them."""

from aiohttp import web

from adapters.console.context import RequestContext
from adapters.console.panels.panel import Panel
from adapters.console.refusal import Refusal
from bridge.model import Json


async def _load(context: RequestContext) -> Json:
    return {"schedules": context.host.schedules()}


async def cancel(context: RequestContext) -> web.Response:
    if not await context.host.cancel_schedule(int(context.request.match_info["schedule"])):
        raise Refusal.not_found()
    return web.Response(status=204)


SCHEDULES = Panel("schedules", "schedules", _load, is_live=True)
