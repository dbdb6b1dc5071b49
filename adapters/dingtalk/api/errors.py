"""Sorts the many ways in which a call to DingTalk fails, in words that are safe to log."""

import re

from adapters.dingtalk.texts import phrase
from bridge.kit.faults import ApiError, Fault, json_object, network_advice
from bridge.model import Json
from bridge.texts import operating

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
    raise ApiError(
        api,
        fault,
        code or "not a DingTalk answer",
        status=status,
        request_id=_word(data.get("requestid") or data.get("request_id")),
        scope=" or ".join(map(_word, scopes[:5])) if isinstance(scopes, list) else "",
    )


def next_action(error: ApiError) -> str:
    """What an operator should do about a failure to connect or to call."""
    if error.fault in (Fault.CREDENTIALS, Fault.TOKEN):
        return phrase("advice.credentials")
    if error.fault is Fault.PERMISSION:
        return phrase("advice.permission", scope=error.scope or phrase("advice.the_permission"))
    if error.fault is Fault.ROBOT:
        return phrase("advice.robot")
    if error.fault is Fault.ADDRESS:
        return phrase("advice.address")
    if error.fault is Fault.ALLOWANCE:
        return phrase("advice.allowance")
    if advice := network_advice(error, phrase("setup.platform")):
        return advice
    if error.fault is Fault.REFUSED:
        return phrase("advice.refused")
    if error.fault is Fault.THROTTLED or error.status >= 500:
        return operating.phrase("platform.busy", platform=phrase("setup.platform"))
    if error.status:
        return phrase("advice.unexpected")
    return phrase("advice.unreachable")
