"""Makes the line of a `session/prompt` a piece at a time, with the pictures read from disk as it goes."""

import errno
from collections.abc import Iterator

import pybase64

from bridge.agents.acp.rpc import RpcCall, encode
from bridge.agents.events import AgentError
from bridge.model import Prompt, PromptImage

# A multiple of three, so that the encoded pieces join up, and small enough to stay in the processor's cache.
PIECE_BYTES = 3 * 64 * 1024


def check_pictures(prompt: Prompt) -> None:
    for image in prompt.images:
        try:
            _expect_size(image, image.path.stat().st_size)
        except OSError as error:
            raise _unreadable(image, error) from None


def prompt_line(session_id: str, prompt: Prompt, call: RpcCall) -> Iterator[bytes]:
    """The session's id comes last: if a picture fails midway, the line ends well formed but names no session."""
    between = b'{"jsonrpc":"2.0","id":%d,"method":"session/prompt","params":{"prompt":[' % call.id
    for image in prompt.images:
        yield between + b'{"type":"image","mimeType":%b,"data":"' % encode(image.mime_type)
        between = b'"},'
        try:
            yield from _encoded(image)
        except OSError as error:
            call.settle(_unreadable(image, error))
            yield b'"}],"sessionId":""}}\n'
            return
    yield between + b'{"type":"text","text":%b}],"sessionId":%b}}\n' % (encode(prompt.text), encode(session_id))


def _encoded(image: PromptImage) -> Iterator[bytes]:
    buffer = memoryview(bytearray(min(PIECE_BYTES, image.size + 1)))
    total = 0
    with image.path.open("rb") as file:
        while total <= image.size and (count := file.readinto(buffer)):
            total += count
            yield pybase64.b64encode(buffer[:count])
    _expect_size(image, total)


def _expect_size(image: PromptImage, size: int) -> None:
    if size != image.size:
        raise OSError(errno.EIO, "its size has changed")


def _unreadable(image: PromptImage, error: OSError) -> AgentError:
    return AgentError("upload", f"picture {image.number} cannot be read: {error.strerror}")
