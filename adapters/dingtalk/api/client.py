"""The one client of DingTalk's HTTP APIs: token, pacing, retries and time-outs."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Literal, Protocol

import aiohttp
from yarl import URL

from adapters.dingtalk.api.errors import next_action, read_response
from adapters.dingtalk.api.hosts import USER_AGENT, host_rules
from adapters.dingtalk.settings import DingTalkSettings
from bridge.kit.calls import Call, LinkCounts, retried_call, to_json
from bridge.kit.faults import ApiError, Fault
from bridge.kit.network import Network
from bridge.kit.nodes import Nodes
from bridge.kit.pacing import Pacer
from bridge.kit.tokens import AccessToken
from bridge.model import Json

MESSAGE_TOPIC = "/v1.0/im/bot/messages/get"
CARD_TOPIC = "/v1.0/card/instances/callback"
ATTEMPTS = 3
# For each API. Every further call would open a connection, whose handshake takes the loop over a millisecond.
CALLS_AT_ONCE = 16
UPLOAD_TIMEOUT = 300
JSON_HEADERS = {"Content-Type": "application/json", "Accept": "application/json"}

AllowanceName = Literal["api", "messages"]


class Meter(Protocol):
    def spent(self, name: AllowanceName) -> None: ...

    def exhausted(self, name: AllowanceName) -> None: ...

    def restored(self, name: AllowanceName) -> None: ...


class Api:
    def __init__(
        self,
        channel: str,
        settings: DingTalkSettings,
        nodes: Nodes,
        meter: Meter | None = None,
        counts: LinkCounts | None = None,
    ) -> None:
        self.channel = channel
        self.settings = settings
        self.network = Network(host_rules(settings), user_agent=USER_AGENT)
        self.counts = counts or LinkCounts()
        self._nodes = nodes
        self._meter = meter
        self._pacer = Pacer(1)
        self._call_slots: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(CALLS_AT_ONCE))
        self.token = AccessToken(self._issue_token)

    @property
    def address(self) -> str:
        return self.settings.api_url

    def advice(self, error: ApiError) -> str:
        return next_action(error)

    def apply(self, settings: DingTalkSettings) -> None:
        self.settings = settings
        self.network.rules = host_rules(settings)

    def robot_code(self, origin: Json) -> str:
        """The code of the robot that got a message, given its route or an attachment's source."""
        own = self.settings.client_id
        return (origin.get("robot_code") or own) if origin.get("client_id") == own else own

    async def close(self) -> None:
        await self.token.close()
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
            raise ApiError(name, Fault.UNCERTAIN, "no ticket in the answer") from None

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
            raise ApiError("media/upload", Fault.UNCERTAIN, "no media id in the answer")
        return str(answer["media_id"])

    async def post_webhook(self, url: URL, body: Json) -> None:
        """Tried once: a throttled webhook stays shut for minutes, and the outbox repeats what is uncertain."""
        async with self._call_slots["webhook"]:
            await self._send("webhook", "POST", url, "messages", data=_encoded(body), headers=JSON_HEADERS)

    async def _issue_token(self) -> tuple[str, float]:
        body = {"appKey": self.settings.client_id, "appSecret": self.settings.client_secret.get_secret_value()}
        answer = await self._send_json(call := Call("POST", "oauth2/accessToken", body), None)
        token, lifetime = answer.get("accessToken"), answer.get("expireIn", 7200)
        if not isinstance(token, str) or not isinstance(lifetime, int | float):
            raise ApiError(call.name, Fault.UNCERTAIN, "no token in the answer")
        return token, lifetime

    async def _authorised(self, name: str, send: Callable[[str], Awaitable[Json]]) -> Json:
        async def paced(token: str) -> Json:
            async with self._call_slots[name]:
                await self._pacer.wait(name, self._nodes.part_of(self.settings.calls_per_second))
                return await send(token)

        return await self.token.use(paced)

    async def _retried(self, work: Callable[[], Awaitable[Json]], attempts: int) -> Json:
        return await retried_call(work, attempts, self.settings.retry_delay)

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
            status, body, _ = await self.network.call(name, method, url, timeout=timeout, **options)
            answer = read_response(name, status, body)
        except ApiError as error:
            self._count(name, allowance, error)
            raise
        self._count(name, allowance, None)
        return answer

    def _count(self, name: str, allowance: AllowanceName | None, error: ApiError | None) -> None:
        self.counts.called(self.channel, name, error)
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
