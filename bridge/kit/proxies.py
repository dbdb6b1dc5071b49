"""Which proxy a request goes through."""

from typing import Literal
from urllib import request

import structlog
from yarl import URL

from bridge.kit.hosts import host_of
from bridge.loopback import is_loopback
from bridge.texts.operating import phrase

log = structlog.get_logger()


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

    def finding(self, url: URL) -> tuple[Literal["ok", "warn"], str, str]:
        """The outcome, detail and fix of `doctor`'s check."""
        if self.unusable:
            detail = phrase("platform.unusable_proxy", variables=", ".join(self.unusable))
            return "warn", detail, phrase("platform.set_proxy")
        if not self.for_url(url):
            return "ok", phrase("platform.no_proxy"), ""
        return "ok", phrase("platform.proxy", proxy=self.name_for(url)), ""

    def warn_of_unusable(self, channel: str) -> None:
        for variable in self.unusable:
            log.warning("proxy.ignored", channel=channel, variable=variable, fix="use an http:// proxy")


def _http_proxy(value: str) -> URL | None:
    try:
        proxy = URL(value if "://" in value else f"http://{value}")
    except ValueError:
        return None
    return proxy if proxy.scheme in ("http", "https") and proxy.host else None
