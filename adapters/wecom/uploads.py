"""Sends a file up the socket in chunks, which gives the media id that a message can show."""

import asyncio
import base64
import hashlib
from functools import partial
from pathlib import Path

from adapters.wecom.robot import Robot
from bridge.kit.calls import retried_call
from bridge.kit.faults import ApiError, Fault
from bridge.model import Json

LARGEST = {"image": 10 << 20, "file": 20 << 20}
# Half of what WeCom allows, since pings and other people's answers queue behind the chunks in flight.
CHUNK = 256 << 10
_IN_FLIGHT = 2
_ATTEMPTS = 3


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, partial(hashlib.md5, usedforsecurity=False)).hexdigest()


def _chunk(path: Path, index: int) -> str:
    with path.open("rb") as file:
        file.seek(index * CHUNK)
        return base64.b64encode(file.read(CHUNK)).decode()


async def upload(robot: Robot, path: Path, name: str, kind: str) -> str:
    """An upload outlasts a connection, so after a drop only the step that failed is repeated."""

    async def step(which: str, body: Json, result: str = "") -> str:
        cmd = f"aibot_upload_media_{which}"
        answer = await retried_call(partial(robot.call, cmd, body), _ATTEMPTS, robot.settings.retry_delay)
        if result and not answer.get(result):
            raise ApiError(cmd, Fault.UNCERTAIN, f"no {result} in the answer")
        return str(answer.get(result))

    async def send_chunks() -> None:
        for index in unsent:
            data = await asyncio.to_thread(_chunk, path, index)
            await step("chunk", {"upload_id": upload_id, "chunk_index": index, "base64_data": data})

    size = path.stat().st_size
    if not 0 < size <= LARGEST[kind]:
        raise ApiError("upload", Fault.REFUSED, f"WeCom takes from 1 to {LARGEST[kind]} bytes")
    chunks = range(-(-size // CHUNK))
    about = {"type": kind, "filename": name, "total_size": size, "total_chunks": len(chunks)}
    upload_id = await step("init", about | {"md5": await asyncio.to_thread(_md5, path)}, "upload_id")
    unsent = iter(chunks)
    for outcome in await asyncio.gather(*(send_chunks() for _ in range(_IN_FLIGHT)), return_exceptions=True):
        if outcome:
            raise outcome
    return await step("finish", {"upload_id": upload_id}, "media_id")
