"""Who may see what: login links, sessions, share links, and requests that other sites make."""

import hashlib
import secrets
import time
from collections.abc import Callable

from aiohttp import web

from adapters.console.references import number_in
from adapters.console.refusal import Refusal
from bridge.channel.console import ConsoleHost
from bridge.model import Json, conversation_key

COOKIE = "dingbridge_session"
LOGIN_LIFETIME = 10 * 60
SESSION_LIFETIME = 7 * 24 * 3600
SHARE_LIFETIME = 24 * 3600
OPEN_LOGINS = 100
LOGIN_WAIT = 5
_LOGOUTS = "console-logouts"


class ConsoleAccess:
    """`on_logout` is called on every node when a session has ended."""

    def __init__(self, host: ConsoleHost, on_logout: Callable[[], None]) -> None:
        self._host = host
        self._on_logout = on_logout
        # In this node's memory only: a restart voids unused links, and so cannot revive a used one.
        self._logins: dict[str, float] = {}
        self._ended: dict[str, float] | None = None
        host.nodes.answer("console/login", self._try_login_here)
        host.nodes.answer("console/logout", self._note_logout)

    def login_path(self) -> str:
        if len(self._logins) >= OPEN_LOGINS:
            del self._logins[next(iter(self._logins))]
        code = secrets.token_urlsafe(24)
        self._logins[_digest(code)] = time.time() + LOGIN_LIFETIME
        return f"/login/{code}"

    async def check_login(self, code: str, *, uses_it: bool = False) -> None:
        """The node that made the link decides. The code itself does not pass through the database."""
        attempt = {"digest": _digest(code), "uses_it": uses_it}
        if not (
            await self._try_login_here(attempt) or await self._host.nodes.ask("console/login", attempt, LOGIN_WAIT)
        ):
            raise Refusal(403, "link_spent")

    async def log_in(self, code: str, response: web.StreamResponse, *, secure: bool) -> None:
        await self.check_login(code, uses_it=True)
        session = self._host.signer.sign("console-session", secrets.token_hex(12), SESSION_LIFETIME)
        response.set_cookie(COOKIE, session, max_age=SESSION_LIFETIME, httponly=True, samesite="Lax", secure=secure)

    async def log_out(self, request: web.Request, response: web.StreamResponse) -> None:
        """Also voids any copy of the cookie, by remembering the session until it would have expired."""
        response.del_cookie(COOKIE)
        if not (session := self._session(request)):
            return
        ended, notes = await self._ended_sessions(), self._host.notes(_LOGOUTS)
        ended[session] = time.time() + SESSION_LIFETIME
        await notes.put(session, ended[session])
        self._on_logout()
        await self._host.nodes.ask_all("console/logout", None)
        for expired in [key for key, expiry in ended.items() if expiry < time.time()]:
            ended.pop(expired, None)
            await notes.delete(expired)

    async def is_operator(self, request: web.Request) -> bool:
        if request["has_token"]:
            return True
        session = self._session(request)
        if session is None or session in await self._ended_sessions():
            return False
        # It may have ended on another node, whose word of that can be lost.
        return not (self._host.nodes.name and await self._host.notes(_LOGOUTS).get(session))

    def share_path(self, conversation_id: int) -> str:
        return f"/shared/{self._host.signer.sign('console-share', conversation_key(conversation_id), SHARE_LIFETIME)}"

    def shared_conversation(self, token: str) -> int:
        if not (key := self._host.signer.verify("console-share", token)):
            raise Refusal(403, "link_expired")
        return number_in(key)

    async def _try_login_here(self, attempt: Json) -> bool | None:
        if self._logins.get(attempt["digest"], 0) < time.time():
            return None
        if attempt["uses_it"]:
            del self._logins[attempt["digest"]]
        return True

    async def _note_logout(self, _question: None) -> None:
        self._on_logout()

    def _session(self, request: web.Request) -> str | None:
        return self._host.signer.verify("console-session", request.cookies.get(COOKIE, ""))

    async def _ended_sessions(self) -> dict[str, float]:
        if self._ended is None:
            stored = await self._host.notes(_LOGOUTS).all()
            self._ended = self._ended or stored
        return self._ended


def _digest(code: str) -> str:
    return hashlib.sha256(code.encode(errors="replace")).hexdigest()


def is_navigation(request: web.Request) -> bool:
    """Whether a person's browser is opening this address as a page, as opposed to previewing or embedding it."""
    headers = request.headers
    return request.method == "GET" and headers.get("Sec-Fetch-Dest") == "document" and "Sec-Purpose" not in headers


def refuse_cross_site(request: web.Request, *, may_be_linked: bool) -> None:
    """Another site may link to a page, and nothing more. Another port on the same host counts as another site."""
    if site := request.headers.get("Sec-Fetch-Site"):
        allowed = site in ("same-origin", "none") or (may_be_linked and is_navigation(request))
    else:
        # Browsers leave that header out over plain HTTP, except to loopback.
        origin = request.headers.get("Origin")
        allowed = origin is None or origin.partition("://")[2] == request.host
    if not allowed:
        raise Refusal(403, "cross_site")
