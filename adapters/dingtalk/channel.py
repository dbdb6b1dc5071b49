"""The DingTalk channel: joins the Stream, downloads, replies and progress to the core."""

from collections.abc import AsyncGenerator
from functools import partial

import structlog

from adapters.dingtalk import markdown as dialect
from adapters.dingtalk.allowances import Allowances
from adapters.dingtalk.api import MESSAGE_TOPIC, Api
from adapters.dingtalk.downloads import download
from adapters.dingtalk.errors import DingTalkError, Fault
from adapters.dingtalk.outages import Outages
from adapters.dingtalk.pacing import Pacer
from adapters.dingtalk.parsing import QuotaExhausted, parse_callback
from adapters.dingtalk.replies import Delivery
from adapters.dingtalk.settings import DingTalkSettings
from adapters.dingtalk.stream import Stream
from adapters.dingtalk.texts import say
from bridge.channel.base import ChannelBase, ReconfigureError
from bridge.channel.host import Host
from bridge.channel.reports import LinkStatus
from bridge.model import Attachment, Envelope, Json, Reply, SendError

log = structlog.get_logger()

FORMER_CLIENTS = 4


class DingTalkChannel(ChannelBase[DingTalkSettings]):
    settings_model = DingTalkSettings

    def __init__(self, name: str, settings: DingTalkSettings, host: Host) -> None:
        super().__init__(name, settings, host)
        self._allowances = Allowances(name, host, lambda: self.settings)
        self._outages = Outages(host.notes(f"dingtalk/{name}"))
        self._api = Api(name, settings, self._allowances)
        self._stream = self._stream_of(self._api)
        # Clients from before a reload, newest first. They finish the work on the messages that they brought.
        self._former: list[Api] = []
        self._chat_pacer = Pacer(60)

    @property
    def account(self) -> str:
        return self.settings.client_id

    async def connect(self) -> None:
        await self._allowances.load()
        await self._outages.load()
        self._stream.start()
        for variable in self._api.network.proxies.unusable:
            log.warning("proxy.ignored", channel=self.name, variable=variable, fix="use an http:// proxy")

    def fetch(self, attachment: Attachment) -> AsyncGenerator[bytes, None]:
        return download(self._api_for(attachment.source), attachment.source, self.host.limits)

    def split(self, text: str, *, markdown: bool) -> list[str]:
        return dialect.split(text, markdown=markdown, tables=self.settings.tables)

    async def send(self, reply: Reply) -> str:
        try:
            return await Delivery(self._api_for(reply.route), self._chat_pacer, reply).run()
        except DingTalkError as error:
            # An answer waits for new credentials; nothing else could reach its chat meanwhile.
            raise SendError(str(error), permanent=not error.transient and error.fault != Fault.CREDENTIALS) from None
        except OSError as error:
            raise SendError(f"cannot read or pack the file: {error.strerror}", permanent=True) from None

    def status(self) -> LinkStatus:
        listening = self._stream.connected and not self._outages.is_down
        return LinkStatus(
            healthy=listening and not self._allowances.is_exhausted("messages"),
            connections=tuple(self._stream.states),
            outages=self._outages.report(),
            allowances=self._allowances.report(),
            last_error=self._stream.failure or self._allowances.problem(),
        )

    async def reconfigure(self, settings: DingTalkSettings) -> None:
        if settings.stream_identity == self.settings.stream_identity:
            self.settings = settings
            self._api.apply(settings)
            return
        api = Api(self.name, settings, self._allowances)
        stream = self._stream_of(api)
        # The new robot's first message may arrive before it takes over.
        self._former.insert(0, api)
        try:
            stream.start()
            if not await stream.first_attempt():
                raise ReconfigureError(stream.failure)
        except BaseException:
            self._former.remove(api)
            await stream.stop()
            await api.close()
            raise
        self._former[0], self._api, self.settings = self._api, api, settings
        old_stream, self._stream = self._stream, stream
        await old_stream.stop()
        if len(self._former) > FORMER_CLIENTS:
            await self._former.pop().close()

    async def stop_intake(self) -> None:
        await self._stream.stop()
        self._outages.down()

    async def close(self) -> None:
        await self.stop_intake()
        for api in (self._api, *self._former):
            await api.close()
        await self._outages.close()
        await self._allowances.close()

    def _api_for(self, origin: Json) -> Api:
        """The client of the robot that got a message, given its route or an attachment's source."""
        clients = (self._api, *self._former)
        return next((api for api in clients if api.settings.client_id == origin.get("client_id")), self._api)

    def _stream_of(self, api: Api) -> Stream:
        def alert() -> None:
            if api is self._api:
                text = say(self.host.language, "bad_credentials", channel=self.name)
                self.host.alert(f"bad_credentials:{self.name}", text)

        return Stream(api, {MESSAGE_TOPIC: partial(self._on_message, api.settings.client_id)}, self._outages, alert)

    async def _on_message(self, client_id: str, data: str) -> None:
        message = parse_callback(data)
        if isinstance(message, QuotaExhausted):
            self._allowances.exhausted("messages")
            return
        self._allowances.spent("messages")
        if not isinstance(message, Envelope):
            log.warning("message.malformed", channel=self.name)
            return
        self._allowances.restored("messages")
        origin = {"client_id": client_id, "robot_code": message.route.get("robot_code", "")}
        for stamped in (message.route, *(attachment.source for attachment in message.attachments)):
            stamped.update(origin)
        await self.receive(message)
