"""A picture or file that came inside its envelope. It waits on disk, and is then fetched like any other."""

import asyncio
import secrets
from collections.abc import AsyncGenerator
from dataclasses import replace
from pathlib import Path

import pybase64

from bridge.media.disk import sync_to_disk
from bridge.model import Attachment, AttachmentError, Envelope, Json, Problem

SPOOL = "spool"
_SPOOLED = "dingbridge.spooled"


def spool(content: bytes, files_dir: Path) -> Json:
    """Saves the bytes, and returns the `source` of an attachment that holds them."""
    path = files_dir / SPOOL / secrets.token_hex(12)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    sync_to_disk(path)
    return {_SPOOLED: path.name}


def spool_shorthand(envelope: Envelope, files_dir: Path) -> Envelope:
    """Turns the image pair into a first attachment on disk. Its label is dropped, since the bytes decide."""
    try:
        picture = pybase64.b64decode(envelope.image_base64 or "")
    except ValueError:
        picture = b""  # Reported later, in its place, as not being a picture.
    first = Attachment("image", spool(picture, files_dir))
    return replace(envelope, parts=(first, *envelope.parts), image_base64=None, image_mime_type=None)


def spooled_path(attachment: Attachment, files_dir: Path) -> Path | None:
    name = attachment.source.get(_SPOOLED)
    return files_dir / SPOOL / Path(name).name if name else None


async def read_spooled(path: Path) -> AsyncGenerator[bytes, None]:
    try:
        yield await asyncio.to_thread(path.read_bytes)
    except FileNotFoundError:
        raise AttachmentError(Problem.EXPIRED) from None
