"""The pages, and logging in and out."""

import math
from urllib.parse import urlencode

import structlog
from aiohttp import web

from adapters.web import rendering
from adapters.web.access import is_visit
from adapters.web.responses import gate, page, redirect
from adapters.web.texts import say
from adapters.web.views import TRANSCRIPT_PAGE, list_view, transcript_view
from adapters.web.visit import Visit
from adapters.web.worker import off_loop
from bridge.model import Json, turn_reference

log = structlog.get_logger()


async def login(visit: Visit) -> web.Response:
    """Only a person's browser or a POST spends the link, so that a link preview does not."""
    request, code = visit.request, visit.request.match_info["code"]
    if request.method != "POST" and not is_visit(request):
        visit.access.check_login(code)
        return await gate(visit, say(visit.host.language, "nav.welcome"), offers_login=True)
    response = redirect("/")
    visit.access.log_in(code, response, secure=request["secure"])
    log.info("console.logged_in")
    return response


async def logout(visit: Visit) -> web.Response:
    response = redirect("/")
    await visit.access.log_out(visit.request, response)
    log.info("console.logged_out")
    return response


async def list_with_blocks(visit: Visit) -> Json:
    listing = await list_view(visit) | {"search": visit.search}
    search = {"q": visit.search} if visit.search else {}
    listing["older"] = listing["next"] and "/?" + urlencode(search | {"after": listing["next"]})
    return listing | {"blocks": await off_loop(rendering.list_blocks, visit.host.language, listing)}


async def transcript_with_blocks(visit: Visit) -> Json:
    transcript = await transcript_view(visit)
    blocks = await off_loop(rendering.transcript_blocks, visit.host.language, transcript)
    return transcript | {"blocks": blocks}


async def conversations(visit: Visit) -> web.Response:
    values = {"web_channels": visit.web_channels, "is_live": not visit.search and "after" not in visit.request.query}
    return await page(visit, "list.html", await list_with_blocks(visit) | values)


async def conversation(visit: Visit) -> web.Response:
    values = {"is_live": "before" not in visit.request.query, "largest_upload": visit.host.limits.download_bytes}
    return await page(visit, "conversation.html", await transcript_with_blocks(visit) | values)


async def turn(visit: Visit) -> web.Response:
    """Leads to the page that shows a turn, and to its place there."""
    found = await visit.turn()
    latest = await visit.host.history.transcript(visit.conversation_id, TRANSCRIPT_PAGE)
    is_on_it = not found.ended_at or found.queued_at >= ((latest and latest.earlier) or 0)
    query = "" if is_on_it else f"?before={math.nextafter(found.queued_at, math.inf)}"
    return redirect(f"{visit.path_of(visit.conversation_id)}{query}#{turn_reference(found.id)}")


async def status(visit: Visit) -> web.Response:
    return await page(visit, "status.html", {"status": await visit.host.status()})


async def static(visit: Visit) -> web.StreamResponse:
    path = rendering.FOLDER / "static" / visit.request.match_info["name"]
    return web.FileResponse(path, headers={"Cache-Control": "private, no-cache"})
