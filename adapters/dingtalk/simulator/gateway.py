"""What every API call goes through: the record, faults, delay, the token, permissions and limits."""

import asyncio
import json
import secrets
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NoReturn, get_args

from aiohttp import web

from adapters.dingtalk.simulator.records import Api, Call, Robot
from adapters.dingtalk.simulator.state import SharedState
from bridge.model import Json

Handler = Callable[[web.Request, Call], Awaitable[Json | web.StreamResponse]]
RobotHandler = Callable[[web.Request, Robot, Json], Awaitable[Json]]

OK = {"errcode": 0, "errmsg": "ok"}
_OLD_HOST = {"gettoken", "webhook", "upload", "registration_init", "registration_begin", "registration_poll"}
_TOKEN_LIFE = 7200
_DENIED = "Forbidden.AccessDenied."


class Refusal(Exception):
    def __init__(self, status: int, body: Json | str) -> None:
        super().__init__(body)
        self.status = status
        self.body = body


def refusal(code: str, status: int = 400, **details: Any) -> Refusal:
    """An error of the new host."""
    return Refusal(status, {"code": code, "message": f"请求失败：{code}", "requestid": secrets.token_hex(8), **details})


def errcode(code: int, message: str) -> Refusal:
    """An error of the old host, which comes inside HTTP 200."""
    return Refusal(200, {"errcode": code, "errmsg": message})


def json_object(text: object) -> Json | None:
    try:
        value = json.loads(text) if isinstance(text, str | bytes) else None
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


async def hang() -> NoReturn:
    """Lasts until the client goes away, which cancels its handler."""
    while True:
        await asyncio.Event().wait()


@dataclass(slots=True)
class InjectedFault:
    """With no refusal, the call hangs."""

    refusal: Refusal | None
    times: int | None
    skip: int
    takes_effect: bool


class RateWindow:
    """A sliding-window rate limit."""

    def __init__(self) -> None:
        self._times: deque[float] = deque()

    def admits(self, now: float, limit: int | None, span: float) -> bool:
        while self._times and self._times[0] <= now - span:
            self._times.popleft()
        if limit is not None and len(self._times) >= limit:
            return False
        self._times.append(now)
        return True


