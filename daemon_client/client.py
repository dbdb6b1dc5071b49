"""The calls on the daemon as a whole."""

from typing import Self

from daemon_client.errors import MalformedReply, NotFound
from daemon_client.models import Capabilities, Registration, SessionList, SessionStatus
from daemon_client.session import DaemonSession
from daemon_client.transport import Transport, route


class DaemonClient:
    """`timeout` is the longest silence within a request; the default outlasts the daemon's own for a resume.

    TLS trusts the system's store, or `SSL_CERT_FILE`. The proxy variables apply to every host but loopback;
    a SOCKS proxy is ignored.
    """

    def __init__(self, url: str, token: str | None = None, *, timeout: float = 70) -> None:
        self._transport = Transport(url, token, timeout)

    @property
    def address(self) -> str:
        """The URL in one spelling: in lower case, with no default port, and with `localhost` for any loopback host."""
        return self._transport.address

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes the connections. Sessions and their turns go on."""
        await self._transport.close()

    async def capabilities(self) -> Capabilities:
        return Capabilities.parse(await self._transport.request("GET", "/capabilities"))

    async def create_session(
        self, *, session_id: str | None = None, cwd: str | None = None, approval_mode: str | None = None
    ) -> DaemonSession:
        """A session of its own, in the primary workspace unless `cwd` names another.

        With a UUID as `session_id`, a repeat raises `SessionExists` instead of making a second one.
        """
        session = await self._join(
            "/session", sessionScope="thread", sessionId=session_id, cwd=cwd, approvalMode=approval_mode
        )
        if session.was_live:
            raise MalformedReply("the daemon gave a shared session instead of a new one")
        return session

    async def resume_session(
        self, session_id: str, *, cwd: str | None = None, approval_mode: str | None = None
    ) -> DaemonSession:
        """Joins a session under a new client id, loading it if need be. Loading forgets its approval mode."""
        return await self._join(route("session", session_id, "resume"), cwd=cwd, approvalMode=approval_mode)

    def session(self, session_id: str) -> DaemonSession:
        """A session that is not joined: no request is made, and calls on it carry no client id."""
        return DaemonSession(self._transport, session_id)

    async def live_sessions(self, workspace: str) -> list[SessionStatus]:
        reply = await self._transport.request("GET", route("workspaces", workspace, "sessions", "live-state"))
        return SessionList.parse(reply).sessions

    async def has_path(self, workspace: str, path: str) -> bool:
        """Whether the daemon sees that path, which is relative to the workspace."""
        try:
            await self._transport.request("GET", route("workspaces", workspace, "stat"), params={"path": path})
        except NotFound:
            return False
        return True

    async def _join(self, path: str, **fields: str | None) -> DaemonSession:
        body = {name: value for name, value in fields.items() if value is not None}
        registration = Registration.parse(await self._transport.request("POST", path, json=body))
        return DaemonSession(self._transport, registration.session_id, registration)
