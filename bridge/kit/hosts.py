"""Which hosts may be contacted, and how. URLs in callbacks and redirects are not trusted."""

import ipaddress
from collections.abc import Iterable

from yarl import URL

_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class UntrustedHost(Exception):
    """Its message names the host and nothing else of the URL."""


def is_under(host: str, domains: Iterable[str]) -> bool:
    return any(host == domain or host.endswith(f".{domain}") for domain in domains)


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        if ip.is_site_local:
            return False
        ip = ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour or ip
    return ip.is_global and not (ip.is_multicast or ip.is_reserved)


def host_of(url: URL) -> str:
    return (url.raw_host or "").lower().rstrip(".")


class HostRules:
    """`configured` are the base URLs in the config. `domains` are the platform's, and the operator's own."""

    def __init__(self, configured: Iterable[str], domains: Iterable[str]) -> None:
        bases = [URL(base) for base in configured]
        self.configured = {host_of(base) for base in bases}
        self._plain = {host_of(base) for base in bases if base.scheme in ("http", "ws")}
        self._domains = tuple(domains)

    def may_be_private(self, host: str) -> bool:
        """Behind proxies and split DNS, these names resolve to private addresses."""
        return host in self.configured or is_under(host, self._domains)

    def secured(self, address: str, *, relative_to: URL | None = None) -> URL:
        """The URL over HTTPS, with its path and query left byte for byte, since they are signed."""
        try:
            url = URL(address, encoded=True)
            url = relative_to.join(url) if relative_to else url
            host, port = host_of(url), url.explicit_port
            host.encode("idna")
        except ValueError:
            raise UntrustedHost("not a URL") from None
        if url.scheme not in ("http", "https") or not host or "@" in url.raw_authority:
            raise UntrustedHost("not a plain web address")
        if url.scheme == "https" or host in self._plain:
            return url
        return (url.with_port(None) if port == 80 else url).with_scheme("https")
