"""The HTTP port: health, metrics, signed files, sending, hooks, and the console's pages."""

import asyncio
import hmac
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import quote, urlsplit

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from bridge.app.admin_client import LARGEST_REQUEST
from bridge.app.config import HttpSettings
from bridge.app.hooks import Hooks
from bridge.app.metrics import Metrics
from bridge.app.sending import BadRequest, ScriptSender
from bridge.app.status import Status
from bridge.channel.console import Console
from bridge.channel.prompts.attachments import FILE_LINK
from bridge.channel.signing import Signer
from bridge.loopback import is_loopback
from bridge.store.inbox import Inbox

log = structlog.get_logger()

_READING = ("GET", "HEAD")


class HttpServer:
    def __init__(
        self,
        inbox: Inbox,
        signer: Signer,
        status: Status,
        metrics: Metrics,
        sender: ScriptSender,
        hooks: Hooks,
        console: Console | None,
        settings: Callable[[], HttpSettings],
    ) -> None:
        self._inbox = inbox
        self._signer = signer
        self._sender = sender
        self._status = status
        self._metrics = metrics
        self._settings = settings

        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            if request.match_info.route is not hook_route:  # A hook's own token is its guard, under any host name.
                self._vet(request)
            return await (handler(request) if request.method in _READING else _to_its_end(handler, request))

        app = web.Application(middlewares=[guard])
        app.router.add_get("/healthz", self._health)
        app.router.add_get("/metrics", self._serve_metrics)
        app.router.add_get("/files/{token}/{name}", self._file)
        app.router.add_post("/api/send", self._send)
        hook_route = app.router.add_post("/hooks/{name}", hooks.handle)
        if console:
            console.mount(app)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2, handler_cancellation=True)

    async def start(self) -> None:
        """A port that is taken costs the console and the metrics, but no message."""
        await self._runner.setup()
        listen = urlsplit(f"//{self._settings().listen}")
        try:
            await web.TCPSite(self._runner, listen.hostname, listen.port).start()
        except OSError as error:
            self._status.http_problem = f"cannot listen on {listen.netloc} ({error.strerror}); change [http] listen"
            log.error("http.unavailable", error=self._status.http_problem)
            return
        host, port = self._runner.addresses[0][:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self._status.http_url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    async def close(self) -> None:
        await self._runner.cleanup()

    def _vet(self, request: web.Request) -> None:
        """A page on another site can point its own name at this port; its `Host` header gives it away."""
        settings = self._settings()
        offered = request.headers.get("Authorization", "").encode(errors="replace")
        has_token = bool(
            settings.token and hmac.compare_digest(offered, f"Bearer {settings.token.get_secret_value()}".encode())
        )
        host, public = _hostname(f"//{request.host}"), _hostname(settings.public_url or "")
        local = request.transport.get_extra_info("sockname")[0] if request.transport else None
        # Any page can use a name under localhost, so such a name counts only if the operator has configured it.
        is_local = host and is_loopback(host) and not host.endswith(".localhost")
        is_ours = is_local or (host and host in (public, local, _hostname(f"//{settings.listen}")))
        if not (is_ours or has_token or request.path == "/healthz"):
            raise web.HTTPForbidden(text="Unknown host name. Set it as [http] public_url.\n")
        request["has_token"] = has_token
        request["secure"] = host == public and (settings.public_url or "").startswith("https:")

    async def _health(self, _request: web.Request) -> web.Response:
        is_healthy = not self._status.problems()
        return web.json_response({"healthy": is_healthy}, status=200 if is_healthy else 503)

    async def _serve_metrics(self, request: web.Request) -> web.Response:
        _require_token(request)
        body = self._metrics.render(await self._status.report())
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    async def _file(self, request: web.Request) -> web.StreamResponse:
        subject = self._signer.verify(FILE_LINK, request.match_info["token"])
        if not subject:
            raise web.HTTPForbidden(text="This link is wrong or has expired.\n")
        record = await self._inbox.attachment(int(subject))
        if not record or not record.file or record.file.path.name != request.match_info["name"]:
            raise web.HTTPNotFound
        headers = {
            "Content-Type": record.file.mime_type,
            "Content-Disposition": f"attachment; filename*=UTF-8''{quote(record.file.path.name)}",
            "Content-Security-Policy": "default-src 'none'; sandbox",
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "private, no-store",
        }
        return web.FileResponse(record.file.path, headers=headers)

    async def _send(self, request: web.Request) -> web.Response:
        _require_token(request)
        try:
            result = await self._sender.send(await request.clone(client_max_size=LARGEST_REQUEST).read())
        except BadRequest as error:
            return web.json_response({"error": str(error)}, status=400)
        return web.json_response(result, status={"sent": 200, "pending": 504, "undeliverable": 502}[result["state"]])


async def _to_its_end(handler: Handler, request: web.Request) -> web.StreamResponse:
    """A caller that hangs up cancels its request, which must not leave a change half made."""
    work = asyncio.ensure_future(handler(request))
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        with suppress(ConnectionError, web.HTTPException):
            await work
        raise


def _require_token(request: web.Request) -> None:
    if not request["has_token"]:
        raise web.HTTPUnauthorized(
            text="Send [http] token as a bearer token.\n", headers={"WWW-Authenticate": "Bearer"}
        )


def _hostname(url: str) -> str | None:
    try:
        return urlsplit(url).hostname
    except ValueError:
        return None
