"""From an attachment's download code to its bytes."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack

import aiohttp

from adapters.dingtalk.api.client import ATTEMPTS, Api, Call
from adapters.dingtalk.api.errors import DingTalkError, Fault, describe
from adapters.dingtalk.api.hosts import UntrustedHost, host_of
from bridge.model import AttachmentError, Problem
from bridge.settings import Limits

REDIRECTS = 5
# Bounds a body that trickles just fast enough not to count as stalled.
LONGEST_DOWNLOAD = 1800
_PROBLEMS = {
    Fault.REFUSED: Problem.EXPIRED,
    Fault.ALLOWANCE: Problem.ALLOWANCE_SPENT,
    Fault.PERMISSION: Problem.NO_PERMISSION,
    Fault.CREDENTIALS: Problem.NO_PERMISSION,
    Fault.ROBOT: Problem.NO_PERMISSION,
    Fault.ADDRESS: Problem.NO_PERMISSION,
}


def resolve_call(code: str, robot_code: str) -> Call:
    return Call("POST", "robot/messageFiles/download", {"downloadCode": code, "robotCode": robot_code})


async def _locate(api: Api, source: dict[str, str]) -> str:
    failures: list[DingTalkError] = []
    for code in dict.fromkeys(filter(None, (source.get("code"), source.get("fallback_code")))):
        call = resolve_call(code, api.robot_code(source))
        try:
            # The second code mostly gets HTTP 500, and each try is counted against the allowance.
            if url := (await api.call(call, attempts=1 if failures else ATTEMPTS)).get("downloadUrl"):
                return str(url)
            failures.append(DingTalkError(call.name, Fault.UNCERTAIN, "no URL in the answer"))
        except DingTalkError as error:
            failures.append(error)
            if error.fault not in (Fault.REFUSED, Fault.UNCERTAIN) or not error.status:
                break  # The code is not at fault, so the other would fare no better.
    if source.get("url"):
        return source["url"]
    if not failures:
        raise AttachmentError(Problem.NOT_PROVIDED)
    first = failures[0]
    raise AttachmentError(_PROBLEMS.get(first.fault, Problem.UNREACHABLE), str(first), transient=first.transient)


def _check(response: aiohttp.ClientResponse, host: str, limits: Limits) -> None:
    if (status := response.status) != 200:
        # A signature that has run out gets 403, and the next try starts with a fresh one.
        problem = Problem.EXPIRED if status in (403, 404, 410) else Problem.UNREACHABLE
        raise AttachmentError(problem, f"{host}: HTTP {status}", transient=status >= 500 or status in (403, 408, 429))
    if (response.content_length or 0) > limits.download_bytes:
        raise AttachmentError(Problem.TOO_LARGE, f"{host}: {response.content_length} bytes")


async def _next_piece(response: aiohttp.ClientResponse, stall: float) -> bytes:
    """One chunk as it arrived, since joining the buffered ones would copy them. Empty at the end."""
    async with asyncio.timeout(stall):
        while not response.content.at_eof():
            piece, _ = await response.content.readchunk()
            if piece:
                return piece
    return b""


async def download(api: Api, source: dict[str, str], limits: Limits) -> AsyncGenerator[bytes, None]:
    address = await _locate(api, source)
    network, stall = api.network, limits.download_stall
    # Not aiohttp's sock_read: its timer can outlive a response, and then fails the connection's next download.
    timeout = aiohttp.ClientTimeout(total=LONGEST_DOWNLOAD)
    url, host = None, ""
    try:
        for _ in range(REDIRECTS + 1):
            url = network.rules.secured(address, relative_to=url)
            host = host_of(url)
            await network.vet(url)
            async with AsyncExitStack() as stack:
                async with asyncio.timeout(stall):
                    response = await stack.enter_async_context(network.request("GET", url, timeout=timeout))
                if 300 <= response.status < 400 and (address := response.headers.get("Location", "")):
                    continue
                _check(response, host, limits)
                while piece := await _next_piece(response, stall):
                    yield piece
                return
    except UntrustedHost as error:
        raise AttachmentError(Problem.UNTRUSTED_HOST, str(error)) from None
    except TimeoutError:
        raise AttachmentError(Problem.STALLED, f"{host}: timed out", transient=True) from None
    except aiohttp.ClientPayloadError:
        raise AttachmentError(Problem.DAMAGED, f"{host}: cut short", transient=True) from None
    except (aiohttp.ClientError, OSError) as error:
        raise AttachmentError(Problem.UNREACHABLE, f"{host}: {describe(error)}", transient=True) from None
    raise AttachmentError(Problem.UNREACHABLE, f"{host}: too many redirects")
