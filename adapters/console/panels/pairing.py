"""Requests for access, and approving them."""

from aiohttp import web

from adapters.console.context import RequestContext
from adapters.console.panels.panel import Panel
from adapters.console.refusal import Refusal
from bridge.model import Json


async def _load(context: RequestContext) -> Json:
    return {"requests": context.host.access_requests()}


async def approve(context: RequestContext) -> web.Response:
    code, with_members = context.request.match_info["code"], context.request.query.get("members") == "true"
    request = next((each for each in context.host.access_requests() if each.code == code), None)
    if not request or not await context.host.admit(request.channel, code, with_members=with_members):
        raise Refusal(409, "gone")
    return web.Response(status=204)


PAIRING = Panel("pairing", "pairing", _load, is_live=True)
