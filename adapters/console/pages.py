"""The pages of conversations, and logging in and out."""

import math

import structlog
from aiohttp import web

from adapters.console import rendering
from adapters.console.access import is_navigation
from adapters.console.context import RequestContext
from adapters.console.listing import FILTERS, by_reference, list_view, undelivered_elsewhere
from adapters.console.live import WITHOUT_UPDATES
from adapters.console.refusal import Refusal
from adapters.console.responses import message_page, page, redirect
from adapters.console.texts import say
from adapters.console.views import TRANSCRIPT_PAGE, transcript_view
from bridge.model import AttachmentError, Json, Problem, turn_reference

log = structlog.get_logger()


async def login(context: RequestContext) -> web.Response:
    """The link is used up by a browser that opens it as a page, or by a POST, but not by a link preview."""
    request, code = context.request, context.request.match_info["code"]
    if request.method != "POST" and not is_navigation(request):
        await context.access.check_login(code)
        return await message_page(context, say(context.host.language, "nav.welcome"), offers_login=True)
    response = redirect("/")
    await context.access.log_in(code, response, secure=request["secure"])
    log.info("console.logged_in")
    return response


async def logout(context: RequestContext) -> web.Response:
    response = redirect("/")
    await context.access.log_out(context.request, response)
    log.info("console.logged_out")
    return response


async def list_with_blocks(context: RequestContext) -> Json:
    listing = await list_view(context) | {"search": context.search, "filter": context.filter}
    listing["older"] = (
        listing["next"] and f"/?{context.request.rel_url.update_query(after=listing['next']).raw_query_string}"
    )
    shows_others = context.filter == "undelivered" and not listing["next"]
    listing["elsewhere"] = await undelivered_elsewhere(context) if shows_others else []
    return listing | {"blocks": await context.renderer.run(rendering.list_blocks, context.host.language, listing)}


async def transcript_with_blocks(context: RequestContext) -> Json:
    transcript = await transcript_view(context) | {"is_guest": context.is_guest}
    blocks = await context.renderer.run(rendering.transcript_blocks, context.host.language, transcript)
    return transcript | {"blocks": blocks}


async def conversations(context: RequestContext) -> web.Response:
    for listed in await by_reference(context):
        assert listed.found_turn
        return redirect(f"{context.path_of(listed.heading.id)}/turns/{turn_reference(listed.found_turn)}")
    # A search is not repeated each time that anything is stored.
    events = WITHOUT_UPDATES if context.search else f"/events?{context.request.rel_url.raw_query_string}"
    values = {"web_channels": context.web_channels, "filters": FILTERS, "events": events}
    return await page(context, "list.html", await list_with_blocks(context) | values)


async def conversation(context: RequestContext) -> web.Response:
    transcript, heading = await transcript_with_blocks(context), await context.heading()
    window = f"?{context.request.rel_url.raw_query_string}" if transcript["later"] else ""
    limits, language = context.host.limits, context.host.language
    values = {
        "events": f"{transcript['url']}/events{window}",
        "chat": f"{heading.channel}/{heading.chat.id}",
        "largest_upload": limits.download_bytes,
        "too_large": Refusal.of_file(AttachmentError(Problem.TOO_LARGE), limits).message(language),
    }
    return await page(context, "conversation.html", transcript | values)


async def turn(context: RequestContext) -> web.Response:
    """Redirects to the page of the transcript that holds the turn."""
    found = await context.turn()
    latest = await context.host.history.transcript(context.conversation_id, TRANSCRIPT_PAGE)
    is_on_it = not found.ended_at or found.queued_at >= ((latest and latest.earlier) or 0)
    query = "" if is_on_it else f"?before={math.nextafter(found.queued_at, math.inf)}"
    return redirect(f"{context.path_of(context.conversation_id)}{query}#{turn_reference(found.id)}")


async def static(context: RequestContext) -> web.StreamResponse:
    path = rendering.FOLDER / "static" / context.request.match_info["name"]
    return web.FileResponse(path, headers={"Cache-Control": "private, no-cache"})
