"""Messages that a script sends to a user or a group, through `dingbridge send` or the HTTP API."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Self

import pybase64
from pydantic import BeforeValidator, PositiveFloat, ValidationError, model_validator

from bridge.channel.access import Access
from bridge.channel.outbox.delivery import Delivery
from bridge.channel.outbox.files import FILES_PER_ANSWER, save_outgoing
from bridge.channel.outbox.replies import Addressee
from bridge.channel.registries import Channels
from bridge.channel.settings import CurrentSettings
from bridge.model import Chat, Json, Reply, StoreError
from bridge.settings import Id, Limits, Settings
from bridge.store.conversations import Conversations
from bridge.tasks import at_most


class BadRequest(Exception):
    """The caller's mistake."""


def _decoded(text: object) -> bytes:
    """Strict, since skipping what is not base64, such as a `data:` prefix, would send a damaged file."""
    with suppress(ValueError):
        if isinstance(text, str):
            return pybase64.b64decode("".join(text.split()), validate=True)
    raise ValueError("must be standard base64, with no prefix")


class SentFile(Settings):
    name: Id
    base64: Annotated[bytes, BeforeValidator(_decoded)]


class AddressedRequest(Settings):
    channel: Id | None = None
    user: Id | None = None
    group: Id | None = None

    @model_validator(mode="after")
    def _names_one_chat(self) -> Self:
        if (self.user is None) == (self.group is None):
            raise ValueError("give either a user or a group")
        return self


class SendRequest(AddressedRequest):
    text: str = ""
    files: tuple[SentFile, ...] = ()
    timeout: PositiveFloat = 60

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not self.text and not self.files:
            raise ValueError("give some text or a file")
        return self


class ScriptSender:
    def __init__(
        self,
        conversations: Conversations,
        access: Access,
        channels: Channels,
        delivery: Delivery,
        settings: CurrentSettings,
    ) -> None:
        self._conversations = conversations
        self._access = access
        self._channels = channels
        self._delivery = delivery
        self._settings = settings

    async def send(self, body: bytes) -> Json:
        """Waits for delivery. The state is "sent", "undeliverable", or "pending" if the bridge is still trying."""
        settings = self._settings()
        request = await asyncio.to_thread(_parse, body, settings.limits)
        if any(settings.secrets.are_in(file.base64) for file in request.files):
            raise BadRequest("files: one holds a secret of this bridge, so nothing was sent")
        channel = self._channels[_channel_for(self._channels, request)]
        to = (
            Addressee(channel, Chat(await self.group_id(channel.name, request.group), True), None, {})
            if request.group
            else Addressee.privately(channel, request.user or "")
        )
        try:
            replies = await asyncio.to_thread(_replies, request, to, settings.files_dir / "media" / "sent")
            queued = await self._delivery.store_and_send(channel.name, None, replies)
        except (OSError, StoreError) as failure:
            return {"state": "undeliverable", "error": f"the message could not be stored: {failure}"}
        async with at_most(request.timeout):
            for pending in queued:
                await pending.settled.wait()
        for pending in queued:
            if not pending.settled.is_set():
                return {
                    "state": "pending",
                    "error": f"not delivered yet; the bridge keeps trying. {pending.error}".strip(),
                }
            if pending.error:
                return {"state": "undeliverable", "error": pending.error}
        return {"state": "sent", "error": ""}

    async def group_id(self, channel: str, wanted: str) -> str:
        """`wanted` is the name under which a group was admitted by its code, or else an id. Raises `BadRequest`.

        Members can rename a group, so only the name that an admin has approved leads to it.
        """
        settings = self._channels.settings(channel)
        paired = [each for each in self._access.pairings() if (each.channel, each.kind) == (channel, "group")]
        titles = {}
        with suppress(StoreError):  # An id needs no lookup.
            titles = await self._conversations.group_titles(channel)
        if wanted in (*titles, *(each.subject for each in paired), *settings.allow_groups, *settings.groups):
            return wanted
        named = sorted(each.subject for each in paired if each.approved_at and each.label == wanted)
        if len(named) == 1:
            return named[0]
        if named:
            raise BadRequest(f"group: {len(named)} groups have that name; give one of their ids: {', '.join(named)}")
        if ids := [id_ for id_, title in titles.items() if title == wanted and self._access.admits_group(channel, id_)]:
            raise BadRequest(f"group: any member could have chosen that name; give the id instead: {', '.join(ids)}")
        return wanted


def _parse(body: bytes, limits: Limits) -> SendRequest:
    try:
        request = SendRequest.model_validate_json(body)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        where = ".".join(map(str, error["loc"]))
        raise BadRequest(f"{where}: {error['msg'].removeprefix('Value error, ')}".removeprefix(": ")) from None
    if len(request.text.encode()) > limits.answer_bytes:
        raise BadRequest(f"text: over {limits.answer_bytes} bytes; send it as a file")
    if len(request.files) > FILES_PER_ANSWER or any(len(f.base64) > limits.outgoing_file_bytes for f in request.files):
        raise BadRequest(f"files: at most {FILES_PER_ANSWER}, of {limits.outgoing_file_bytes} bytes each")
    return request


def _replies(request: SendRequest, to: Addressee, folder: Path) -> list[Reply]:
    replies = to.answer(request.text) if request.text else []
    return replies + [to.file(save_outgoing(folder, Path(file.name).name, file.base64)) for file in request.files]


def _channel_for(channels: Channels, request: SendRequest) -> str:
    # A channel with no account on a platform has nobody to write to.
    able = [name for name, channel in channels.enabled.items() if channel.settings.identity]
    if request.channel in able:
        return request.channel or ""
    if request.channel is None and len(able) == 1:
        return able[0]
    raise BadRequest(f"channel: name one of those that can send: {', '.join(able) or 'there is none'}")
