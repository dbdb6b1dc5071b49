"""Finding a conversation's files by their ids, and serving them and their previews."""

from urllib.parse import quote

from aiohttp import web

from adapters.console import uploads
from adapters.console.context import RequestContext
from adapters.console.references import number_in
from adapters.console.refusal import Refusal
from adapters.console.responses import POLICY
from adapters.console.threads import in_thread
from adapters.console.uploads import NamedFile
from bridge.channel.console import ConsoleHost
from bridge.media.fitting import thumbnail
from bridge.model import StoredFile

PREVIEW_SIDE = 480
_SHOWN_BY_BROWSERS = ("image/jpeg", "image/png", "image/gif", "image/webp", "image/bmp")


async def find_file(host: ConsoleHost, conversation_id: int, file_id: str) -> NamedFile | None:
    """Looks only within that conversation."""
    try:
        if file_id.startswith("u"):
            return await in_thread(uploads.find, host, conversation_id, file_id)
        if file_id.startswith("a"):
            record = await host.history.attachment(conversation_id, number_in(file_id))
            return NamedFile(file_id, record.name, record.file) if record and record.file else None
        if not (sent := await host.history.sent_file(conversation_id, number_in(file_id))):
            return None
        file = await in_thread(uploads.describe, sent.path, sent.name, host.limits.picture_pixels)
        return NamedFile(file_id, sent.name, file)
    except FileNotFoundError:
        return None


async def original(context: RequestContext) -> web.StreamResponse:
    named = await requested_file(context)
    return _serve(named.file, named.name or named.file.path.name)


async def preview(context: RequestContext) -> web.StreamResponse:
    return await _serve_preview((await requested_file(context)).file)


async def block(context: RequestContext) -> web.StreamResponse:
    file = await _requested_block(context)
    return _serve(file, "{turn}-{picture}-{block}".format(**context.request.match_info) + file.path.suffix)


async def block_preview(context: RequestContext) -> web.StreamResponse:
    return await _serve_preview(await _requested_block(context))


async def requested_file(context: RequestContext) -> NamedFile:
    if not (named := await find_file(context.host, context.conversation_id, context.request.match_info["file"])):
        raise Refusal.not_found()
    return named


async def _requested_block(context: RequestContext) -> StoredFile:
    """One of the files in which the model got a picture: the picture itself, a part of it, or a sheet."""
    host, place, turn = context.host, context.request.match_info, await context.turn()
    pictures = {step.data["number"]: step.data for step in turn.steps if step.kind == "picture"}
    try:
        path = host.state_dir / pictures[int(place["picture"])]["blocks"][int(place["block"]) - 1]
        return await in_thread(uploads.describe, path, path.name, host.limits.picture_pixels)
    except (LookupError, FileNotFoundError):
        raise Refusal.not_found() from None


async def _serve_preview(file: StoredFile) -> web.FileResponse:
    if not file.is_picture:
        raise Refusal.not_found()
    small = await thumbnail(file, PREVIEW_SIDE)
    return _serve(small, f"preview{small.path.suffix}")


def _serve(file: StoredFile, name: str) -> web.FileResponse:
    """Only a checked picture is shown in the browser. Any other file, HTML and SVG included, is a download."""
    is_shown = file.is_picture and file.mime_type in _SHOWN_BY_BROWSERS
    headers = {
        "Content-Type": file.mime_type if is_shown else "application/octet-stream",
        "Content-Disposition": f"{'inline' if is_shown else 'attachment'}; filename*=UTF-8''{quote(name, safe='')}",
        "Cache-Control": "private, no-cache",
        # A browser's own picture viewer is styled inline.
        POLICY: "default-src 'none'; style-src 'unsafe-inline'; sandbox",
    }
    return web.FileResponse(file.path, headers=headers)
