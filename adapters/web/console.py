"""The console's addresses, and the checks that every request to one passes."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Literal

from aiohttp import web
from aiohttp.typedefs import Handler

from adapters.web import api, compose, files, pages, uploading, uploads
from adapters.web.access import Access, refuse_cross_site
from adapters.web.live import LivePages
from adapters.web.references import CONVERSATION, FILE, TURN, UPLOAD
from adapters.web.refusal import Refusal
from adapters.web.responses import HEADERS, refused
from adapters.web.visit import Visit
from bridge.channel.host import Host, NotRecorded
from bridge.model import AttachmentError
from bridge.store.database import StoreError
from bridge.tasks import Tasks

Action = Callable[[Visit], Awaitable[web.StreamResponse]]
# Pages and the login page may be linked to from other sites. Only the login page is open to all.
Kind = Literal["page", "login", "data"]

_OWN = f"/conversations/{{conversation:{CONVERSATION}}}"
_SHARED = "/shared/{share}"
_API = f"/api{_OWN}"
_TURN = f"turns/{{turn:{TURN}}}"
_FILE = f"files/{{file:{FILE}}}"
_STATIC = r"static/{name:[a-z]+\.(?:css|js|svg)}"


class WebConsole:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._access = Access(host)
        self._live = LivePages()

    def login_path(self) -> str:
        return self._access.login_path()

    def share_path(self, conversation_id: int) -> str:
        return self._access.share_path(conversation_id)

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
            ("GET", "/events", "data", self._live.conversations),
            ("GET", "/status", "page", pages.status),
            ("GET", f"/{_STATIC}", "data", pages.static),
            ("GET", f"{_SHARED}/{_STATIC}", "data", pages.static),
            ("GET", f"{_OWN}/{_TURN}", "page", pages.turn),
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
        for base in (_OWN, _SHARED):
            routes += [
                ("GET", base, "page", pages.conversation),
                ("GET", f"{base}/events", "data", self._live.conversation),
                ("GET", f"{base}/{_FILE}", "data", files.original),
                ("GET", f"{base}/{_FILE}/preview", "data", files.preview),
            ]
        return routes

    def _guarded(self, kind: Kind, action: Action) -> Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            visit = Visit(request, self._host, self._access)
            try:
                response = await _run(visit, kind, action)
            except Refusal as refusal:
                response = await refused(visit, refusal, as_page=kind != "data")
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


async def _run(visit: Visit, kind: Kind, action: Action) -> web.StreamResponse:
    refuse_cross_site(visit.request, may_be_linked=kind != "data")
    if kind != "login":
        await visit.check()
    try:
        return await action(visit)
    except AttachmentError as error:
        raise Refusal.of_file(error) from None
    except (NotRecorded, StoreError):
        raise Refusal(503, "not_recorded") from None
