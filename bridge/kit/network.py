"""Outgoing HTTP: TLS, proxies and pooled connections."""

import functools
import socket
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from bridge.kit.faults import network_failure
from bridge.kit.hosts import HostRules, UntrustedHost, host_of, is_public
from bridge.kit.proxies import Proxies

# TLS hands over 256 kB at a time anyway. A larger buffer only adds memory, and copying to join the pieces.
READ_BUFFER = 64 * 1024
KEEP_ALIVE = 50


class Answer(NamedTuple):
    status: int
    body: bytes
    headers: Mapping[str, str]


class Network(AbstractResolver):
    """It is its own session's resolver, so the addresses that were checked are those connected to."""

    def __init__(self, rules: HostRules, names: AbstractResolver | None = None, user_agent: str = "dingbridge") -> None:
        self.user_agent = user_agent
        self.rules = rules
        self.proxies = Proxies()
        self._names = names

    @functools.cached_property
    def _session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(resolver=self, limit=0, keepalive_timeout=KEEP_ALIVE),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": self.user_agent, "Accept-Encoding": "identity"},
            read_bufsize=READ_BUFFER,
        )

    def request(self, method: str, url: URL, **options: Any) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        """Follows no redirect: it could carry a token, or lead anywhere."""
        proxy = self.proxies.for_url(url)
        return self._session.request(method, url, proxy=proxy, allow_redirects=False, **options)

    async def call(self, name: str, method: str, url: URL, **options: Any) -> Answer:
        """One API request. A failure of the network becomes an `ApiError` that bears `name`."""
        try:
            async with self.request(method, url, **options) as response:
                return Answer(response.status, await response.read(), response.headers)
        except (aiohttp.ClientError, OSError) as error:
            raise network_failure(name, error) from None

    async def reach(self, url: URL, seconds: float) -> None:
        """For `doctor`. Any HTTP answer shows that the name, the proxy and the certificate are in order."""
        await self.call(str(url.host), "HEAD", url, timeout=aiohttp.ClientTimeout(total=seconds))

    async def vet(self, url: URL) -> None:
        """Checks a URL beforehand, since literal addresses and proxied names never come to `resolve`."""
        if not self.rules.may_be_private(host := host_of(url)):
            _require_public(host, await self._look_up(host, url.port or 0, socket.AF_UNSPEC))

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await self._look_up(host, port, family)
        name = host.lower().rstrip(".")
        if name not in self.proxies.hosts and not self.rules.may_be_private(name):
            _require_public(name, found)
        return found

    async def _look_up(self, host: str, port: int, family: socket.AddressFamily) -> list[ResolveResult]:
        return await (self._names or aiohttp.ThreadedResolver()).resolve(host, port, family)

    async def close(self) -> None:
        if "_session" in vars(self):
            await self._session.close()


def _require_public(host: str, found: list[ResolveResult]) -> None:
    if not all(is_public(result["host"]) for result in found):
        raise UntrustedHost(f"{host} is not a public address; if it is yours, add it to download_hosts")
