"""The one client of DingTalk's HTTP APIs: token, pacing, retries and time-outs."""

import asyncio
import json
import math
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import aiohttp
import structlog
from tenacity import RetryCallState, retry_if_exception
from yarl import URL

from adapters.dingtalk.api.errors import DingTalkError, Fault
from adapters.dingtalk.api.hosts import HostRules
from adapters.dingtalk.api.network import USER_AGENT, Network
from adapters.dingtalk.api.pacing import Pacer
from adapters.dingtalk.settings import DingTalkSettings
from bridge.kit.backoff import Backoff
from bridge.kit.retrying import retried
from bridge.model import Json

log = structlog.get_logger()

MESSAGE_TOPIC = "/v1.0/im/bot/messages/get"
CARD_TOPIC = "/v1.0/card/instances/callback"
ATTEMPTS = 3
# For each API. Every further call would open a connection, whose handshake takes the loop over a millisecond.
CALLS_AT_ONCE = 16
TOKEN_MARGIN = 300
UPLOAD_TIMEOUT = 300
JSON_HEADERS = {"Content-Type": "application/json", "Accept": "application/json"}

AllowanceName = Literal["api", "messages"]


class Meter(Protocol):
    def spent(self, name: AllowanceName) -> None: ...

    def exhausted(self, name: AllowanceName) -> None: ...

    def restored(self, name: AllowanceName) -> None: ...


@dataclass(slots=True)
class LinkCounts:
    """For the metrics. `calls` is by API and outcome. A channel's clients share one, so a reload resets nothing."""

    calls: Counter[tuple[str, str]] = field(default_factory=Counter)
    reconnects: int = 0


class Call(NamedTuple):
    """A call to `api_url`. It is plain JSON, so that one can be stored and made after a restart."""

    method: str
    name: str
    body: Json


