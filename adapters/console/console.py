"""The console's addresses, and the checks that every request to one passes."""

from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Literal

from aiohttp import web
from aiohttp.typedefs import Handler

from adapters.console import api, compose, files, pages, uploading, uploads
from adapters.console.access import ConsoleAccess, refuse_cross_site
from adapters.console.context import RequestContext
from adapters.console.live import WITHOUT_UPDATES, LivePages
from adapters.console.panels import pairing, schedules, status, usage, workspaces
from adapters.console.references import CONVERSATION, FILE, NUMBER, TURN, UPLOAD, WORKSPACE
from adapters.console.refusal import Refusal
from adapters.console.responses import HEADERS, refused
from adapters.console.threads import RenderThread
from bridge.channel.console import ConsoleHost
from bridge.channel.host import NotRecorded
from bridge.model import AttachmentError, StoreError
from bridge.tasks import Tasks

Action = Callable[[RequestContext], Awaitable[web.StreamResponse]]
# Other sites may link to a "page" or to "login", but not to "data". Only "login" opens without being logged in.
Kind = Literal["page", "login", "data"]

_CONVERSATION = f"/conversations/{{conversation:{CONVERSATION}}}"
_SHARED = "/shared/{share}"
_API = f"/api{_CONVERSATION}"
_TURN = f"turns/{{turn:{TURN}}}"
_FILE = f"files/{{file:{FILE}}}"
_BLOCK = f"{_TURN}/pictures/{{picture:{NUMBER}}}/{{block:{NUMBER}}}"
_WORKSPACE = f"/workspaces/{{workspace:{WORKSPACE}}}"
_STATIC = r"static/{name:[a-z]+\.(?:css|js|svg)}"


class WebConsole:
    def __init__(self, host: ConsoleHost) -> None:
        self._host = host
        self._live = LivePages()
        self._access = ConsoleAccess(host, self._live.wake_all)
        self._renderer = RenderThread()

    def login_path(self) -> str:
        return self._access.login_path()

    def share_path(self, conversation_id: int) -> str:
        return self._access.share_path(conversation_id)

    def remove_files(self, conversation_id: int) -> None:
        uploads.remove_all(self._host, conversation_id)

    def conversations_on_disk(self) -> list[int]:
        return uploads.conversations_on_disk(self._host)

    def mount(self, app: web.Application) -> None:
        for method, path, kind, action in self._routes():
            app.add_routes([web.route(method, path, self._guarded(kind, action))])
        app.on_shutdown.append(self._live.close)
        app.cleanup_ctx.append(self._sweeping)

    def _routes(self) -> list[tuple[str, str, Kind, Action]]:
        routes: list[tuple[str, str, Kind, Action]] = [
            ("GET", "/login/{code}", "login", pages.login),
            ("POST", "/login/{code}", "login", pages.login),
            ("POST", "/logout", "page", pages.logout),
            ("GET", "/", "page", pages.conversations),
            ("GET", "/events", "data", partial(self._live.overview, pages.list_with_blocks)),
            ("GET", WITHOUT_UPDATES, "data", self._live.unchanging),
            ("GET", _WORKSPACE, "page", workspaces.DIFF.page),
            ("GET", f"{_WORKSPACE}/patch", "data", workspaces.patch),
            ("POST", "/api/pairings/{code}/approve", "data", pairing.approve),
            ("POST", f"/api/schedules/{{schedule:{NUMBER}}}/cancel", "data", schedules.cancel),
            ("GET", f"/{_STATIC}", "data", pages.static),
            ("GET", f"{_SHARED}/{_STATIC}", "data", pages.static),
            ("GET", f"{_CONVERSATION}/{_TURN}", "page", pages.turn),
            ("GET", "/api/status", "data", api.status),
            ("GET", "/api/conversations", "data", api.conversations),
            ("POST", "/api/conversations", "data", compose.open_conversation),
            ("GET", _API, "data", api.conversation),
            ("DELETE", _API, "data", api.delete),
            ("POST", f"{_API}/share", "data", api.share),
            ("POST", f"{_API}/current", "data", compose.current),
            ("POST", f"{_API}/uploads", "data", uploading.upload),
            ("DELETE", f"{_API}/uploads/{{file:{UPLOAD}}}", "data", uploading.discard),
            ("POST", f"{_API}/messages", "data", compose.send),
            ("POST", f"{_API}/side", "data", compose.send_aside),
            ("GET", f"{_API}/{_TURN}", "data", api.turn),
            ("POST", f"{_API}/{_TURN}/stop", "data", compose.stop),
            ("POST", f"{_API}/{_TURN}/front", "data", compose.move_to_front),
            ("POST", f"{_API}/asks/{{ask}}", "data", compose.decide),
        ]
        for panel in (status.STATUS, usage.USAGE, pairing.PAIRING, schedules.SCHEDULES, workspaces.WORKSPACES):
            routes.append(("GET", f"/{panel.section}", "page", panel.page))
            if panel.is_live:
                routes.append(("GET", f"/{panel.section}/events", "data", partial(self._live.polled, panel.blocks)))
        for base in (_CONVERSATION, _SHARED):
            routes += [
                ("GET", base, "page", pages.conversation),
                ("GET", f"{base}/events", "data", partial(self._live.conversation, pages.transcript_with_blocks)),
                ("GET", f"{base}/{_FILE}", "data", files.original),
                ("GET", f"{base}/{_FILE}/preview", "data", files.preview),
                ("GET", f"{base}/{_BLOCK}", "data", files.block),
                ("GET", f"{base}/{_BLOCK}/preview", "data", files.block_preview),
            ]
        return routes

    def _guarded(self, kind: Kind, action: Action) -> Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            context = RequestContext(request, self._host, self._access, self._renderer)
            try:
                response = await _run(context, kind, action)
            except Refusal as refusal:
                response = await refused(context, refusal, as_page=kind != "data")
            if not response.prepared:
                for name, value in HEADERS.items():
                    response.headers.setdefault(name, value)
            return response

        return handle

    async def _sweeping(self, _app: web.Application) -> AsyncIterator[None]:
        tasks = Tasks()
        tasks.spawn(uploads.sweep_forever(self._host))
        yield
        await tasks.close()


async def _run(context: RequestContext, kind: Kind, action: Action) -> web.StreamResponse:
    refuse_cross_site(context.request, may_be_linked=kind != "data")
    try:
        if kind != "login":
            await context.check_access()
        return await action(context)
    except AttachmentError as error:
        raise Refusal.of_file(error, context.host.limits) from None
    except (NotRecorded, StoreError):
        raise Refusal(503, "not_recorded") from None
