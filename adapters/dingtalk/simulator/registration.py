"""Creating an app by scanning a QR code."""

import secrets
from dataclasses import dataclass, field

from aiohttp import web

from adapters.dingtalk.simulator.gateway import OK, Gateway, errcode
from adapters.dingtalk.simulator.records import Call, Robot
from adapters.dingtalk.simulator.state import SharedState
from bridge.model import Json

_NONCE_LIFE = 300
_CODE_LIFE = 7200


@dataclass(slots=True)
class Registration:
    """What the person with the phone does decides what the next poll returns."""

    url: str
    expires_at: float
    outcome: Json = field(default_factory=lambda: {"status": "WAITING"})

    def approve(self, robot: Robot) -> None:
        self.outcome = {"status": "SUCCESS", "client_id": robot.client_id, "client_secret": robot.client_secret}

    def fail(self, reason: str) -> None:
        self.outcome = {"status": "FAIL", "fail_reason": reason}


class Registrations:
    def __init__(self, state: SharedState, gateway: Gateway) -> None:
        self.by_device: dict[str, Registration] = {}
        self._state = state
        self._nonces: dict[str, float] = {}
        gateway.route("registration_init", "POST", "/app/registration/init", self._init)
        gateway.route("registration_begin", "POST", "/app/registration/begin", self._begin)
        gateway.route("registration_poll", "POST", "/app/registration/poll", self._poll)

    async def _init(self, request: web.Request, call: Call) -> Json:
        nonce = secrets.token_hex(16)
        self._nonces[nonce] = self._state.now() + _NONCE_LIFE
        return {**OK, "nonce": nonce, "expires_in": _NONCE_LIFE}

    async def _begin(self, request: web.Request, call: Call) -> Json:
        state = self._state
        if self._nonces.pop(str(call.body.get("nonce")), 0) < state.now():
            raise errcode(40035, "不合法的参数 nonce")
        device_code = secrets.token_hex(16)
        user_code = "-".join(secrets.token_hex(2).upper() for _ in range(3))
        page = f"{state.origin(state.hosts.oapi)}/app/registration/verify"
        self.by_device[device_code] = Registration(f"{page}?user_code={user_code}", state.now() + _CODE_LIFE)
        return {
            **OK,
            "device_code": device_code,
            "user_code": user_code,
            "verification_uri": page,
            "verification_uri_complete": self.by_device[device_code].url,
            "expires_in": _CODE_LIFE,
            "interval": state.switches.poll_interval,
        }

    async def _poll(self, request: web.Request, call: Call) -> Json:
        if not (registration := self.by_device.get(str(call.body.get("device_code")))):
            raise errcode(40035, "不合法的参数 device_code")
        return OK | (registration.outcome if registration.expires_at > self._state.now() else {"status": "EXPIRED"})
