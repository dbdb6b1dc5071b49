"""From an attachment's address and key to its plain bytes."""

import base64
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from urllib.parse import unquote

import aiohttp
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from bridge.channel.base import FileName
from bridge.kit import downloads
from bridge.kit.network import Network
from bridge.model import Attachment, AttachmentError, Problem
from bridge.settings import Limits

# Twice what AES's block would need, so a stock unpadder refuses half of all files.
_LONGEST_PAD = 32
_FILE_NAMES = (r"filename\*=[\w-]*'[\w-]*'([^;]+)", r'filename="([^"]+)"', r'filename=([^;"]+)')


class Decryptor:
    """AES-256-CBC. It holds back the last bytes, which may be padding."""

    def __init__(self, key: bytes) -> None:
        self._cipher = Cipher(algorithms.AES256(key), modes.CBC(key[:16])).decryptor()
        self._tail = b""

    def update(self, data: bytes) -> bytes:
        plain = self._tail + self._cipher.update(data)
        self._tail = plain[-_LONGEST_PAD:]
        return plain[:-_LONGEST_PAD]

    def finalize(self) -> bytes:
        tail = self._tail + self._cipher.finalize()
        if not tail or not tail[-1] or not tail.endswith(tail[-1:] * tail[-1]):
            raise ValueError("uneven padding")
        return tail[: -tail[-1]]


def _decryptor(key: str) -> Decryptor:
    """The key is base64 without its padding. The URL-safe alphabet and hex have been reported too."""
    try:
        return Decryptor(bytes.fromhex(key) if len(key) == 64 else base64.urlsafe_b64decode(f"{key}=="))
    except ValueError:
        raise AttachmentError(Problem.DAMAGED, "the key is unusable") from None


def file_name(disposition: str) -> str:
    found = next(filter(None, (re.search(pattern, disposition, re.IGNORECASE) for pattern in _FILE_NAMES)), None)
    return unquote(found[1].strip().encode(errors="surrogateescape")) if found else ""


async def download(network: Network, attachment: Attachment, limits: Limits) -> AsyncGenerator[bytes | FileName, None]:
    """WeCom gives a file's name only in the response. A file that fails is named too."""
    names: list[str] = []

    async def learn_name(response: aiohttp.ClientResponse) -> None:
        if attachment.kind != "image" and (name := file_name(response.headers.get("Content-Disposition", ""))):
            names.append(name)

    url, key = attachment.source["url"], attachment.source["key"]
    if not url:
        raise AttachmentError(Problem.NOT_PROVIDED)
    pieces = downloads.download(network, url, limits, inspect=learn_name, decryptor=_decryptor(key) if key else None)
    try:
        async with aclosing(pieces):
            async for piece in pieces:
                yield piece
    except AttachmentError:
        if names:
            yield FileName(names[-1])
        raise
    if names:
        yield FileName(names[-1])
