"""The part of the JSON API that works on every channel: reading, sharing and deleting."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress

import structlog
from aiohttp import web

from adapters.web.references import number_in
from adapters.web.refusal import Refusal
from adapters.web.responses import json_response
from adapters.web.views import View, list_view, transcript_view
from adapters.web.visit import Visit
from bridge.model import Json, conversation_key

log = structlog.get_logger()
LONGEST_WAIT = 300
FILES_WAIT = 10
WAIT_PAUSE = 0.02


async def status(visit: Visit) -> web.Response:
    return json_response(await visit.host.status())


async def conversations(visit: Visit) -> web.Response:
    return json_response(await list_view(visit))


async def conversation(visit: Visit) -> web.Response:
    return json_response(await transcript_view(visit, visit.seconds("before", math.inf)))


async def turn(visit: Visit) -> web.Response:
    """With `wait`, answers once the turn has ended or needs a decision, or after that many seconds."""
    if patience := min(visit.seconds("wait", 0), LONGEST_WAIT):
        await _wait(visit, lambda shown: shown["ended_at"] or (shown["live"] and shown["live"]["asks"]), patience)
        # A quick answer can be stored before its pictures are.
        await _wait(visit, _has_its_files, min(patience, FILES_WAIT))
    return json_response(await _turn(visit))


async def _wait(visit: Visit, is_done: Callable[[Json], object], patience: float) -> None:
    with visit.host.watch(visit.conversation_id) as changed, suppress(TimeoutError):
        async with asyncio.timeout(patience):
            while not is_done(await _turn(visit)):
                await changed.wait()
                await asyncio.sleep(WAIT_PAUSE)
                changed.clear()


def _has_its_files(shown: Json) -> bool:
    parts = (part for message in shown["messages"] for part in message["parts"] if "url" in part)
    return not shown["ended_at"] or all(part["url"] or part["problem"] for part in parts)


async def _turn(visit: Visit) -> Json:
    found = await visit.host.history.turn(visit.conversation_id, number_in(visit.request.match_info["turn"]))
    if not found:
        raise Refusal.not_found()
    return View(visit, visit.conversation_id).turn(found)


async def share(visit: Visit) -> web.Response:
    heading = await visit.heading()
    log.info("console.shared", conversation=conversation_key(heading.id))
    return json_response({"url": visit.access.share_path(heading.id)}, 201)


async def delete(visit: Visit) -> web.Response:
    if not await visit.host.delete_conversation(visit.conversation_id):
        raise Refusal.not_found()
    return web.Response(status=204)
