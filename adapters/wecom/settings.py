"""The keys of a `type = "wecom"` channel. Times are seconds."""

from typing import Annotated, Literal

from pydantic import AfterValidator, PositiveFloat
from yarl import URL

from bridge.kit.settings import LinkSettings
from bridge.settings import Id, Secret

WS_URL = "wss://openws.work.weixin.qq.com"


def socket_address(address: str) -> str:
    url = URL(address)
    if url.scheme not in ("ws", "wss") or not url.host:
        raise ValueError("must be an absolute URL that starts with wss:// or ws://")
    return address


class WeComSettings(LinkSettings):
    bot_id: Id
    secret: Secret
    ws_url: Annotated[str, AfterValidator(socket_address)] = WS_URL
    ping_interval: PositiveFloat = 15

    reply: Literal["live", "markdown"] = "live"
    live_interval: PositiveFloat = 1
    tables: Literal["keep", "list"] = "keep"

    @property
    def identity(self) -> str:
        return self.bot_id
