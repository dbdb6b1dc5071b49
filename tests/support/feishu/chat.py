"""A person in a chat: builds the events that Feishu sends for their messages."""

import asyncio
import json
import secrets
import time
from dataclasses import dataclass, field

from tests.support.feishu.gateway import Push

TENANT, ROBOT = "tenant1", "ou_robot"


@dataclass(eq=False)
class Resource:
    """Its first byte waits for `gate`. With a `refusal`, that code comes instead."""

    data: bytes = field(repr=False)
    type: str = "image"
    gate: asyncio.Event | None = None
    refusal: int = 0
    key: str = field(default_factory=lambda: f"img_v3_{secrets.token_hex(8)}")


@dataclass(eq=False)
class Message:
    """Anyone's message. `versions` holds each content that it has had, and `upload` what the robot attached."""

    chat_id: str
    sender: str
    kind: str
    versions: list
    mentions: list = field(default_factory=list)
    children: list = field(default_factory=list)
    reply_to: str = ""
    in_topic: bool = False
    recalled: bool = False
    upload: tuple[str, bytes] = ("", b"")
    reactions: dict = field(default_factory=dict)
    id: str = field(default_factory=lambda: f"om_{secrets.token_hex(16)}")

    @property
    def elements(self):
        content = self.versions[-1]
        if self.kind == "post":
            return [element for paragraph in content["zh_cn"]["content"] for element in paragraph]
        return content["body"]["elements"] if self.kind == "interactive" else []

    @property
    def text(self):
        texts = [
            each.get("content") or each.get("text") for each in self.elements if each["tag"] not in ("at", "button")
        ]
        return "\n".join(text if isinstance(text, str) else text["content"] for text in texts)

    @property
    def buttons(self):
        buttons = [each for each in self.elements if each["tag"] == "button"]
        return {button["text"]["content"]: button["behaviors"][0]["value"] for button in buttons}


def mention(number, user, name):
    return {"key": f"@_user_{number}", "id": {"open_id": user}, "name": name, "tenant_key": TENANT}


class Chat:
    """The builders' keywords go into the event's `message`, except `pieces` and `tenant`."""

    def __init__(self, feishu, chat_id, user, is_group):
        self.id, self.user, self.is_group = chat_id, user, is_group
        self._feishu = feishu

    @property
    def messages(self):
        """The robot's."""
        return self._feishu.feeds[self.id].messages

    async def next_message(self):
        return await self._feishu.until(self._feishu.feeds[self.id].take)

    async def text(self, words, **fields):
        return await self.send("text", {"text": f"@_user_1 {words}" if self.is_group else words}, **fields)

    async def image(self, resource, **fields):
        return await self.send("image", {"image_key": resource.key}, **fields)

    async def post(self, *parts, **fields):
        robot = [{"tag": "at", "user_id": "@_user_1", "user_name": "Bridge"}] if self.is_group else []
        paragraphs = [
            [{"tag": "text", "text": p} if isinstance(p, str) else {"tag": "img", "image_key": p.key}] for p in parts
        ]
        paragraphs[0][:0] = robot
        return await self.send("post", {"title": "", "content": paragraphs}, **fields)

    def earlier(self, kind, content, *, children=()):
        """A message that the robot is not told of."""
        return self._feishu.keep(Message(self.id, self.user, kind, [content], children=list(children)))

    async def send(self, kind, content, *, pieces=1, tenant=TENANT, children=(), **fields):
        stored = self.earlier(kind, content, children=children)
        stored.in_topic = "thread_id" in fields
        message = {
            "message_id": stored.id,
            "chat_id": self.id,
            "chat_type": "group" if self.is_group else "p2p",
            "create_time": str(int(time.time() * 1000)),
            "message_type": kind,
            "content": json.dumps(content, ensure_ascii=False),
            **({"mentions": [mention(1, ROBOT, "Bridge")]} if self.is_group else {}),
            **fields,
        }
        sender = {"sender_id": {"open_id": self.user}, "sender_type": "user", "tenant_key": tenant}
        return await self._publish("im.message.receive_v1", {"sender": sender, "message": message}, pieces)

    async def press(self, message, value):
        """Returns the toast, after showing any card that the answer carries."""
        context = {"open_message_id": message.id, "open_chat_id": self.id}
        event = {"operator": {"open_id": self.user}, "action": {"tag": "button", "value": value}, "context": context}
        await self._feishu.acked(push := await self._publish("card.action.trigger", event))
        if card := push.response.get("card"):
            message.versions.append(card["data"])
        return push.response["toast"]["content"]

    async def _publish(self, kind, event, pieces=1):
        header = {
            "event_id": secrets.token_hex(8),
            "event_type": kind,
            "app_id": self._feishu.app_id,
            "tenant_key": TENANT,
        }
        return await self._feishu.gateway.publish(Push({"schema": "2.0", "header": header, "event": event}), pieces)