class Gateway:
    def __init__(self, state: SharedState) -> None:
        self.app = web.Application(client_max_size=32 << 20)
        self.faults: dict[Api, deque[InjectedFault]] = {api: deque() for api in get_args(Api)}
        self._state = state
        self._tokens: dict[str, tuple[Robot, float]] = {}
        self._windows: defaultdict[tuple[Robot, Api], RateWindow] = defaultdict(RateWindow)
        self.route("token", "POST", "/v1.0/oauth2/accessToken", self._new_token)
        self.route("gettoken", "GET", "/gettoken", self._old_token)

    def route(self, api: Api, method: str, path: str, handler: Handler) -> None:
        async def serve(request: web.Request) -> web.StreamResponse:
            call = Call(api)
            self._state.recording.calls.append(call)
            try:
                answer = await self._answer(request, call, handler)
                response = web.json_response(answer) if isinstance(answer, dict) else answer
            except Refusal as error:
                response = _refuse(call, error)
            call.status = response.status
            self._state.recording.changed()
            return response

        self.app.router.add_route(method, path, serve)

    def paid_route(self, api: Api, method: str, path: str, permission: str | None, handler: RobotHandler) -> None:
        """A call that needs a token and counts against the app's limits."""

        async def guarded(request: web.Request, call: Call) -> Json:
            robot = self._authenticate(request, api)
            call.client_id = robot.client_id
            self._charge(robot, api, permission)
            if call.body.get("robotCode") not in (robot.client_id, None, ""):
                known = str(call.body["robotCode"]) in self._state.robots
                raise refusal(f"invalidParameter.robotCode.{'auth' if known else 'notExsit'}")
            return await handler(request, robot, call.body)

        self.route(api, method, path, guarded)

    async def _answer(self, request: web.Request, call: Call, handler: Handler) -> Json | web.StreamResponse:
        switches = self._state.switches
        if request.content_type == "application/json":
            call.body = json_object(await request.read()) or {}
        if not self._is_on_its_host(request, call.api):
            raise refusal("InvalidAction.NotFound", 404)
        fault = self._next_fault(call.api)
        self._state.recording.changed()
        if delay := switches.delays.get(call.api, switches.api_delay):
            await asyncio.sleep(delay)
        if not fault:
            return await handler(request, call)
        if fault.takes_effect:
            await handler(request, call)
            self._state.recording.changed()
        if not fault.refusal:
            await hang()
        raise Refusal(fault.refusal.status, fault.refusal.body)

    def _is_on_its_host(self, request: web.Request, api: Api) -> bool:
        """One port serves every host, so only distinct names tell them apart."""
        hosts = self._state.hosts
        expected = hosts.stream if api == "connect" else hosts.oapi if api in _OLD_HOST else hosts.api
        return hosts.api == hosts.oapi or request.url.host == expected

    def _next_fault(self, api: Api) -> InjectedFault | None:
        if not (faults := self.faults[api]):
            return None
        fault = faults[0]
        if fault.skip:
            fault.skip -= 1
            return None
        if fault.times is not None:
            fault.times -= 1
            if fault.times <= 0:
                faults.popleft()
        return fault

    def revoke_tokens(self) -> None:
        self._tokens.clear()

    def _issue(self, robot: Robot) -> str:
        """A token that is still valid is returned again, and renewed."""
        now = self._state.now()
        valid = (token for token, (owner, expiry) in self._tokens.items() if owner is robot and expiry > now)
        token = next(valid, None) or secrets.token_hex(16)
        self._tokens[token] = robot, now + _TOKEN_LIFE
        return token

    async def _new_token(self, request: web.Request, call: Call) -> Json:
        if not (robot := self._state.sign_in(call.body.get("appKey"), call.body.get("appSecret"))):
            raise refusal("invalidClientIdOrSecret")
        call.client_id = robot.client_id
        return {"accessToken": self._issue(robot), "expireIn": _TOKEN_LIFE}

    async def _old_token(self, request: web.Request, call: Call) -> Json:
        if not (robot := self._state.sign_in(request.query.get("appkey"), request.query.get("appsecret"))):
            raise errcode(40096, "不合法的appKey或appSecret")
        call.client_id = robot.client_id
        return {**OK, "access_token": self._issue(robot), "expires_in": _TOKEN_LIFE}

    def _authenticate(self, request: web.Request, api: Api) -> Robot:
        old = api in _OLD_HOST
        token = request.query.get("access_token") if old else request.headers.get("x-acs-dingtalk-access-token")
        if (held := self._tokens.get(token or "")) and held[1] > self._state.now():
            return held[0]
        if old:
            raise errcode(42001, "不合法的access_token")
        status, code = self._state.switches.stale_token if token else (400, "AuthenticationFailed.MissingParameter")
        raise refusal(code, status)

    def _charge(self, robot: Robot, api: Api, permission: str | None) -> None:
        def denied(code: str, old_code: int, **details: Any) -> Refusal:
            return errcode(old_code, code) if api in _OLD_HOST else refusal(_DENIED + code, 403, **details)

        switches = self._state.switches
        if permission and permission not in robot.permissions:
            raise denied("AccessTokenPermissionDenied", 60011, accessdenieddetail={"requiredScopes": [permission]})
        if not self._windows[robot, api].admits(self._state.now(), switches.qps, 1):
            raise denied("QpsLimitForAppkeyAndApi", 90018)
        if switches.api_allowance == 0:
            raise denied("ApiCountLimitForOrg", 90020)
        if switches.api_allowance:
            switches.api_allowance -= 1


def _refuse(call: Call, error: Refusal) -> web.Response:
    if isinstance(error.body, str):
        call.error = "html"
        return web.Response(status=error.status, text=error.body, content_type="text/html")
    call.error = str(error.body.get("code") or error.body.get("errcode") or "")
    return web.json_response(error.body, status=error.status)
