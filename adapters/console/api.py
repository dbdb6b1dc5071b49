"""The part of the JSON API that works on every channel: reading, sharing and deleting."""

import structlog
from aiohttp import web

from adapters.console.context import RequestContext
from adapters.console.listing import list_view
from adapters.console.refusal import Refusal
from adapters.console.responses import json_response, long_json_response
from adapters.console.views import transcript_view, turn_view
from bridge.model import conversation_key

log = structlog.get_logger()
LONGEST_WAIT = 300


async def status(context: RequestContext) -> web.Response:
    return json_response(await context.host.status())


async def conversations(context: RequestContext) -> web.Response:
    return json_response(await list_view(context))


async def conversation(context: RequestContext) -> web.Response:
    return await long_json_response(context, await transcript_view(context))


async def turn(context: RequestContext) -> web.Response:
    """With `wait`, answers once the turn has ended or needs a decision, or after that many seconds."""

    async def has_ended_or_asks() -> bool:
        if (found := await context.turn()).ended_at:
            return True
        live = await context.host.live_turn(context.conversation_id, with_text=False)
        return bool(live and live.id == found.id and live.asks)

    if timeout := min(context.seconds("wait", 0), LONGEST_WAIT):
        await context.wait_until(has_ended_or_asks, timeout)
    return await long_json_response(context, await turn_view(context))


async def share(context: RequestContext) -> web.Response:
    heading = await context.heading()
    log.info("console.shared", conversation=conversation_key(heading.id))
    path, public = context.access.share_path(heading.id), context.host.public_url
    return json_response({"url": path, "public_url": public and public + path}, 201)


async def delete(context: RequestContext) -> web.Response:
    if not await context.host.delete_conversation(context.conversation_id):
        raise Refusal.not_found()
    return web.Response(status=204)
