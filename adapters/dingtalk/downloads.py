"""From an attachment's download code to its bytes."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from adapters.dingtalk.api.client import ATTEMPTS, Api
from bridge.kit import downloads
from bridge.kit.calls import Call
from bridge.kit.faults import ApiError, Fault
from bridge.model import AttachmentError, Problem
from bridge.settings import Limits


def resolve_call(code: str, robot_code: str) -> Call:
    return Call("POST", "robot/messageFiles/download", {"downloadCode": code, "robotCode": robot_code})


async def _locate(api: Api, source: dict[str, str]) -> str:
    failures: list[ApiError] = []
    for code in dict.fromkeys(filter(None, (source.get("code"), source.get("fallback_code")))):
        call = resolve_call(code, api.robot_code(source))
        try:
            # The second code mostly gets HTTP 500, and each try is counted against the allowance.
            if url := (await api.call(call, attempts=1 if failures else ATTEMPTS)).get("downloadUrl"):
                return str(url)
            failures.append(ApiError(call.name, Fault.UNCERTAIN, "no URL in the answer"))
        except ApiError as error:
            failures.append(error)
            if error.fault not in (Fault.REFUSED, Fault.UNCERTAIN) or not error.status:
                break  # The code is not at fault, so the other would fare no better.
    if source.get("url"):
        return source["url"]
    if not failures:
        raise AttachmentError(Problem.NOT_PROVIDED)
    raise downloads.attachment_error(failures[0])


async def download(api: Api, source: dict[str, str], limits: Limits) -> AsyncGenerator[bytes, None]:
    async with aclosing(downloads.download(api.network, await _locate(api, source), limits)) as pieces:
        async for piece in pieces:
            yield piece
