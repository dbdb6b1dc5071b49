"""`POST /hooks/NAME`: turns that CI and alerts start."""

import asyncio
import hashlib
import hmac
import math
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext

import structlog
from aiohttp import web

from bridge.app.hook_bodies import Body, Refusal, body_from, is_form, read_form, read_whole
from bridge.channel.alerts import Alerts
from bridge.channel.host import NotRecorded
from bridge.channel.settings import CurrentSettings
from bridge.channel.triggers.starting import Task, Triggers
from bridge.channel.triggers.texts import in_label, say
from bridge.model import Json, StoreError, Trigger, turn_reference
from bridge.settings import HookSettings
from bridge.store.triggers import DAY, TriggerRecords

log = structlog.get_logger()

_DELIVERY_IDS = ("Idempotency-Key", "X-GitHub-Delivery", "X-Gitlab-Event-UUID", "X-Gitlab-Webhook-UUID")
_SIGNATURE = "X-Hub-Signature-256"
_HOUR = 3600
_WHEN_BUSY = 30
_LONGEST_READ = 60
_BODIES_AT_ONCE = 4


class Hooks:
    def __init__(
        self,
        triggers: Triggers,
        records: TriggerRecords,
        alerts: Alerts,
        hooks: Callable[[], Mapping[str, HookSettings]],
        settings: CurrentSettings,
    ) -> None:
        self._triggers = triggers
        self._records = records
        self._alerts = alerts
        self._hooks = hooks
        self._settings = settings
        self._reading: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_BODIES_AT_ONCE))
        self._recording: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def handle(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        if not (hook := self._hooks().get(name)):
            return web.json_response({"error": "there is no such hook"}, status=404)
        try:
            result = await self._take(request, name, hook)
        except Refusal as refusal:
            return _refused(name, refusal)
        except (NotRecorded, StoreError):
            return _refused(name, Refusal(503, "the call could not be recorded; send it again", _WHEN_BUSY))
        return web.json_response(result, status=200 if result["state"] == "ignored" else 202)

    async def _take(self, request: web.Request, name: str, hook: HookSettings) -> Json:
        token = hook.token.get_secret_value().encode()
        has_token = _has_token(request, token)
        if not has_token and _SIGNATURE not in request.headers:
            raise _wrong_token()
        # Bounds the memory that bodies take. A caller who has shown no token yet must not keep the others waiting.
        async with self._reading[name] if has_token else nullcontext():
            try:
                async with asyncio.timeout(_LONGEST_READ):
                    body = await _read(request, signed_with=None if has_token else token)
            except TimeoutError:
                raise Refusal(408, f"the body did not arrive within {_LONGEST_READ} seconds") from None
            if request.headers.get("X-GitHub-Event") == "ping" or not body.matches(hook.only_if):
                log.info("hook.ignored", hook=name)
                return {"state": "ignored", "reference": None}
            key = next(filter(None, map(request.headers.get, _DELIVERY_IDS)), None)
            async with self._recording[name]:
                return await self._record(name, hook, key, body)

    async def _record(self, name: str, hook: HookSettings, key: str | None, body: Body) -> Json:
        sender, language = f"hook:{name}", self._settings().language
        message_id, earlier = await self._triggers.earlier_run(message_id_for(sender, key))
        if earlier:
            return _accepted("repeated", earlier.turn_id)
        if not self._triggers.is_ready(hook.channel):
            raise Refusal(503, f"the channel {hook.channel} is not running", _WHEN_BUSY)
        now = time.time()
        if reached := _limit_reached(hook, *await self._records.calls_of(name, now), now):
            limit, wait = reached
            self._alerts.alert(sender, say(language, "over_limit", name=name, key=limit))
            raise Refusal(429, f"the hook is at its limit {limit}", wait)
        await self._records.count_call(name, message_id, now)
        label = say(language, "hook", name=in_label(name, 64))
        trigger = Trigger("hook", label, mentions=hook.mention, agent=hook.agent or "")
        task = Task(sender, trigger, hook.channel, hook.user, hook.group, hook.prompt, body.data)
        intake = await self._triggers.start(message_id, task)
        if intake.reason:
            raise Refusal(429, f"its chat takes no more messages now ({intake.reason})", _HOUR)
        if intake.outcome == "duplicate":  # Another node took the same call at the same moment.
            (earlier,) = await self._records.runs([message_id])
            return _accepted("repeated", earlier.turn_id if earlier else None)
        return _accepted("queued", intake.turn_id)


def message_id_for(sender: str, key: str | None) -> str:
    """With no key from its caller, every call is a new one."""
    return f"{sender}:{hashlib.sha256(_as_bytes(key)).hexdigest()[:32] if key else secrets.token_hex(16)}"


async def _read(request: web.Request, *, signed_with: bytes | None) -> Body:
    if is_form(request) and not signed_with:
        return await read_form(request)
    content = await read_whole(request, is_trusted=not signed_with)
    if signed_with:
        expected = f"sha256={hmac.new(signed_with, content, 'sha256').hexdigest()}"
        if not hmac.compare_digest(_as_bytes(request.headers[_SIGNATURE]), expected.encode()):
            raise _wrong_token()
    return await asyncio.to_thread(body_from, content, request.content_type, request.charset)


def _has_token(request: web.Request, token: bytes) -> bool:
    scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
    offered = (bearer.strip() if scheme.lower() == "bearer" else "", request.headers.get("X-Gitlab-Token", ""))
    return any(hmac.compare_digest(_as_bytes(each), token) for each in offered)


def _limit_reached(hook: HookSettings, calls: Sequence[float], unfinished: int, now: float) -> tuple[str, float] | None:
    """The limit's key, and the seconds until it allows another call."""
    for key, most, window in (("per_day", hook.per_day, DAY), ("per_hour", hook.per_hour, _HOUR)):
        if len(calls) >= most and (wait := calls[-most] + window - now) > 0:
            return key, wait
    return ("max_unfinished", _WHEN_BUSY) if unfinished >= hook.max_unfinished else None


def _accepted(state: str, turn_id: int | None) -> Json:
    return {"state": state, "reference": turn_reference(turn_id) if turn_id else None}


def _refused(name: str, refusal: Refusal) -> web.Response:
    log.warning("hook.refused", hook=name, status=refusal.status, error=str(refusal))
    response = web.json_response({"error": str(refusal)}, status=refusal.status)
    if refusal.retry_after:
        response.headers["Retry-After"] = str(math.ceil(refusal.retry_after))
    if refusal.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _wrong_token() -> Refusal:
    return Refusal(401, "send this hook's token as a bearer token or as X-Gitlab-Token, or sign the body with it")


def _as_bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
