"""Delivers texts and files: as a reply while the message replied to exists, else straight to the chat."""

import uuid
from collections.abc import Iterable

from adapters.feishu import content
from adapters.feishu.api import Api
from adapters.feishu.content import Content
from bridge.kit.calls import Call, to_json, upload_name
from bridge.kit.faults import ApiError, Fault, text_at
from bridge.kit.pacing import Pacer
from bridge.model import Json, OutboundFile, Reply

SENDS_PER_SECOND = 5
LARGEST_PICTURE = 10_000_000
TARGET_GONE = frozenset({"230011", "231003", "230019", "230071"})
FORM_REFUSED = frozenset({"230001", "230025", "230099"})


def _fields(message: Content) -> Json:
    return {"msg_type": message.kind, "content": to_json(message.body)}


def send_call(kind: str, receiver: str, fields: Json) -> Call:
    return Call("POST", "im/v1/messages?receive_id_type={kind}", {"kind": kind, "receive_id": receiver, **fields})


def patch_call(message_id: str, card: Content) -> Call:
    return Call("PATCH", "im/v1/messages/{id}", {"id": message_id, "content": to_json(card.body)})


class Replies:
    """Its methods return the id of the message sent, or raise `ApiError`."""

    def __init__(self) -> None:
        self._pacer = Pacer(1)

    async def send(self, api: Api, reply: Reply, *preferred: Content) -> str:
        """Sends the first form that Feishu accepts, starting with those `preferred`."""
        if reply.file:
            return await self.deliver(api, reply, await _uploaded(api, reply.file))
        mentioned = [*([reply.recipient.id] if reply.mention and reply.recipient else []), *reply.also_mention]
        usual: Iterable[Content] = (
            content.answer_forms(reply.text, mentioned)
            if reply.kind == "answer"
            else [content.literal(reply.text, mentioned)]
        )
        *better, plainest = (*preferred, *usual)
        for number, form in enumerate(better):
            try:
                return await self.deliver(api, reply, form, number)
            except ApiError as error:
                if error.code not in FORM_REFUSED:
                    raise
        return await self.deliver(api, reply, plainest, len(better))

    async def deliver(self, api: Api, reply: Reply, message: Content, form: int = 0) -> str:
        """Feishu shows at most one message for each `uuid` within an hour. Each form of a reply has its own."""
        fields = _fields(message) | {"uuid": str(uuid.uuid5(uuid.NAMESPACE_OID, f"{reply.id}/{form}"))}
        route, user = reply.route, reply.recipient.id if reply.recipient else ""
        await self._pacer.wait(reply.chat.id or user, SENDS_PER_SECOND)
        if route.get("message_id"):
            target = {"id": route["message_id"], "reply_in_thread": bool(route.get("in_topic"))}
            try:
                return text_at(await api.call(Call("POST", "im/v1/messages/{id}/reply", target | fields)), "message_id")
            except ApiError as error:
                if error.code not in TARGET_GONE:
                    raise
        call = send_call("chat_id", reply.chat.id, fields) if reply.chat.id else send_call("open_id", user, fields)
        return text_at(await api.call(call), "message_id")


async def _uploaded(api: Api, file: OutboundFile) -> Content:
    """A picture that Feishu does not take as one goes as a file."""
    if file.is_picture and file.path.stat().st_size <= LARGEST_PICTURE:
        try:
            answer = await api.upload("im/v1/images", {"image_type": "message"}, "image", file.path)
            return Content("image", {"image_key": text_at(answer, "image_key")})
        except ApiError as error:
            if error.fault is not Fault.REFUSED:
                raise
    name = upload_name(file)
    answer = await api.upload("im/v1/files", {"file_type": "stream", "file_name": name}, "file", file.path)
    return Content("file", {"file_key": text_at(answer, "file_key")})
