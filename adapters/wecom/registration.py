"""Creates a WeCom robot from a scanned QR code. It never connects as that robot."""

import asyncio
import sys
import time
from collections.abc import Callable

import aiohttp
from yarl import URL

from adapters.wecom.texts import phrase
from bridge.app.setup.account import Credentials, RegistrationError
from bridge.kit.faults import ApiError, json_object, text_at
from bridge.kit.hosts import HostRules
from bridge.kit.network import Network
from bridge.model import Json
from bridge.texts import operating

QR_URL = "https://work.weixin.qq.com"
POLL_INTERVAL = 3
CODE_LIFETIME = 300
_TIMEOUT = aiohttp.ClientTimeout(total=10)


async def register(base_url: str, show: Callable[[str], None]) -> Credentials:
    network = Network(HostRules([base_url], ()))

    async def get(step: str, **query: str) -> Json:
        answer = await network.call(step, "GET", URL(f"{base_url}/ai/qc/{step}").with_query(query), timeout=_TIMEOUT)
        return json_object(json_object(answer.body).get("data"))

    try:
        code = await get("generate", source="dingbridge", plat="1" if sys.platform == "darwin" else "3")
        if not (text_at(code, "scode") and text_at(code, "auth_url")):
            raise RegistrationError(phrase("setup.no_code"))
        show(code["auth_url"])
        deadline = time.monotonic() + CODE_LIFETIME
        while time.monotonic() < deadline:
            try:
                result = await get("query_result", scode=code["scode"])
            except ApiError:
                result = {}  # The code is still good after a fault of the network.
            if result.get("status") == "success":
                robot = Credentials(text_at(result, "bot_info", "botid"), text_at(result, "bot_info", "secret"))
                if not (robot.id and robot.secret):
                    raise RegistrationError(phrase("setup.incomplete"))
                return robot
            await asyncio.sleep(POLL_INTERVAL)
        raise RegistrationError(operating.phrase("registration.expired"))
    except ApiError as error:
        raise RegistrationError(operating.phrase("registration.failed", error=error)) from None
    finally:
        await network.close()
