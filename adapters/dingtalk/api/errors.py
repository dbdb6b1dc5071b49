"""Sorts the many ways in which a call to DingTalk fails, in words that are safe to log."""

import json
import re
import ssl
from enum import StrEnum

import aiohttp
from websockets.exceptions import InvalidProxyStatus, InvalidStatus

from bridge.model import Json


class Fault(StrEnum):
    UNREACHABLE = "unreachable"  # The request never got to DingTalk.
    UNCERTAIN = "uncertain"  # It may or may not have taken effect.
    THROTTLED = "throttled"
    TOKEN = "token_expired"
    CREDENTIALS = "bad_credentials"
    PERMISSION = "no_permission"
    ROBOT = "wrong_robot"  # The app has no such robot, or is of the wrong type.
    ADDRESS = "address_not_allowed"
    ALLOWANCE = "allowance_spent"
    REFUSED = "refused"


_CODES = {
    Fault.UNCERTAIN: "-1 15 88 unknown.send.result system.error system.err system.busy",
    Fault.THROTTLED: "90001 90002 90003 90004 90005 90006 90018 410100 130101 660026 "
    "send.too.fast send.byToken.tooFast too.many.group too.many.people "
    "QpsLimitForAppkeyAndApi QpmLimitForAppkeyAndApi QpsLimitForApi punished",
    Fault.TOKEN: "40014 42001 InvalidAuthentication invalidParameter.token.invalid token.notExisted",
    Fault.CREDENTIALS: "authFailed invalidClientIdOrSecret",
    Fault.PERMISSION: "60011 AccessTokenPermissionDenied",
    Fault.ROBOT: "invalidParameter.robotCode.auth invalidParameter.robotCode.notExsit",
    Fault.ADDRESS: "60020 IpNotInWhiteList",
    Fault.ALLOWANCE: "90020 ApiCountLimitForOrg",
}
_FAULT_OF = {code: fault for fault, codes in _CODES.items() for code in codes.split()}
_FAULT_OF_STATUS = {401: Fault.TOKEN, 408: Fault.UNREACHABLE, 429: Fault.THROTTLED}


class DingTalkError(Exception):
    """Holds codes only: DingTalk's own messages can quote what was sent."""

    def __init__(
        self, api: str, fault: Fault, code: str, *, status: int = 0, request_id: str = "", scope: str = ""
    ) -> None:
        notes = [f"HTTP {status}" * bool(status), request_id and f"request id {request_id}", scope and f"needs {scope}"]
        noted = ", ".join(filter(None, notes))
        super().__init__(f"{api}: {code} ({noted})" if noted else f"{api}: {code}")
        self.api = api
        self.fault = fault
        self.code = code
        self.status = status
        self.request_id = request_id
        self.scope = scope

    @property
    def transient(self) -> bool:
        return self.fault in (Fault.UNREACHABLE, Fault.UNCERTAIN, Fault.THROTTLED, Fault.TOKEN)


def json_object(value: object) -> Json:
    """DingTalk nests JSON in strings at will. Whatever is not an object counts as an empty one."""
    if isinstance(value, str | bytes):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return {}
    return value if isinstance(value, dict) else {}


def _word(value: object) -> str:
    return re.sub(r"[^\w.-]", "", str(value or "")[:100], flags=re.ASCII)


def read_response(api: str, status: int, body: bytes) -> Json:
    """The body of a success, on either of DingTalk's two API styles. Raises for anything else."""
    data = json_object(body)
    errcode = _word(data.get("sub_code") or data.get("errcode"))
    code = "punished" if "punish" in data else errcode if errcode not in ("", "0") else ""
    if not code and status == 200 and any(data.get(verdict) is False for verdict in ("success", "result")):
        code = _word(data.get("code")) or "unsuccessful"
    if status == 200 and not code and (data or body.strip() in (b"", b"{}")):
        return data
    code = code or _word(data.get("code"))
    if known := _FAULT_OF.get(code.removeprefix("Forbidden.AccessDenied.")) or _FAULT_OF_STATUS.get(status):
        fault = known
    elif status >= 500 or (status == 200 and not code):
        fault = Fault.UNCERTAIN
    else:
        # With no code, the refusal is that of something on the way, such as a proxy's block page.
        fault = Fault.REFUSED if code else Fault.UNREACHABLE
    scopes = json_object(data.get("accessdenieddetail")).get("requiredScopes")
    raise DingTalkError(
        api,
        fault,
        code or "not a DingTalk answer",
        status=status,
        request_id=_word(data.get("requestid") or data.get("request_id")),
        scope=" or ".join(map(_word, scopes[:5])) if isinstance(scopes, list) else "",
    )


def describe(error: BaseException) -> str:
    """A network failure without the URL that libraries put in their messages."""
    match error:
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered {error.status}"
        case InvalidProxyStatus():
            return f"the proxy answered {error.response.status_code}"
        case InvalidStatus():
            return f"handshake refused with HTTP {error.response.status_code}"
        case aiohttp.ClientProxyConnectionError():
            return "cannot reach the proxy"
        case aiohttp.ClientConnectorCertificateError() | ssl.SSLCertVerificationError():
            return "certificate not trusted"
        case aiohttp.ClientConnectorDNSError():
            return "name not found"
        case TimeoutError():
            return "timed out"
        case aiohttp.ClientConnectorError():
            return f"cannot connect ({type(error.os_error).__name__})"
        case _:
            return type(error).__name__


def network_failure(api: str, error: BaseException) -> DingTalkError:
    never_sent = aiohttp.ClientConnectorError | aiohttp.ClientHttpProxyError | aiohttp.ConnectionTimeoutError
    return DingTalkError(api, Fault.UNREACHABLE if isinstance(error, never_sent) else Fault.UNCERTAIN, describe(error))


def next_action(error: DingTalkError) -> str:
    """What an operator should do about a failure to connect or to call."""
    if error.fault in (Fault.CREDENTIALS, Fault.TOKEN):
        return "Copy client_id and client_secret again from 凭证与基础信息 in the developer console, then reload"
    if error.fault is Fault.PERMISSION:
        return f"Grant {error.scope or 'the permission'} under 权限管理 and publish a new version of the app"
    if error.fault is Fault.ROBOT:
        return "Use the credentials of a 钉钉应用 with its robot enabled and published, not of a stand-alone 机器人"
    if error.fault is Fault.ADDRESS:
        return "Add this machine's public address to the app's server IP allow-list"
    if error.fault is Fault.ALLOWANCE:
        return "See 资源管理 in the developer console; buy more calls or wait for the next month"
    if "proxy" in error.code or error.status == 407:
        return "Check the address, user and password in HTTPS_PROXY, and that the proxy allows DingTalk's hosts"
    if "certificate" in error.code:
        return "If a proxy inspects TLS, point SSL_CERT_FILE at a bundle that holds its CA"
    if error.fault is Fault.REFUSED:
        return "Check that the app is published and its robot is enabled in Stream mode"
    if error.fault is Fault.THROTTLED or error.status >= 500:
        return "DingTalk is busy; this usually passes"
    if error.status:
        return "Check api_url and the proxy, then that the app is published with its robot in Stream mode"
    return "Check that this machine can reach DingTalk's hosts on port 443, or set HTTPS_PROXY"
