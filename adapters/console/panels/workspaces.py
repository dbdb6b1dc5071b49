"""People's workspaces, and what has changed in each."""

from aiohttp import web

from adapters.console.context import RequestContext
from adapters.console.panels.panel import Panel
from adapters.console.refusal import Refusal
from bridge.channel.console import NoDiff
from bridge.model import Json
from bridge.workspaces.changes import Diff

SHOWN_BYTES = 200_000
SHOWN_FILES = 500


async def _load_all(context: RequestContext) -> Json:
    return {"workspaces": sorted(await context.host.workspaces(), key=lambda each: each.created, reverse=True)}


async def _changes(context: RequestContext) -> Diff:
    try:
        diff = await context.host.diff(context.request.match_info["workspace"])
    except NoDiff as error:
        raise Refusal(409, "no_diff", value=error) from None
    if not diff:
        raise Refusal.not_found()
    return diff


async def _load_diff(context: RequestContext) -> Json:
    diff = await _changes(context)
    patch = diff.patch or b""
    return {
        "key": context.request.match_info["workspace"],
        "files": diff.files[:SHOWN_FILES],
        "file_count": len(diff.files),
        "lines": patch[:SHOWN_BYTES].decode(errors="replace").splitlines(),
        "has_patch": bool(patch),
        "is_cut": diff.patch is None or len(patch) > SHOWN_BYTES or len(diff.files) > SHOWN_FILES,
    }


async def patch(context: RequestContext) -> web.Response:
    if not (content := (await _changes(context)).patch):
        raise Refusal.not_found()
    disposition = f'attachment; filename="{context.request.match_info["workspace"]}.patch"'
    return web.Response(body=content, headers={"Content-Disposition": disposition})


WORKSPACES = Panel("workspaces", "workspaces", _load_all)
DIFF = Panel("workspaces", "diff", _load_diff)
