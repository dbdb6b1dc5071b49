"""DingTalk's simulator as a `Platform`."""

from typing import ClassVar

from yarl import URL

from adapters.dingtalk.simulator import Hosts, Simulator, Switches
from tests.contract.driver import Shown
from tests.support.bridge import CONNECTIONS_PER_ROBOT

KINDS = {"text": "text", "markdown": "text", "image": "picture", "file": "file"}


class Chat:
    def __init__(self, dingtalk, chat):
        self._dingtalk = dingtalk
        self._chat = chat

    async def say(self, *parts):
        if all(isinstance(part, str) for part in parts):
            return await self._chat.text("".join(parts))
        return await self._chat.rich_text(*(part if isinstance(part, str) else self._hosted(part) for part in parts))

    async def send_file(self, name, data):
        return await self._chat.file(name, data)

    async def quote(self, shown, words):
        message, robot = shown.original, self._dingtalk.robot
        quoted = {"msgType": "interactiveCard", "senderId": robot.user_id, "createdAt": int(message.at * 1000)}
        return await self._chat.text(words, quote=quoted, originalProcessQueryKey=message.receipt or None)

    async def next(self):
        message = await self._chat.next_message()
        data = message.upload and message.upload.data
        return Shown(KINDS[message.kind], message.text, message.file_name, data, message.mentions, message)

    def _hosted(self, picture):
        return self._dingtalk.host(picture.data, gate=picture.gate, expired=picture.gone)


class Driver:
    cannot: ClassVar = {"notifies": "DingTalk mentions people only through the webhook of a message"}
    secret_key = "client_secret"
    calls_before_download = 1
    group_id = "cidGroup1=="

    def __init__(self, host="127.0.0.1", tls=None):
        self._dingtalk = Simulator(Switches(qps=None), tls=tls, hosts=Hosts(host, host, host, host))

    async def __aenter__(self):
        await self._dingtalk.__aenter__()
        self.port = URL(self._dingtalk.url).port
        return self

    async def __aexit__(self, *_):
        await self._dingtalk.__aexit__()

    @property
    def downloads(self):
        return len(self._dingtalk.downloads)

    @property
    def connections(self):
        return len(self._dingtalk.connections)

    def channel(self):
        dingtalk, robot = self._dingtalk, self._dingtalk.robot
        credentials = {"client_id": robot.client_id, "client_secret": robot.client_secret}
        return {"type": "dingtalk", **credentials, "api_url": dingtalk.url, "oapi_url": dingtalk.oapi_url}

    def secrets(self):
        dingtalk = self._dingtalk
        webhooks = [URL(push.data["sessionWebhook"]).query["session"] for push in dingtalk.pushes]
        codes = [download.file.code for download in dingtalk.downloads]
        return [dingtalk.robot.client_secret, *dingtalk._gateway._tokens, *webhooks, *codes]

    def chat(self, user, *, in_group=False):
        dingtalk = self._dingtalk
        return Chat(dingtalk, dingtalk.group(self.group_id, user) if in_group else dingtalk.dm(user))

    async def connected(self):
        await self._dingtalk.connected(CONNECTIONS_PER_ROBOT)
        # A silent socket would still take its share of the messages.
        await self._dingtalk.until(lambda: self._dingtalk.open_connections() == self._dingtalk.live_connections())

    async def disconnected(self):
        await self._dingtalk.until(lambda: not self._dingtalk.open_connections())

    async def acked(self, sent, times=1):
        await self._dingtalk.acked(sent, times)

    async def redeliver(self, sent):
        await self._dingtalk.redeliver(sent)

    def drop(self):
        self._dingtalk.drop()

    def go_silent(self):
        self._dingtalk.half_open()

    async def swallow_next_send(self, *, shown):
        dingtalk, before = self._dingtalk, len(self._dingtalk.calls_to("webhook"))
        dingtalk.hang("webhook", takes_effect=shown)
        await dingtalk.until(lambda: len(dingtalk.calls_to("webhook")) > before)

    def expire_replies(self):
        self._dingtalk.advance(2 * 3600)

    def set_link(self, api_delay, first_byte, bandwidth):
        switches = self._dingtalk.switches
        switches.api_delay, switches.first_byte, switches.bandwidth = api_delay, first_byte, bandwidth
