"""The part of the JSON API that works on every channel: reading, sharing and deleting."""

import structlog
from aiohttp import web

from adapters.web.refusal import Refusal
from adapters.web.responses import json_response, long_json_response
from adapters.web.views import list_view, transcript_view, turn_view
from adapters.web.visit import Visit
from bridge.model import conversation_key

log = structlog.get_logger()
LONGEST_WAIT = 300
FILES_WAIT = 10


async def status(visit: Visit) -> web.Response:
    return json_response(await visit.host.status())


async def conversations(visit: Visit) -> web.Response:
    return json_response(await list_view(visit))


async def conversation(visit: Visit) -> web.Response:
    return await long_json_response(await transcript_view(visit))


async def turn(visit: Visit) -> web.Response:
    """With `wait`, answers once the turn has ended or needs a decision, or after that many seconds."""

    async def has_ended_or_asks() -> bool:
        found, live = await visit.turn(), visit.host.live_turn(visit.conversation_id)
        return bool(found.ended_at or (live and live.id == found.id and live.asks))

    async def has_its_files() -> bool:
        found = await visit.turn()
        records = (record for message in found.messages for record in message.attachments)
        return not found.ended_at or all(record.file or record.problem for record in records)

    if patience := min(visit.seconds("wait", 0), LONGEST_WAIT):
        await visit.until(has_ended_or_asks, patience)
        # A quick answer can be stored before its pictures are.
        await visit.until(has_its_files, min(patience, FILES_WAIT))
    return await long_json_response(await turn_view(visit))


async def share(visit: Visit) -> web.Response:
    heading = await visit.heading()
    log.info("console.shared", conversation=conversation_key(heading.id))
    return json_response({"url": visit.access.share_path(heading.id)}, 201)


async def delete(visit: Visit) -> web.Response:
    if not await visit.host.delete_conversation(visit.conversation_id):
        raise Refusal.not_found()
    return web.Response(status=204)
