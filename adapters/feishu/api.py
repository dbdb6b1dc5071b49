"""The one client of Feishu's HTTP API: token, pacing, retries and time-outs."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from pathlib import Path
from typing import Any
from urllib.parse import quote

import aiohttp
from yarl import URL

from adapters.feishu.errors import next_action, read_answer
from adapters.feishu.settings import FeishuSettings
from bridge.kit import downloads
from bridge.kit.calls import Call, LinkCounts, retried_call, to_json
from bridge.kit.faults import ApiError, Fault, json_object
from bridge.kit.hosts import HostRules
from bridge.kit.network import Answer, Network
from bridge.kit.nodes import Nodes
from bridge.kit.pacing import Pacer
from bridge.kit.tokens import AccessToken
from bridge.model import AttachmentError, Json, Problem
from bridge.settings import Limits

ATTEMPTS = 3
CALLS_PER_SECOND, CALLS_PER_MINUTE = 50, 1000
LONGEST_THROTTLE = 60
UPLOAD_TIMEOUT = 300
LARGEST_REFUSAL = 64 * 1024
RESOURCE = "im/v1/messages/{message_id}/resources/{key}?type={type}"
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_PROBLEMS = {"234043": Problem.NOT_PROVIDED, "234037": Problem.TOO_LARGE}

OnOutcome = Callable[[str, ApiError | None], None]


def host_rules(api_url: str, *own: str) -> HostRules:
    return HostRules([api_url], ["feishu.cn", "larksuite.com", *own])


class Api:
    """A call's name is its path under /open-apis. Each `{placeholder}` in it is taken out of the call's body.

    `on_outcome` hears of every request, with the API's name and the error, if any.
    """

    def __init__(
        self, channel: str, settings: FeishuSettings, nodes: Nodes, counts: LinkCounts, on_outcome: OnOutcome | None
    ) -> None:
        self.channel = channel
        self.settings = settings
        self.counts = counts
        self.network = Network(host_rules(settings.api_url, *settings.download_hosts))
        self.token = AccessToken(self._issue_token)
        self._nodes = nodes
        self._on_outcome = on_outcome
        self._seconds, self._minutes = Pacer(1), Pacer(60)
        self._throttled_until: dict[str, float] = {}

    @property
    def address(self) -> str:
        return self.settings.api_url

    def advice(self, error: ApiError) -> str:
        return next_action(error)

    def apply(self, settings: FeishuSettings) -> None:
        self.settings = settings
        self.network.rules = host_rules(settings.api_url, *settings.download_hosts)

    async def close(self) -> None:
        await self.token.close()
        await self.network.close()

    async def socket_address(self) -> str:
        """A WebSocket URL, which holds credentials."""
        name, settings = "callback/ws/endpoint", self.settings
        body = {"AppID": settings.app_id, "AppSecret": settings.app_secret.get_secret_value()}
        answer = await self._send(name, "POST", URL(f"{self.address}/{name}"), Fault.CREDENTIALS, json=body)
        if not re.match(r"wss?://[\w.-]+(:\d{1,5})?(/|$)", address := str(json_object(answer.get("data")).get("URL"))):
            raise ApiError(name, Fault.UNCERTAIN, "no address in the answer")
        return address

    async def call(self, call: Call, *, attempts: int = ATTEMPTS) -> Json:
        """Returns the answer's `data`, or the whole answer for the few APIs that have none."""
        url, body = self._located(call)

        async def send(headers: dict[str, str]) -> Json:
            headers["Content-Type"] = "application/json; charset=utf-8"
            data = to_json(body).encode(errors="replace") if body else None
            return await self._send(call.name, call.method, url, data=data, headers=headers)

        return await self._authorised(call.name, send, attempts)

    async def upload(self, name: str, fields: dict[str, str], file_field: str, path: Path) -> Json:
        async def send(headers: dict[str, str]) -> Json:
            url, _ = self._located(Call("POST", name, {}))
            with path.open("rb") as content:
                form = aiohttp.FormData(fields)
                form.add_field(file_field, content, filename="upload", content_type="application/octet-stream")
                return await self._send(name, "POST", url, seconds=UPLOAD_TIMEOUT, data=form, headers=headers)

        return await self._authorised(name, send, ATTEMPTS)

    async def download(self, source: Json, limits: Limits) -> AsyncGenerator[bytes, None]:
        url, _ = self._located(Call("GET", RESOURCE, source))

        async def inspect(response: aiohttp.ClientResponse) -> None:
            if response.status != 200:
                refusal = b""
                while len(refusal) < LARGEST_REFUSAL and (piece := await response.content.readany()):
                    refusal += piece
                self._read(RESOURCE, Answer(response.status, refusal, response.headers))
            self._count(RESOURCE, None)

        async def begin(token: str) -> tuple[bytes, AsyncGenerator[bytes, None]]:
            await self._pace(RESOURCE)
            pieces = downloads.download(self.network, str(url), limits, headers=_bearing(token), inspect=inspect)
            return await anext(pieces, b""), pieces

        try:
            first, rest = await self.token.use(begin)
        except ApiError as error:
            problem = _PROBLEMS.get(error.code)
            raise (AttachmentError(problem, str(error)) if problem else downloads.attachment_error(error)) from None
        async with aclosing(rest):
            yield first
            async for piece in rest:
                yield piece

    def _located(self, call: Call) -> tuple[URL, Json]:
        body = dict(call.body)
        path = _PLACEHOLDER.sub(lambda found: quote(body.pop(found[1]), safe="", errors="replace"), call.name)
        return URL(f"{URL(self.address + '/')}open-apis/{path}", encoded=True), body

    async def _issue_token(self) -> tuple[str, float]:
        name, settings = "auth/v3/tenant_access_token/internal", self.settings
        body = {"app_id": settings.app_id, "app_secret": settings.app_secret.get_secret_value()}
        url, _ = self._located(Call("POST", name, {}))
        match await self._send(name, "POST", url, Fault.CREDENTIALS, json=body):
            case {"tenant_access_token": str(token), "expire": int(lifetime)}:
                return token, lifetime
        raise ApiError(name, Fault.UNCERTAIN, "no token in the answer")

    async def _authorised(self, name: str, send: Callable[[dict[str, str]], Awaitable[Json]], attempts: int) -> Json:
        async def paced(token: str) -> Json:
            await self._pace(name)
            return await send(_bearing(token))

        answer = await retried_call(lambda: self.token.use(paced), attempts, self.settings.retry_delay)
        return json_object(answer.get("data", answer))

    async def _pace(self, name: str) -> None:
        if (pause := self._throttled_until.get(name, 0) - time.monotonic()) > 0:
            await asyncio.sleep(pause)
        await self._minutes.wait(name, self._nodes.part_of(CALLS_PER_MINUTE))
        await self._seconds.wait(name, self._nodes.part_of(CALLS_PER_SECOND))

    async def _send(
        self, name: str, method: str, url: URL, refusal: Fault = Fault.REFUSED, seconds: float = 0, **options: Any
    ) -> Json:
        usual_timeout = self.settings.request_timeout
        timeout = aiohttp.ClientTimeout(total=seconds or usual_timeout, connect=usual_timeout / 2)
        try:
            answer = await self.network.call(_label(name), method, url, timeout=timeout, **options)
        except ApiError as error:
            self._count(name, error)
            raise
        data = self._read(name, answer, refusal)
        self._count(name, None)
        return data

    def _read(self, name: str, answer: Answer, refusal: Fault = Fault.REFUSED) -> Json:
        try:
            return read_answer(_label(name), answer, refusal=refusal)
        except ApiError as error:
            if (
                error.fault is Fault.THROTTLED
                and (reset := answer.headers.get("x-ogw-ratelimit-reset", "")).isdecimal()
            ):
                self._throttled_until[name] = time.monotonic() + min(int(reset), LONGEST_THROTTLE)
            self._count(name, error)
            raise

    def _count(self, name: str, error: ApiError | None) -> None:
        self.counts.called(self.channel, _label(name), error)
        if self._on_outcome:
            self._on_outcome(_label(name), error)


def _label(name: str) -> str:
    return _PLACEHOLDER.sub(":id", name.partition("?")[0])


def _bearing(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}
