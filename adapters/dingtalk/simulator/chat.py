"""A person in a chat: builds the callbacks that DingTalk sends for their messages."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from adapters.dingtalk.simulator.journal import PATIENCE
from adapters.dingtalk.simulator.messaging import Messaging
from adapters.dingtalk.simulator.records import CORP_ID, Card, File, Message, Push, Robot, opaque_id
from adapters.dingtalk.simulator.state import SharedState
from adapters.dingtalk.simulator.storage import Storage
from adapters.dingtalk.simulator.stream import MESSAGE_TOPIC, Stream
from bridge.model import Json

Content = File | bytes | Path
_WEBHOOK_LIFE = 90 * 60
_QUOTA_NOTICE = {"errorCode": 20001, "errorMessage": "因调用量超出，当前我的消息服务已经被暂停"}


@dataclass(slots=True)
class Chat:
    """Each builder takes keyword arguments that replace fields of the callback; None removes one.

    For example `msgId="m1"`, `createAt=...`, `senderStaffId=None`, or `sessionWebhookExpiredTime=...`, which the
    webhook then obeys. `quote` is a `repliedMsg`, in DingTalk's own shape.
    """

    id: str
    user: str
    robot: Robot
    title: str | None  # None for a DM
    _state: SharedState = field(repr=False)
    _stream: Stream = field(repr=False)
    _storage: Storage = field(repr=False)
    _messaging: Messaging = field(repr=False)

    @property
    def messages(self) -> list[Message]:
        return self._state.recording.feed(self.robot.client_id, self.id).messages

    @property
    def cards(self) -> list[Card]:
        return [card for card in self._state.recording.cards if card.robot is self.robot and card.chat_id == self.id]

    async def next_message(self, timeout: float | None = PATIENCE) -> Message:
        """The robot's oldest message in this chat that this method has not returned yet."""
        recording = self._state.recording
        return await recording.until(recording.feed(self.robot.client_id, self.id).take, timeout)

    async def text(self, words: str, /, *, quote: Json | None = None, **fields: Any) -> Push:
        """In a group, DingTalk removes the mention and leaves its space."""
        content = words if self.title is None else f" {words}"
        return await self.send({"msgtype": "text", "text": {"content": content, **_quoting(quote)}}, **fields)

    async def picture(self, content: Content, /, **fields: Any) -> Push:
        return await self.send({"msgtype": "picture", "content": self._picture_codes(content)}, **fields)

    async def rich_text(self, *parts: str | Json | Content, quote: Json | None = None, **fields: Any) -> Push:
        """A string is words, a dict is a raw part, and anything else a picture. In a group the mention comes first."""
        mention = () if self.title is None else (f"@{self.robot.name}",)
        content = {"richText": [self._part(part) for part in (*mention, *parts)], **_quoting(quote)}
        return await self.send({"msgtype": "richText", "content": content}, **fields)

    async def file(self, name: str, content: Content, /, **fields: Any) -> Push:
        described = {"downloadCode": self._hosted(content).code, "fileName": name, "spaceId": "1", "fileId": "2"}
        return await self.send({"msgtype": "file", "content": described}, **fields)

    async def send(self, payload: Json, /, **fields: Any) -> Push:
        """Sends any payload, with the common fields filled in."""
        callback = self.callback(payload, **fields)
        switches = self._state.switches
        if switches.stream_allowance == 0:
            callback = {key: value for key, value in callback.items() if key not in ("text", "content")} | _QUOTA_NOTICE
        elif switches.stream_allowance:
            switches.stream_allowance -= 1
        return await self._stream.publish(self.robot, MESSAGE_TOPIC, callback)

    def callback(self, payload: Json, /, **fields: Any) -> Json:
        """The whole callback, with a working webhook, but not sent."""
        now = time.time()
        callback = self._common_fields(now) | payload | fields
        expiry = callback["sessionWebhookExpiredTime"]
        life = expiry / 1000 - now if isinstance(expiry, int | float) else _WEBHOOK_LIFE
        webhook = self._messaging.open_session(self.robot, self.id, str(callback["msgId"]), life)
        return {key: value for key, value in ({"sessionWebhook": webhook} | callback).items() if value is not None}

    def _common_fields(self, now: float) -> Json:
        robot = self.robot
        common: Json = {
            "msgId": opaque_id("msg"),
            "createAt": int(now * 1000),
            "conversationId": self.id,
            "conversationType": "1" if self.title is None else "2",
            "senderId": f"$:LWCP_v1:${self.user}",
            "senderStaffId": self.user,
            "isAdmin": False,
            "senderNick": self.user.capitalize(),
            "senderCorpId": CORP_ID,
            "senderPlatform": "Mac",
            "chatbotUserId": robot.user_id,
            "chatbotCorpId": CORP_ID,
            "robotCode": robot.client_id,
            "sessionWebhookExpiredTime": int((now + _WEBHOOK_LIFE) * 1000),
        }
        if self.title is not None:
            common |= {"conversationTitle": self.title, "isInAtList": True, "atUsers": [{"dingtalkId": robot.user_id}]}
        return common

    def _part(self, part: str | Json | Content) -> Json:
        if isinstance(part, str):
            return {"text": part}
        return part if isinstance(part, dict) else {"type": "picture", **self._picture_codes(part)}

    def _picture_codes(self, content: Content) -> Json:
        file = self._hosted(content)
        return {"downloadCode": file.code, "pictureDownloadCode": file.picture_code}

    def _hosted(self, content: Content) -> File:
        file = content if isinstance(content, File) else File(content, self.robot)
        self._storage.add(file)
        return file


def _quoting(quote: Json | None) -> Json:
    return {} if quote is None else {"isReplyMsg": True, "repliedMsg": quote}
