"""The pages, and logging in and out."""

import math
from urllib.parse import urlencode

import structlog
from aiohttp import web

from adapters.console import rendering
from adapters.console.access import is_navigation
from adapters.console.context import RequestContext
from adapters.console.responses import message_page, page, redirect
from adapters.console.texts import say
from adapters.console.views import TRANSCRIPT_PAGE, list_view, transcript_view
from bridge.model import Json, turn_reference

log = structlog.get_logger()


async def login(context: RequestContext) -> web.Response:
    """The link is used up by a browser that opens it as a page, or by a POST, but not by a link preview."""
    request, code = context.request, context.request.match_info["code"]
    if request.method != "POST" and not is_navigation(request):
        context.access.check_login(code)
        return await message_page(context, say(context.host.language, "nav.welcome"), offers_login=True)
    response = redirect("/")
    context.access.log_in(code, response, secure=request["secure"])
    log.info("console.logged_in")
    return response


async def logout(context: RequestContext) -> web.Response:
    response = redirect("/")
    await context.access.log_out(context.request, response)
    log.info("console.logged_out")
    return response


async def list_with_blocks(context: RequestContext) -> Json:
    listing = await list_view(context) | {"search": context.search}
    search = {"q": context.search} if context.search else {}
    listing["older"] = listing["next"] and "/?" + urlencode(search | {"after": listing["next"]})
    return listing | {"blocks": await context.renderer.run(rendering.list_blocks, context.host.language, listing)}


async def transcript_with_blocks(context: RequestContext) -> Json:
    transcript = await transcript_view(context)
    blocks = await context.renderer.run(rendering.transcript_blocks, context.host.language, transcript)
    return transcript | {"blocks": blocks}


async def conversations(context: RequestContext) -> web.Response:
    values = {
        "web_channels": context.web_channels,
        "is_live": not context.search and "after" not in context.request.query,
    }
    return await page(context, "list.html", await list_with_blocks(context) | values)


async def conversation(context: RequestContext) -> web.Response:
    values = {"is_live": "before" not in context.request.query, "largest_upload": context.host.limits.download_bytes}
    return await page(context, "conversation.html", await transcript_with_blocks(context) | values)


async def turn(context: RequestContext) -> web.Response:
    """Redirects to the page of the transcript that holds the turn."""
    found = await context.turn()
    latest = await context.host.history.transcript(context.conversation_id, TRANSCRIPT_PAGE)
    is_on_it = not found.ended_at or found.queued_at >= ((latest and latest.earlier) or 0)
    query = "" if is_on_it else f"?before={math.nextafter(found.queued_at, math.inf)}"
    return redirect(f"{context.path_of(context.conversation_id)}{query}#{turn_reference(found.id)}")


async def status(context: RequestContext) -> web.Response:
    return await page(context, "status.html", {"status": await context.host.status()})


async def static(context: RequestContext) -> web.StreamResponse:
    path = rendering.FOLDER / "static" / context.request.match_info["name"]
    return web.FileResponse(path, headers={"Cache-Control": "private, no-cache"})
