"""The settings of a channel with `type = "web"`."""

from typing import Literal

from pydantic import NonNegativeFloat

from bridge.settings import ChannelSettings, Ids

OPERATOR_ID = "operator"


class WebSettings(ChannelSettings):
    """Whoever is logged in to the console is the operator. Each message is complete when sent, and is its own turn."""

    allow_users: Ids = (OPERATOR_ID,)
    admins: Ids = (OPERATOR_ID,)
    pairing: bool = False
    busy: Literal["collect", "followup", "steer"] = "followup"
    merge_window: NonNegativeFloat = 0
