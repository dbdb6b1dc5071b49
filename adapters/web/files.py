"""A conversation's files over HTTP: taking uploads, and serving originals and previews."""

import asyncio
import mimetypes
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from urllib.parse import quote

import structlog
from aiohttp import BodyPartReader, web
from aiohttp.http import HttpProcessingError

from adapters.web import uploads
from adapters.web.references import number_in
from adapters.web.refusal import Refusal
from adapters.web.responses import POLICY, json_response
from adapters.web.uploads import NamedFile
from adapters.web.views import View
from adapters.web.visit import Visit
from bridge.channel.host import Host
from bridge.media.fitting import thumbnail
from bridge.media.headers import PICTURE_TYPES
from bridge.media.pictures import normal_mime_type
from bridge.model import AttachmentError, Problem, StoredFile, conversation_key

log = structlog.get_logger()
PREVIEW_SIDE = 480
LONGEST_NAME = 255
_PIECE = 1 << 18
_SHOWN_BY_BROWSERS = ("image/jpeg", "image/png", "image/gif", "image/webp", "image/bmp")
_Read = Callable[[], Awaitable[bytes]]


async def find_file(host: Host, conversation_id: int, file_id: str) -> NamedFile | None:
    """Looks only within that conversation."""
    try:
        if file_id.startswith("u"):
            return await asyncio.to_thread(uploads.find, host, conversation_id, file_id)
        if file_id.startswith("a"):
            record = await host.history.attachment(conversation_id, number_in(file_id))
            return NamedFile(file_id, record.name, record.file) if record and record.file else None
        if not (sent := await host.history.sent_file(conversation_id, number_in(file_id))):
            return None
        file = await asyncio.to_thread(uploads.examine, sent.path, sent.name, host.limits.picture_pixels)
        return NamedFile(file_id, sent.name, file)
    except FileNotFoundError:
        return None


async def original(visit: Visit) -> web.StreamResponse:
    named = await _requested(visit)
    return _serve(named.file, named.name or named.file.path.name)


async def preview(visit: Visit) -> web.StreamResponse:
    named = await _requested(visit)
    if not named.file.is_picture:
        raise Refusal.not_found()
    small = await thumbnail(named.file, PREVIEW_SIDE)
    return _serve(small, f"preview{small.path.suffix}")


async def upload(visit: Visit) -> web.Response:
    """The body is the file itself, or a form whose first field is. What claims to be a picture has to be one."""
    heading, query = await visit.web_heading(), visit.request.query
    if not heading.is_current:
        raise Refusal(409, "ended")
    if (visit.request.content_length or 0) > visit.host.limits.download_bytes + _PIECE:
        raise AttachmentError(Problem.TOO_LARGE)
    own_name, label, read = await _body(visit.request)
    name = query.get("name", own_name)[-LONGEST_NAME:].encode(errors="replace").decode()
    claims = {normal_mime_type(label), mimetypes.guess_type(f"file.{name.rpartition('.')[2]}")[0]}
    named = await uploads.save(
        visit.host,
        heading.id,
        name,
        _pieces(read, visit.host.limits.download_stall),
        as_picture=not claims.isdisjoint(PICTURE_TYPES),
        compress=query.get("compress", "").lower() not in ("false", "0"),
    )
    file = named.file
    log.info("console.uploaded", conversation=conversation_key(heading.id), mime_type=file.mime_type, bytes=file.size)
    return json_response(View(visit, heading.id).file(named.id, named.name, file), 201)


async def discard(visit: Visit) -> web.Response:
    await asyncio.to_thread(uploads.discard, visit.host, visit.conversation_id, (await _requested(visit)).id)
    return web.Response(status=204)


async def _requested(visit: Visit) -> NamedFile:
    if not (named := await find_file(visit.host, visit.conversation_id, visit.request.match_info["file"])):
        raise Refusal.not_found()
    return named


def _serve(file: StoredFile, name: str) -> web.FileResponse:
    """Only a checked picture is ever shown. All else, HTML and SVG included, is a download of no type."""
    is_shown = file.is_picture and file.mime_type in _SHOWN_BY_BROWSERS
    headers = {
        "Content-Type": file.mime_type if is_shown else "application/octet-stream",
        "Content-Disposition": f"{'inline' if is_shown else 'attachment'}; filename*=UTF-8''{quote(name, safe='')}",
        "Cache-Control": "private, no-cache",
        # A browser's own picture viewer is styled inline.
        POLICY: "default-src 'none'; style-src 'unsafe-inline'; sandbox",
    }
    return web.FileResponse(file.path, headers=headers)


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
    return part.filename or "", part.headers.get("Content-Type", ""), partial(part.read_chunk, _PIECE)


async def _pieces(read: _Read, patience: float) -> AsyncIterator[bytes]:
    try:
        while piece := await asyncio.wait_for(read(), patience):
            yield piece
    except TimeoutError:
        raise AttachmentError(Problem.STALLED) from None
    except (ConnectionError, ValueError, HttpProcessingError, web.RequestPayloadError):
        raise AttachmentError(Problem.DAMAGED) from None
