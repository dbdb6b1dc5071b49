"""Posting alerts to the operator's webhook, which still works when the chat platform is the trouble."""

import aiohttp
import structlog
from tenacity import retry_if_exception_type, stop_after_attempt

from bridge.kit.backoff import Backoff
from bridge.kit.retrying import retried

log = structlog.get_logger()

_FAILURES = (aiohttp.ClientError, TimeoutError)


async def post_alert(url: str, key: str, text: str) -> None:
    """The body is in the shape that the group robots of DingTalk and WeCom take."""
    body = {"msgtype": "text", "text": {"content": text}, "alert": key}
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(10), raise_for_status=True, trust_env=True) as http:

        async def post() -> None:
            (await http.post(url, json=body)).release()

        try:
            await retried(
                post, retry=retry_if_exception_type(_FAILURES), stop=stop_after_attempt(8), wait=Backoff(1, 60)
            )
        except _FAILURES as error:
            log.error("alert.webhook_failed", alert=key, error=type(error).__name__)
