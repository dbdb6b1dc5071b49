"""WeCom's simulator as a `Platform`."""

from typing import ClassVar

from tests.contract.driver import Shown
from tests.support.wecom import GROUP, SENDS, WeCom, item

KINDS = {"markdown": "text", "stream": "text", "image": "picture", "file": "file"}


class Chat:
    def __init__(self, wecom, chat):
        self._wecom = wecom
        self._chat = chat

    async def say(self, *parts):
        return await self._chat.say(*(part if isinstance(part, str) else self._hosted(part) for part in parts))

    async def send_file(self, name, data):
        return await self._chat.send(item("file", **self._wecom.host(data, name)))

    async def quote(self, shown, words):
        return await self._chat.say(words, quote=item("text", content=shown.text))

    async def next(self):
        message = await self._chat.next(cards=False)
        return Shown(KINDS[message.kind], message.text, message.name, message.data)

    def _hosted(self, picture):
        return self._wecom.host(picture.data, gate=picture.gate, life=0 if picture.gone else 300)


class Driver:
    cannot: ClassVar = {
        "acks": "WeCom has no acknowledgement, and sends nothing again that a bridge missed",
        "sends_once": "WeCom has no idempotency key, so a send that was not confirmed may show twice",
        "writes_first": "WeCom refuses a message to a chat that never wrote to the robot",
        "notifies": "WeCom documents no way for a robot to mention anyone",
    }
    secret_key = "secret"
    group_id = GROUP

    def __init__(self, host="127.0.0.1", tls=None):
        self.wecom = WeCom(host, tls)

    async def __aenter__(self):
        self.port = (await self.wecom.__aenter__()).port
        return self

    async def __aexit__(self, *_):
        await self.wecom.__aexit__()

    @property
    def downloads(self):
        return self.wecom.downloads

    @property
    def connections(self):
        return self.wecom.connections

    def channel(self):
        return self.wecom.channel()

    def secrets(self):
        files = self.wecom.files
        return [*self.wecom.robots.values(), *files, *(file.key for file in files.values())]

    def chat(self, user, *, in_group=False):
        return Chat(self.wecom, self.wecom.chat(user, GROUP if in_group else ""))

    async def connected(self):
        await self.wecom.connected()

    async def disconnected(self):
        await self.wecom.until(lambda: not self.wecom.sockets)

    async def redeliver(self, sent):
        await self.wecom.push(sent["cmd"], sent["body"])

    def drop(self):
        self.wecom.drop()

    def go_silent(self):
        self.wecom.go_silent()

    async def swallow_next_send(self, *, shown):
        wecom, before = self.wecom, len(self.wecom.sent(*SENDS))
        wecom.fail(SENDS, "unanswered" if shown else "lost")
        await wecom.until(lambda: len(wecom.sent(*SENDS)) > before)

    def expire_replies(self):
        self.wecom.advance(25 * 3600)

    def set_link(self, api_delay, first_byte, bandwidth):
        self.wecom.api_delay, self.wecom.first_byte, self.wecom.bandwidth = api_delay, first_byte, bandwidth
