"""The keys of a `type = "feishu"` channel. Times are seconds."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from bridge.kit.settings import ApiUrl, LinkSettings
from bridge.settings import Id, Secret

API_URL = "https://open.feishu.cn"


class FeishuSettings(LinkSettings):
    app_id: Id
    app_secret: Secret
    api_url: ApiUrl = API_URL

    reply: Literal["markdown", "card"] = "markdown"
    reactions: bool = True
    reaction_delay: NonNegativeFloat = 0.5
    card_updates: PositiveInt = 30
    card_interval: PositiveFloat = 1.5

    ping_interval: PositiveFloat = 15

    @property
    def identity(self) -> str:
        return self.app_id

    @property
    def connection_identity(self) -> tuple[object, ...]:
        return self.app_id, self.app_secret, self.api_url
