"""Streams a file from an address that is not trusted, within the limits on size and time."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from typing import Protocol

import aiohttp

from bridge.kit.faults import ApiError, Fault, describe
from bridge.kit.hosts import UntrustedHost, host_of
from bridge.kit.network import Network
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


class Decryptor(Protocol):
    """Turns a body into the file as it arrives. Either method raises `ValueError` if the body is damaged."""

    def update(self, data: bytes) -> bytes: ...

    def finalize(self) -> bytes: ...


def attachment_error(error: ApiError) -> AttachmentError:
    return AttachmentError(_PROBLEMS.get(error.fault, Problem.UNREACHABLE), str(error), transient=error.transient)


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


def _decrypted(decryptor: Decryptor, piece: bytes | None, host: str) -> bytes:
    try:
        return decryptor.finalize() if piece is None else decryptor.update(piece)
    except ValueError:
        raise AttachmentError(Problem.DAMAGED, f"{host}: cannot be decrypted", transient=True) from None


async def download(
    network: Network,
    address: str,
    limits: Limits,
    *,
    headers: Mapping[str, str] | None = None,
    inspect: Callable[[aiohttp.ClientResponse], Awaitable[None]] | None = None,
    decryptor: Decryptor | None = None,
) -> AsyncGenerator[bytes, None]:
    """`headers` do not follow a redirect. `inspect` sees the last response before its status is judged."""
    stall = limits.download_stall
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
                    request = network.request("GET", url, timeout=timeout, headers=headers)
                    response = await stack.enter_async_context(request)
                    if 300 <= response.status < 400 and (address := response.headers.get("Location", "")):
                        headers = None
                        continue
                    if inspect:
                        await inspect(response)
                _check(response, host, limits)
                while piece := await _next_piece(response, stall):
                    yield _decrypted(decryptor, piece, host) if decryptor else piece
                if decryptor:
                    yield _decrypted(decryptor, None, host)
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
