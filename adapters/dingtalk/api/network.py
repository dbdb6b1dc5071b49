"""Outgoing HTTP: TLS, proxies and pooled connections."""

import functools
import socket
from contextlib import AbstractAsyncContextManager
from typing import Any
from urllib import request

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from adapters.dingtalk.api.errors import network_failure, read_response
from adapters.dingtalk.api.hosts import HostRules, UntrustedHost, host_of, is_public
from bridge.loopback import is_loopback
from bridge.model import Json

USER_AGENT = "dingbridge-sdk-python/1"
# TLS hands over 256 kB at a time anyway. A larger buffer only adds memory, and copying to join the pieces.
READ_BUFFER = 64 * 1024
KEEP_ALIVE = 50


class Proxies:
    """The proxy variables, read once. `unusable` names those that hold no HTTP proxy, and are ignored."""

    def __init__(self) -> None:
        self._variables = request.getproxies_environment()
        self._by_scheme: dict[str, URL] = {}
        self.unusable: list[str] = []
        for scheme in ("https", "http", "all"):
            if value := self._variables.get(scheme):
                if proxy := _http_proxy(value):
                    self._by_scheme[scheme] = proxy
                else:
                    self.unusable.append(f"{scheme.upper()}_PROXY")
        self.hosts = {host_of(proxy) for proxy in self._by_scheme.values()}

    def for_url(self, url: URL) -> URL | None:
        scheme = "https" if url.scheme in ("https", "wss") else "http"
        proxy = self._by_scheme.get(scheme) or self._by_scheme.get("all")
        if proxy is None or is_loopback(host := host_of(url)):
            return None
        bypassed = request.proxy_bypass_environment(f"{host}:{url.port}", self._variables)  # type: ignore[attr-defined]
        return None if bypassed else proxy

    def name_for(self, url: URL) -> str:
        """The proxy without its user and password."""
        proxy = self.for_url(url)
        return str(proxy.origin()) if proxy else "none"


def _http_proxy(value: str) -> URL | None:
    try:
        proxy = URL(value if "://" in value else f"http://{value}")
    except ValueError:
        return None
    return proxy if proxy.scheme in ("http", "https") and proxy.host else None


class Network(AbstractResolver):
    """It is its own session's resolver, so the addresses that were checked are those connected to."""

    def __init__(self, rules: HostRules, names: AbstractResolver | None = None) -> None:
        self.rules = rules
        self.proxies = Proxies()
        self._names = names

    @functools.cached_property
    def _session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(resolver=self, limit=0, keepalive_timeout=KEEP_ALIVE),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": USER_AGENT, "Accept-Encoding": "identity"},
            read_bufsize=READ_BUFFER,
        )

    def request(self, method: str, url: URL, **options: Any) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        """Follows no redirect: it could carry a token, or lead anywhere."""
        proxy = self.proxies.for_url(url)
        return self._session.request(method, url, proxy=proxy, allow_redirects=False, **options)

    async def call(self, name: str, method: str, url: URL, **options: Any) -> Json:
        """One API request. Every failure becomes a `DingTalkError` that bears `name`."""
        try:
            async with self.request(method, url, **options) as response:
                return read_response(name, response.status, await response.read())
        except (aiohttp.ClientError, OSError) as error:
            raise network_failure(name, error) from None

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
