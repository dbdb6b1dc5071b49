"""HTTP to one daemon, with its failures turned into our errors."""

import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from ipaddress import ip_address
from typing import Any
from urllib.parse import quote
from urllib.request import getproxies_environment, proxy_bypass

import httpx
from httpx_sse import EventSource, SSEError

from daemon_client.errors import MalformedReply, Unreachable, refusal

_CONNECT_TIMEOUT = 10
# The daemon sends a heartbeat every 15 s, so a stream that misses three is dead.
_STREAM_TIMEOUT = httpx.Timeout(45, connect=_CONNECT_TIMEOUT)
# Node closes an idle connection after 5 s. Letting go first avoids writing a prompt to one that is closing.
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=16, keepalive_expiry=3)


def route(*segments: str) -> str:
    """A path in which no segment can be read as anything but a name."""
    return "".join(f"/{quote(part, safe='') if part.strip('.') else part.replace('.', '%2E')}" for part in segments)


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def _proxy_for(url: httpx.URL) -> str | None:
    """Left to itself, httpx fails on any variable that it cannot use, such as a SOCKS proxy for other programs."""
    if _is_loopback(url.host) or proxy_bypass(url.netloc.decode()):
        return None
    variables = getproxies_environment()
    named = filter(None, (variables.get(url.scheme), variables.get("all")))
    proxies = (proxy if "://" in proxy else f"http://{proxy}" for proxy in named)
    return next((proxy for proxy in proxies if proxy.startswith(("http://", "https://"))), None)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except SSEError:
        raise MalformedReply("the daemon's reply is not an event stream") from None
    except (httpx.RequestError, ssl.SSLError) as error:
        raise Unreachable(error) from None
    except AttributeError as error:
        # On uvloop, a connection that was just reset has no socket left, and anyio asks it for its peer.
        if error.name != "getpeername":
            raise
        raise Unreachable(ConnectionResetError()) from None


class Transport:
    def __init__(self, url: str, token: str | None, timeout: float) -> None:
        base = httpx.URL(url)
        self.address = str(base.copy_with(host="localhost") if _is_loopback(base.host) else base).rstrip("/")
        self._http = httpx.AsyncClient(
            base_url=base,
            headers={b"Authorization": f"Bearer {token}".encode()} if token else None,
            # Loading the system's certificates is slow, and plain HTTP has no use for them.
            verify=ssl.create_default_context() if base.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            proxy=_proxy_for(base),
            trust_env=False,
            timeout=httpx.Timeout(timeout, connect=_CONNECT_TIMEOUT),
            limits=_LIMITS,
        )

    async def request(self, method: str, path: str, **options: Any) -> bytes:
        with _translated():
            response = await self._http.request(method, path, **options)
        if not response.is_success:
            raise refusal(response)
        return response.content

    @asynccontextmanager
    async def subscribe(self, path: str, headers: dict[str, str]) -> AsyncIterator[EventSource]:
        headers = headers | {"Accept": "text/event-stream"}
        params = {"maxQueued": 2048}
        with _translated():
            async with self._http.stream("GET", path, params=params, headers=headers, timeout=_STREAM_TIMEOUT) as reply:
                if not reply.is_success:
                    await reply.aread()
                    raise refusal(reply)
                yield EventSource(reply)

    async def close(self) -> None:
        await self._http.aclose()
