"""Messages that a script sends to a user or a group, through `dingbridge send` or the HTTP API."""

import asyncio
from contextlib import suppress
from pathlib import PurePath
from typing import Self

from pydantic import Base64Bytes, PositiveFloat, ValidationError, model_validator

from bridge.channel.answers import FILES_PER_ANSWER, save_outgoing
from bridge.channel.hub import Hub
from bridge.channel.replies import Addressee
from bridge.model import Chat, Json
from bridge.settings import Id, Settings
from bridge.store.database import StoreError


class BadRequest(Exception):
    """The caller's mistake."""


class SentFile(Settings):
    name: Id
    base64: Base64Bytes


class SendRequest(Settings):
    channel: Id | None = None
    user: Id | None = None
    group: Id | None = None
    text: str = ""
    files: tuple[SentFile, ...] = ()
    timeout: PositiveFloat = 60

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if (self.user is None) == (self.group is None):
            raise ValueError("give either a user or a group")
        if not self.text and not self.files:
            raise ValueError("give some text or a file")
        return self


async def send(hub: Hub, body: bytes) -> Json:
    """Waits for delivery. The state is "sent", "undeliverable", or "pending" if the bridge is still trying."""
    try:
        request = await asyncio.to_thread(SendRequest.model_validate_json, body)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        where = ".".join(map(str, error["loc"]))
        raise BadRequest(f"{where}: {error['msg'].removeprefix('Value error, ')}".removeprefix(": ")) from None
    name = _channel_for(hub, request)
    if len(request.text.encode()) > hub.limits.answer_bytes:
        raise BadRequest(f"text: over {hub.limits.answer_bytes} bytes; send it as a file")
    if len(request.files) > FILES_PER_ANSWER or any(
        len(f.base64) > hub.limits.outgoing_file_bytes for f in request.files
    ):
        raise BadRequest(f"files: at most {FILES_PER_ANSWER}, of {hub.limits.outgoing_file_bytes} bytes each")
    channel = hub.shared.channels[name]
    to = (
        Addressee(channel, Chat(request.group, True), None, {})
        if request.group
        else Addressee.privately(channel, request.user or "")
    )
    replies = to.answer(request.text) if request.text else []
    try:
        for file in request.files:
            folder = hub.state_dir / "media" / "sent"
            replies.append(
                to.file(await asyncio.to_thread(save_outgoing, folder, PurePath(file.name).name, file.base64))
            )
        parcels = hub.delivery.send(await hub.shared.store.outbox.add(name, None, replies))
    except (OSError, StoreError) as failure:
        return {"state": "undeliverable", "error": f"the message could not be stored: {failure}"}
    with suppress(TimeoutError):
        await asyncio.wait_for(parcels[-1].settled.wait(), request.timeout)
    for parcel in parcels:
        if not parcel.settled.is_set():
            return {"state": "pending", "error": f"not delivered yet; the bridge keeps trying. {parcel.error}".strip()}
        if parcel.error:
            return {"state": "undeliverable", "error": parcel.error}
    return {"state": "sent", "error": ""}


def _channel_for(hub: Hub, request: SendRequest) -> str:
    # A channel with no account on a platform has nobody to write to.
    able = [name for name, settings in hub.channels.items() if settings.identity]
    if request.channel in able:
        return request.channel or ""
    if request.channel is None and len(able) == 1:
        return able[0]
    raise BadRequest(f"channel: name one of those that can send: {', '.join(able) or 'there is none'}")
