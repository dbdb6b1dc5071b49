"""Creates a DingTalk app from a scanned QR code."""

import asyncio
import time
from collections.abc import Callable

import aiohttp
from yarl import URL

from adapters.dingtalk.api.errors import read_response
from adapters.dingtalk.api.hosts import USER_AGENT, host_rules
from adapters.dingtalk.settings import DingTalkSettings
from adapters.dingtalk.texts import phrase
from bridge.app.setup.account import RegistrationError
from bridge.kit.faults import ApiError, Fault
from bridge.kit.network import Network
from bridge.model import Json
from bridge.texts import operating

# In a row. Polls also fail while the person tries again on their phone.
MOST_FAILED_POLLS = 24
# Chooses the page that creates a robot. DingTalk's own connector sends this value.
SOURCE = "DING_DWS_CLAW"


async def register(oapi_url: str, show: Callable[[str], None]) -> tuple[str, str]:
    """Hands `show` the address to scan, and returns the new app's client id and secret."""
    settings = DingTalkSettings.model_construct(oapi_url=oapi_url)
    network = Network(host_rules(settings), user_agent=USER_AGENT)

    async def post(step: str, body: Json) -> Json:
        name, timeout = f"app/registration/{step}", aiohttp.ClientTimeout(total=settings.request_timeout)
        answer = await network.call(name, "POST", URL(f"{oapi_url}/{name}"), json=body, timeout=timeout)
        return read_response(name, answer.status, answer.body)

    try:
        begun = await post("begin", {"nonce": (await post("init", {"source": SOURCE}))["nonce"]})
        show(begun["verification_uri_complete"])
        deadline, failures = time.monotonic() + begun.get("expires_in", 7200), 0
        while time.monotonic() < deadline:
            await asyncio.sleep(begun.get("interval") or 5)
            try:
                poll = await post("poll", {"device_code": begun["device_code"]})
            except ApiError as error:
                if error.fault is Fault.REFUSED:
                    raise
                poll = {"status": "FAIL", "fail_reason": str(error)}
            if poll["status"] == "SUCCESS":
                return poll["client_id"], poll["client_secret"]
            if poll["status"] == "EXPIRED":
                break
            failures = failures + 1 if poll["status"] == "FAIL" else 0
            if failures >= MOST_FAILED_POLLS:
                raise RegistrationError(
                    operating.phrase(
                        "registration.refused", platform=phrase("setup.platform"), error=repr(poll.get("fail_reason"))
                    )
                )
        raise RegistrationError(operating.phrase("registration.expired"))
    except ApiError as error:
        raise RegistrationError(operating.phrase("registration.failed", error=error)) from None
    except KeyError as missing:
        raise RegistrationError(
            operating.phrase("registration.incomplete", platform=phrase("setup.platform"), field=missing)
        ) from None
    finally:
        await network.close()
