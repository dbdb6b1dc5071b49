"""The keys of a `type = "dingtalk"` channel. Times are seconds."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from bridge.kit.settings import ApiUrl, LinkSettings
from bridge.settings import Id, Secret

API_URL = "https://api.dingtalk.com"
OAPI_URL = "https://oapi.dingtalk.com"


class DingTalkSettings(LinkSettings):
    client_id: Id
    client_secret: Secret
    api_url: ApiUrl = API_URL
    oapi_url: ApiUrl = OAPI_URL

    connections: Annotated[int, Field(ge=1, le=20)] = 2
    calls_per_second: PositiveInt = 20
    sends_per_minute: PositiveInt = 20

    reply: Literal["markdown", "card"] = "markdown"
    tables: Literal["keep", "list"] = "list"
    reactions: bool = True
    reaction_delay: NonNegativeFloat = 0.5

    card_template: Id = "675cde2f-f526-40cb-b828-f5b2b57b8b77.schema"
    card_content_key: Id = "content"
    ask_template: Id = "c2a6355b-9724-4f7e-9653-d33fcb3311bb.schema"
    card_calls: Annotated[int, Field(ge=3)] = 20
    card_interval: PositiveFloat = 0.8
    card_pause: PositiveFloat = 1800

    api_allowance: PositiveInt = 5000
    message_allowance: PositiveInt = 3000
    allowance_warning: Annotated[float, Field(gt=0, le=1)] = 0.9

    @property
    def identity(self) -> str:
        return self.client_id

    @property
    def connection_identity(self) -> tuple[object, ...]:
        return self.client_id, self.client_secret, self.api_url, self.connections
