"""Sorts Feishu's error codes, and says what an operator should do about each."""

import re

from adapters.feishu.texts import phrase
from bridge.kit.faults import ApiError, Fault, json_object, network_advice
from bridge.kit.network import Answer
from bridge.model import Json
from bridge.texts import operating

_CODES = {
    Fault.UNCERTAIN: "1 230049 1000040343",
    Fault.THROTTLED: "11232 230020 99991400",
    Fault.TOKEN: "99991661 99991663 99991668",
    Fault.PERMISSION: "230027 99991672",
    Fault.ROBOT: "230006",
    Fault.ADDRESS: "99991401",
    Fault.ALLOWANCE: "99991403",
}
_FAULT_OF = {code: fault for fault, codes in _CODES.items() for code in codes.split()}
_FAULT_OF_STATUS = {401: Fault.TOKEN, 429: Fault.THROTTLED}
_SCOPE = re.compile(r"\b(?:im|contact):[a-z_.:]*[a-z]")
_ADVICE = {
    Fault.CREDENTIALS: phrase("advice.credentials"),
    Fault.PERMISSION: phrase("advice.permission"),
    Fault.ROBOT: phrase("advice.robot"),
    Fault.ADDRESS: phrase("advice.address"),
    Fault.ALLOWANCE: phrase("advice.allowance"),
    Fault.REFUSED: phrase("advice.refused"),
    Fault.THROTTLED: operating.phrase("platform.busy", platform=phrase("setup.platform")),
}


def read_answer(api: str, answer: Answer, *, refusal: Fault = Fault.REFUSED) -> Json:
    """The body of a success. The code decides, whatever the status; `refusal` is the fault of an unknown code."""
    data = json_object(answer.body)
    code = str(data["code"]) if isinstance(data.get("code"), int) else ""
    if code == "0":
        return data
    if known := _FAULT_OF.get(code) or _FAULT_OF_STATUS.get(answer.status):
        fault = known
    elif answer.status >= 500 or (answer.status == 200 and not code):
        fault = Fault.UNCERTAIN
    else:
        # With no code, the refusal is that of something on the way, such as a proxy's block page.
        fault = refusal if code else Fault.UNREACHABLE
    scopes = dict.fromkeys(_SCOPE.findall(str(data.get("msg"))[:1000]) if fault is Fault.PERMISSION else ())
    request_id = re.sub(r"\W", "", answer.headers.get("X-Tt-Logid", "")[:100], flags=re.ASCII)
    code = code or "not a Feishu answer"
    raise ApiError(api, fault, code, status=answer.status, request_id=request_id, scope=" or ".join(scopes))


def next_action(error: ApiError) -> str:
    reach = phrase("advice.unreachable")
    return network_advice(error, phrase("setup.platform")) or _ADVICE.get(error.fault, reach)
