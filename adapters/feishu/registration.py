"""Creates a Feishu or Lark app from a scanned QR code."""

import asyncio
import time
from collections.abc import Callable

import aiohttp
from yarl import URL

from adapters.feishu.api import host_rules
from adapters.feishu.settings import API_URL
from adapters.feishu.texts import phrase
from bridge.app.setup.account import Credentials, RegistrationError
from bridge.kit.faults import ApiError, json_object, text_at
from bridge.kit.network import Network
from bridge.model import Json
from bridge.texts import operating

LARK_URL = "https://open.larksuite.com"
SLOW_DOWN = 5
_ENDINGS = {"access_denied": phrase("setup.declined"), "expired_token": operating.phrase("registration.expired")}


async def register(api_url: str, show: Callable[[str], None]) -> Credentials:
    network = Network(host_rules(api_url))

    async def post(**form: str) -> Json:
        url = URL(f"{api_url.replace('://open.', '://accounts.')}/oauth/v1/app/registration")
        answer = await network.call("app/registration", "POST", url, data=form, timeout=aiohttp.ClientTimeout(total=10))
        return json_object(answer.body)

    try:
        await post(action="init")
        begun = await post(
            action="begin", archetype="PersonalAgent", auth_method="client_secret", request_user_info="open_id"
        )
        show(begun["verification_uri_complete"])
        deadline, interval = time.monotonic() + begun.get("expires_in", 600), begun.get("interval") or 5
        while time.monotonic() < deadline:
            await asyncio.sleep(interval)
            try:
                poll = await post(action="poll", device_code=begun["device_code"])
            except ApiError:
                continue
            if text_at(poll, "user_info", "tenant_brand") == "lark" and api_url == API_URL:
                api_url = LARK_URL
            if poll.get("client_secret"):
                keys = (("api_url", api_url),) if api_url != API_URL else ()
                return Credentials(
                    poll["client_id"], poll["client_secret"], keys, text_at(poll, "user_info", "open_id")
                )
            if (error := text_at(poll, "error")) == "slow_down":
                interval += SLOW_DOWN
            elif error not in ("", "authorization_pending"):
                raise RegistrationError(
                    _ENDINGS.get(
                        error,
                        operating.phrase("registration.refused", platform=phrase("setup.platform"), error=repr(error)),
                    )
                )
        raise RegistrationError(_ENDINGS["expired_token"])
    except ApiError as error:
        raise RegistrationError(operating.phrase("registration.failed", error=error)) from None
    except KeyError as missing:
        raise RegistrationError(
            operating.phrase("registration.incomplete", platform=phrase("setup.platform"), field=missing)
        ) from None
    finally:
        await network.close()
