"""The API's endpoints for adding and removing an upload."""

import asyncio
import mimetypes
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

import structlog
from aiohttp import BodyPartReader, web
from aiohttp.http import HttpProcessingError

from adapters.console import uploads
from adapters.console.context import RequestContext
from adapters.console.files import requested_file
from adapters.console.refusal import Refusal
from adapters.console.responses import json_response
from adapters.console.threads import in_thread
from adapters.console.views import ConversationView
from bridge.media.headers import PICTURE_TYPES
from bridge.media.pictures import normal_mime_type
from bridge.model import AttachmentError, Problem, conversation_key

log = structlog.get_logger()
LONGEST_NAME = 255
_PIECE = 1 << 18
_COPY_WAIT = 10
_Read = Callable[[], Awaitable[bytes]]


async def upload(context: RequestContext) -> web.Response:
    """The body is the file itself, or a form whose first field is. A file named or typed as a picture must be one."""
    heading, query = await context.web_heading(), context.request.query
    if (context.request.content_length or 0) > context.host.limits.download_bytes + _PIECE:
        raise AttachmentError(Problem.TOO_LARGE)
    own_name, label, read = await _body(context.request)
    name = query.get("name", own_name)[-LONGEST_NAME:].encode(errors="replace").decode()
    claims = {normal_mime_type(label), mimetypes.guess_type(f"file.{name.rpartition('.')[2]}")[0]}
    named = await uploads.save(
        context.host,
        heading.id,
        name,
        _pieces(read, context.host.limits.download_stall),
        as_picture=not claims.isdisjoint(PICTURE_TYPES),
        compress=query.get("compress", "").lower() not in ("false", "0"),
    )
    file = named.file
    log.info("console.uploaded", conversation=conversation_key(heading.id), mime_type=file.mime_type, bytes=file.size)
    return json_response(ConversationView.of(context, heading).file(named.id, named.name, file), 201)


async def discard(context: RequestContext) -> web.Response:
    """Waits until sent messages have copied their files. If that takes too long, the upload is left to the sweep."""

    async def is_copied() -> bool:
        return context.conversation_id not in await context.host.history.fetching_conversations()

    named = await requested_file(context)
    if await context.wait_until(is_copied, _COPY_WAIT):
        await in_thread(uploads.discard, context.host, context.conversation_id, named.id)
    return web.Response(status=204)


async def _body(request: web.Request) -> tuple[str, str, _Read]:
    """The file's name and type as the sender gave them, and how to read it."""
    if request.content_type != "multipart/form-data":
        return "", request.content_type, request.content.readany
    try:
        part = await (await request.multipart()).next()
    except (ValueError, HttpProcessingError):
        part = None
    if not isinstance(part, BodyPartReader):
        raise Refusal(400, "bad_request", "the form holds no file")
    return part.filename or "", part.headers.get("Content-Type", ""), partial(_read_field, request, part)


async def _read_field(request: web.Request, part: BodyPartReader) -> bytes:
    """Returns no bytes only at the end of the field. A form that is cut short raises instead."""
    while not (piece := await part.read_chunk(_PIECE)) and not part.at_eof():
        if request.content.at_eof():
            raise AttachmentError(Problem.DAMAGED)
    return piece


async def _pieces(read: _Read, timeout: float) -> AsyncIterator[bytes]:
    try:
        while True:
            async with asyncio.timeout(timeout):
                piece = await read()
            if not piece:
                break
            yield piece
    except TimeoutError:
        raise AttachmentError(Problem.STALLED) from None
    except (ConnectionError, ValueError, HttpProcessingError, web.RequestPayloadError):
        raise AttachmentError(Problem.DAMAGED) from None