def to_json(value: object) -> str:
    """DingTalk's size limits count bytes, which escapes would double for Chinese."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


class Api:
    def __init__(
        self, channel: str, settings: DingTalkSettings, meter: Meter | None = None, counts: LinkCounts | None = None
    ) -> None:
        self.channel = channel
        self.settings = settings
        self.network = Network(HostRules(settings))
        self.counts = counts or LinkCounts()
        self._meter = meter
        self._pacer = Pacer(1)
        self._call_slots: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(CALLS_AT_ONCE))
        self._token = ""
        self._renew_at = 0.0
        self._renewal: asyncio.Task[str] | None = None

    def apply(self, settings: DingTalkSettings) -> None:
        self.settings = settings
        self.network.rules = HostRules(settings)

    def robot_code(self, origin: Json) -> str:
        """The code of the robot that got a message, given its route or an attachment's source."""
        own = self.settings.client_id
        return (origin.get("robot_code") or own) if origin.get("client_id") == own else own

    async def close(self) -> None:
        if self._renewal:
            self._renewal.cancel()
            await asyncio.wait([self._renewal])
        await self.network.close()

    async def stream_address(self) -> str:
        """A WebSocket URL that is good for one connection."""
        name = "gateway/connections/open"
        body = {
            "clientId": self.settings.client_id,
            "clientSecret": self.settings.client_secret.get_secret_value(),
            "ua": USER_AGENT,
            "subscriptions": [{"type": "CALLBACK", "topic": topic} for topic in (MESSAGE_TOPIC, CARD_TOPIC)],
        }
        answer = await self._send_json(Call("POST", name, body), None)
        try:
            return str(URL(answer["endpoint"]).update_query(ticket=answer["ticket"]))
        except (KeyError, TypeError, ValueError):
            raise DingTalkError(name, Fault.UNCERTAIN, "no ticket in the answer") from None

    async def token(self) -> str:
        if time.time() < self._renew_at:
            return self._token
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew())
            # Reads the exception, which asyncio would report as lost if every waiter had been cancelled.
            self._renewal.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._renewal)

    async def keep_token(self) -> None:
        """Renews ahead of need, so that no picture waits for a token."""
        while True:
            with suppress(DingTalkError):
                await self.token()
            await asyncio.sleep(max(self._renew_at - time.time(), 60))

    async def call(self, call: Call, *, attempts: int = ATTEMPTS) -> Json:
        async def send(token: str) -> Json:
            return await self._send_json(call, "api", {"x-acs-dingtalk-access-token": token})

        return await self._retried(lambda: self._authorised(call.name, send), attempts)

    async def upload(self, path: Path, name: str, kind: Literal["image", "file"]) -> str:
        """Streams a file from disk and returns its media id."""

        async def send(token: str) -> Json:
            url = URL(f"{self.settings.oapi_url}/media/upload").with_query(access_token=token, type=kind)
            with path.open("rb") as content:
                form = aiohttp.FormData({"type": kind}, quote_fields=False)
                form.add_field("media", content, filename=name, content_type="application/octet-stream")
                return await self._send("media/upload", "POST", url, "api", UPLOAD_TIMEOUT, data=form)

        answer = await self._retried(lambda: self._authorised("media/upload", send), ATTEMPTS)
        if not answer.get("media_id"):
            raise DingTalkError("media/upload", Fault.UNCERTAIN, "no media id in the answer")
        return str(answer["media_id"])

    async def post_webhook(self, url: URL, body: Json) -> None:
        """Tried once: a throttled webhook stays shut for minutes, and the outbox repeats what is uncertain."""
        async with self._call_slots["webhook"]:
            await self._send("webhook", "POST", url, "messages", data=_encoded(body), headers=JSON_HEADERS)

    async def _renew(self) -> str:
        body = {"appKey": self.settings.client_id, "appSecret": self.settings.client_secret.get_secret_value()}
        answer = await self._send_json(call := Call("POST", "oauth2/accessToken", body), None)
        token, lifetime = answer.get("accessToken"), answer.get("expireIn", 7200)
        if not isinstance(token, str) or not isinstance(lifetime, int | float):
            raise DingTalkError(call.name, Fault.UNCERTAIN, "no token in the answer")
        self._token, self._renew_at = token, time.time() + max(lifetime - TOKEN_MARGIN, lifetime / 2)
        return token

    async def _authorised(self, name: str, send: Callable[[str], Awaitable[Json]]) -> Json:
        renewed = False
        while True:
            token, renewal = await self.token(), self._renewal
            try:
                async with self._call_slots[name]:
                    await self._pacer.wait(name, self.settings.calls_per_second)
                    return await send(token)
            except DingTalkError as error:
                if error.fault is not Fault.TOKEN or renewed:
                    raise
                renewed = True
                # Only the first caller to be refused asks for a new one.
                if self._renewal is renewal:
                    self._renew_at = 0

    async def _retried(self, work: Callable[[], Awaitable[Json]], attempts: int) -> Json:
        def throttled(state: RetryCallState) -> bool:
            error = state.outcome and state.outcome.exception()
            return isinstance(error, DingTalkError) and error.fault is Fault.THROTTLED

        delay = self.settings.retry_delay
        growing = Backoff(delay * 1.5, math.inf, jitter=1 / 3)
        # A throttled call costs nothing and its limit is counted by the second, so it is tried often and evenly.
        steady = Backoff(delay * 3.75, math.inf, factor=1, jitter=1 / 3)
        return await retried(
            work,
            retry=retry_if_exception(lambda error: isinstance(error, DingTalkError) and error.transient),
            stop=lambda state: state.attempt_number >= (attempts**2 if throttled(state) else attempts),
            wait=lambda state: steady(state) if throttled(state) else growing(state),
        )

    async def _send_json(self, call: Call, allowance: AllowanceName | None, headers: Json | None = None) -> Json:
        url = URL(f"{self.settings.api_url}/v1.0/{call.name}")
        headers = JSON_HEADERS | (headers or {})
        return await self._send(call.name, call.method, url, allowance, data=_encoded(call.body), headers=headers)

    async def _send(
        self, name: str, method: str, url: URL, allowance: AllowanceName | None, seconds: float = 0, **options: Any
    ) -> Json:
        usual_timeout = self.settings.request_timeout
        timeout = aiohttp.ClientTimeout(total=seconds or usual_timeout, connect=usual_timeout / 2)
        try:
            answer = await self.network.call(name, method, url, timeout=timeout, **options)
        except DingTalkError as error:
            self._count(name, allowance, error)
            raise
        self._count(name, allowance, None)
        return answer

    def _count(self, name: str, allowance: AllowanceName | None, error: DingTalkError | None) -> None:
        outcome = error.fault.value if error else "ok"
        log.debug("api.called", channel=self.channel, api=name, outcome=outcome, code=error.code if error else "")
        self.counts.calls[name, outcome] += 1
        if self._meter is None or allowance is None:
            return
        if error and error.fault is Fault.ALLOWANCE:
            self._meter.exhausted("api")
        elif not error or (error.status and error.fault not in (Fault.THROTTLED, Fault.UNREACHABLE)):
            self._meter.spent(allowance)
        if not error and allowance == "api":
            self._meter.restored("api")


def _encoded(body: Json) -> bytes:
    return to_json(body).encode(errors="replace")
