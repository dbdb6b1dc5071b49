"""Feishu's simulator as a `Platform`."""

from typing import ClassVar

from tests.contract.driver import Shown
from tests.support.feishu.server import Feishu

KINDS = {"post": "text", "interactive": "text", "image": "picture", "file": "file"}


class Chat:
    def __init__(self, feishu, chat):
        self._feishu = feishu
        self._chat = chat

    async def say(self, *parts):
        if all(isinstance(part, str) for part in parts):
            return await self._chat.text("".join(parts))
        return await self._chat.post(*(part if isinstance(part, str) else self._hosted(part) for part in parts))

    async def send_file(self, name, data):
        return await self._chat.send("file", {"file_key": self._feishu.file(data).key, "file_name": name})

    async def quote(self, shown, words):
        return await self._chat.text(words, parent_id=shown.original.id, root_id=shown.original.id)

    async def next(self):
        message = await self._chat.next_message()
        notified = tuple(each["user_id"] for each in message.elements if each["tag"] == "at")
        return Shown(KINDS[message.kind], message.text, *message.upload, notified, message)

    def _hosted(self, picture):
        return self._feishu.image(picture.data, gate=picture.gate, refusal=234005 if picture.gone else 0)


class Driver:
    cannot: ClassVar = {}
    secret_key = "app_secret"
    group_id = "oc_team"

    def __init__(self, host="127.0.0.1", tls=None):
        self.feishu = Feishu(host, tls)
        self._gateway = self.feishu.gateway

    async def __aenter__(self):
        self.port = (await self.feishu.__aenter__()).port
        return self

    async def __aexit__(self, *_):
        await self.feishu.__aexit__()

    @property
    def downloads(self):
        return self.feishu.calls.count("download")

    @property
    def connections(self):
        return len(self._gateway.sockets)

    def channel(self):
        feishu = self.feishu
        return {"type": "feishu", "app_id": feishu.app_id, "app_secret": feishu.app_secret, "api_url": feishu.url}

    def secrets(self):
        return [self.feishu.app_secret, *self.feishu.tokens, *self._gateway.tickets, *self.feishu.resources]

    def chat(self, user, *, in_group=False):
        return Chat(self.feishu, self.feishu.group(self.group_id, user) if in_group else self.feishu.dm(user))

    async def connected(self):
        await self.feishu.until(lambda: [socket.silent for socket in self._gateway.open] == [False])

    async def disconnected(self):
        await self.feishu.until(lambda: not self._gateway.open)

    async def acked(self, sent, times=1):
        assert await self.feishu.acked(sent, times) == 200

    async def redeliver(self, sent):
        sent.event["header"]["event_id"] += "-again"
        await self._gateway.publish(sent)

    def drop(self):
        self._gateway.drop()

    def go_silent(self):
        for socket in self._gateway.open:
            socket.silent = True

    async def swallow_next_send(self, *, shown):
        before = self.feishu.calls.count("reply")
        self.feishu.hang("reply", takes_effect=shown)
        await self.feishu.until(lambda: self.feishu.calls.count("reply") > before)

    def expire_replies(self):
        for message in self.feishu.messages.values():
            message.recalled = True

    def set_link(self, api_delay, first_byte, bandwidth):
        self.feishu.api_delay, self.feishu.first_byte, self.feishu.bandwidth = api_delay, first_byte, bandwidth
