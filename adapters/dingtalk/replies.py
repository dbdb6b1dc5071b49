"""Delivers texts and files to a chat: by its webhook while that lasts, else by the proactive API."""

import asyncio
import tempfile
import time
import uuid
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import structlog

from adapters.dingtalk import markdown
from adapters.dingtalk.api.client import Api
from adapters.dingtalk.api.hosts import webhook_url
from bridge.kit.calls import Call, to_json, upload_name
from bridge.kit.faults import ApiError, Fault
from bridge.kit.hosts import UntrustedHost
from bridge.kit.markdown.rendering import render
from bridge.kit.pacing import Pacer
from bridge.model import Json, OutboundFile, Reply, Sender

log = structlog.get_logger()

EXPIRY_MARGIN = 1
# Moderation and a dissolved group: the other way of sending would be refused too.
FINAL_REFUSALS = frozenset({"430101", "430102", "430103", "430104", "400013"})
TYPE_REFUSALS = frozenset({"40004", "40005", "invalidParameter.msgParam.invalid"})
SIZE_REFUSALS = frozenset({"40006", "45001"})


@dataclass(frozen=True, slots=True)
class MessageForms:
    """The same content in the webhook's form and in the proactive API's."""

    webhook_body: Json
    key: str
    parameters: Json


def staff_id(route: Json, person: Sender | None) -> str:
    """The id by which DingTalk can address someone. People outside the organisation have none."""
    return str(route.get("staff_id") or "") if route else person.id if person else ""


def text_message(reply: Reply, tables: Literal["keep", "list"]) -> MessageForms:
    recipient = staff_id(reply.route, reply.recipient) if reply.mention else ""
    people = list(filter(None, dict.fromkeys([recipient, *reply.also_mention]))) if reply.chat.is_group else []
    at = {"at": {"atUserIds": people, "isAtAll": False}} if people else {}
    mentioned = " @".join(people)
    if reply.kind == "notice":
        content = f"@{mentioned} {reply.text}" if mentioned else reply.text
        return MessageForms(
            {"msgtype": "text", "text": {"content": content}, **at}, "sampleText", {"content": reply.text}
        )
    text = render(reply.text, tables=tables)
    plain = {"title": markdown.title_of(reply.text), "text": text}
    addressed = plain | {"text": f"@{mentioned}\n\n{text}"} if mentioned else plain
    return MessageForms({"msgtype": "markdown", "markdown": addressed, **at}, "sampleMarkdown", plain)


def proactive_call(robot_code: str, key: str, parameters: Json, *, group: str = "", user: str = "") -> Call:
    body = {"robotCode": robot_code, "msgKey": key, "msgParam": to_json(parameters)}
    if group:
        return Call("POST", "robot/groupMessages/send", body | {"openConversationId": group})
    return Call("POST", "robot/oToMessages/batchSend", {**body, "userIds": [user]})


def _zip(path: Path, name: str, folder: str) -> Path:
    packed = Path(folder) / "packed.zip"
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        archive.write(path, name)
    return packed


class SendAttempt:
    """One attempt at one reply. Its methods return the receipt, which a webhook does not give."""

    def __init__(self, api: Api, pacer: Pacer, reply: Reply) -> None:
        self._api = api
        self._pacer = pacer
        self._reply = reply
        self._user = staff_id(reply.route, reply.recipient)

    async def run(self) -> str:
        reply, settings = self._reply, self._api.settings
        await self._pacer.wait(reply.chat.id or self._user, settings.sends_per_minute)
        if reply.file:
            return await self._send_upload(reply.file)
        return await self._send(text_message(reply, settings.tables))

    async def _send_upload(self, file: OutboundFile) -> str:
        name = upload_name(file)
        if file.is_picture:
            try:
                return await self._send_picture(file.path, name)
            except ApiError as error:
                if error.code not in TYPE_REFUSALS | SIZE_REFUSALS:
                    raise
        try:
            if Path(name).suffix:
                return await self._send_file(file.path, name)
        except ApiError as error:
            if error.code not in TYPE_REFUSALS or name.lower().endswith(".zip"):
                raise
        with tempfile.TemporaryDirectory(prefix="dingbridge-") as folder:
            return await self._send_file(await asyncio.to_thread(_zip, file.path, name, folder), f"{name}.zip")

    async def _send_picture(self, path: Path, name: str) -> str:
        """A webhook can show a picture only inside markdown, so here it is the second choice."""
        media_id = await self._api.upload(path, name, "image")
        embedded = {"msgtype": "markdown", "markdown": {"title": name, "text": f"![]({media_id})"}}
        message = MessageForms(embedded, "sampleImageMsg", {"photoURL": media_id})
        try:
            return await self._send_proactively(message)
        except ApiError as error:
            if error.transient or error.code.startswith("contain.") or not await self._send_by_webhook(message):
                raise
        return ""

    async def _send_file(self, path: Path, name: str) -> str:
        media_id = await self._api.upload(path, name, "file")
        file = {"mediaId": media_id, "fileName": name, "fileType": Path(name).suffix[1:].lower()}
        return await self._send(MessageForms({"msgtype": "file", "file": file}, "sampleFile", file))

    async def _send(self, message: MessageForms) -> str:
        temporary: ApiError | None = None
        try:
            if await self._send_by_webhook(message):
                return ""
        except ApiError as error:
            # An uncertain send is repeated the same way, where its msgUuid can prevent a double.
            if error.fault is Fault.UNCERTAIN or error.code in FINAL_REFUSALS:
                raise
            log.info("webhook.refused", channel=self._api.channel, error=str(error))
            temporary = error if error.transient else None
        try:
            return await self._send_proactively(message)
        except ApiError as error:
            raise temporary or error from None

    async def _send_by_webhook(self, message: MessageForms) -> bool:
        """False if there is no webhook to use."""
        route = self._reply.route
        address, expires = route.get("webhook"), route.get("webhook_expires")
        if not address or (expires and expires < time.time() + EXPIRY_MARGIN):
            return False
        try:
            url = webhook_url(self._api.network.rules, address)
        except UntrustedHost as error:
            log.warning("webhook.untrusted", channel=self._api.channel, error=str(error))
            return False
        identity = uuid.uuid5(uuid.NAMESPACE_URL, f"{address}#{self._reply.id}#{message.key}")
        await self._api.post_webhook(url, message.webhook_body | {"msgUuid": str(identity)})
        return True

    async def _send_proactively(self, message: MessageForms) -> str:
        chat, robot_code = self._reply.chat, self._api.robot_code(self._reply.route)
        group = chat.id if chat.is_group else ""
        call = proactive_call(robot_code, message.key, message.parameters, group=group, user=self._user)
        if not (group or self._user):
            raise ApiError(call.name, Fault.REFUSED, "the recipient has no staff id")
        answer = await self._api.call(call)
        if answer.get("invalidStaffIdList"):
            raise ApiError(call.name, Fault.REFUSED, "no such user in the organisation")
        if answer.get("filteredStaffIdList"):
            raise ApiError(call.name, Fault.REFUSED, "DingTalk filtered this user out")
        if answer.get("flowControlledStaffIdList"):
            raise ApiError(call.name, Fault.THROTTLED, "too many messages to this user")
        return str(answer.get("processQueryKey") or "")
