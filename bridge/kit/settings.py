"""The config keys that the kit reads. Times are seconds."""

import re
from typing import Annotated

from pydantic import AfterValidator, PositiveFloat
from yarl import URL

from bridge.settings import BaseUrl, ChannelSettings, Ids


def _host_names(hosts: tuple[str, ...]) -> tuple[str, ...]:
    names = tuple(host.lower().removeprefix("*.") for host in hosts)
    if not all(re.fullmatch(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*", name) for name in names):
        raise ValueError('give bare host names, such as "files.example.com", with no scheme, port or path')
    return names


def _with_host(url: str) -> str:
    if not URL(url).host:
        raise ValueError("must name a host")
    return url


ApiUrl = Annotated[BaseUrl, AfterValidator(_with_host)]


class LinkSettings(ChannelSettings):
    """What every channel that connects out to a platform shares."""

    download_hosts: Annotated[Ids, AfterValidator(_host_names)] = ()
    request_timeout: PositiveFloat = 10
    retry_delay: PositiveFloat = 0.4
    ping_interval: PositiveFloat = 5
    ping_timeout: PositiveFloat = 7

    @property
    def connection_identity(self) -> tuple[object, ...]:
        """What cannot change without new connections."""
        return (self.identity,)
