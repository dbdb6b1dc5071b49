"""The DingTalk channel: joins the Stream, downloads, replies and progress to the core."""

from collections.abc import AsyncGenerator
from dataclasses import replace
from functools import partial

import structlog

from adapters.dingtalk import markdown as dialect
from adapters.dingtalk.allowances import AllowanceMeter
from adapters.dingtalk.api.client import CARD_TOPIC, MESSAGE_TOPIC, Api, LinkCounts
from adapters.dingtalk.api.errors import DingTalkError, Fault
from adapters.dingtalk.api.pacing import Pacer
from adapters.dingtalk.diagnosis import diagnose
from adapters.dingtalk.downloads import download
from adapters.dingtalk.notes import BestEffortNotes
from adapters.dingtalk.parsing import Malformed, QuotaExhausted, parse_callback, robot_name_in
from adapters.dingtalk.progress.context import ProgressContext
from adapters.dingtalk.progress.turns import OpenTurns
from adapters.dingtalk.replies import SendAttempt
from adapters.dingtalk.settings import DingTalkSettings
from adapters.dingtalk.stream.connection import Handler
from adapters.dingtalk.stream.outages import Outages
from adapters.dingtalk.stream.pool import ConnectionPool
from adapters.dingtalk.texts import say
from bridge.channel.base import ChannelBase, ReconfigureError
from bridge.channel.host import Host, LiveTurn, Progress
from bridge.channel.reports import ApiCalls, Check, LinkStatus
from bridge.model import Attachment, Json, Reply, SendError

log = structlog.get_logger()

FORMER_CLIENTS = 4


class DingTalkChannel(ChannelBase[DingTalkSettings]):
    settings_model = DingTalkSettings

    def __init__(self, name: str, settings: DingTalkSettings, host: Host) -> None:
        super().__init__(name, settings, host)
        self._allowances = AllowanceMeter(name, host, lambda: self.settings)
        self._outages = Outages(BestEffortNotes(host, name))
        self._context = ProgressContext(name, host, self._allowances, self._api_for)
        self._open_turns = OpenTurns(self._context, self.send)
        self._api = Api(name, settings, self._allowances, LinkCounts())
        self._stream = self._stream_of(self._api)
        # Clients from before a reload, newest first. They finish the work on the messages that they brought.
        self._former: list[Api] = []
        self._chat_pacer = Pacer(60)
        self._robot_names: dict[str, str] = {}

    async def connect(self) -> None:
        await self._allowances.load()
        await self._outages.load()
        await self._context.cleanups.resume()
        self._stream.start()
        for variable in self._api.network.proxies.unusable:
            log.warning("proxy.ignored", channel=self.name, variable=variable, fix="use an http:// proxy")

    def fetch(self, attachment: Attachment) -> AsyncGenerator[bytes, None]:
        return download(self._api_for(attachment.source), attachment.source, self.host.limits)

    def split(self, text: str, *, markdown: bool) -> list[str]:
        return dialect.split(text, markdown=markdown, tables=self.settings.tables)

    async def send(self, reply: Reply) -> str:
        try:
            return await SendAttempt(self._api_for(reply.route), self._chat_pacer, reply).run()
        except DingTalkError as error:
            # Bad credentials are not permanent: the reply can be sent once the operator has fixed them.
            raise SendError(str(error), permanent=not error.transient and error.fault != Fault.CREDENTIALS) from None
        except OSError as error:
            raise SendError(f"cannot read or pack the file: {error.strerror}", permanent=True) from None

    def show_progress(self, turn: LiveTurn) -> Progress:
        return self._open_turns.follow(turn, self.settings)

    @classmethod
    async def diagnose(cls, settings: DingTalkSettings) -> list[Check]:
        return await diagnose(settings)

    def status(self) -> LinkStatus:
        listening = self._stream.connected and not self._outages.is_down
        cards = self._context.cards.cause
        return LinkStatus(
            healthy=listening and not self._allowances.is_exhausted("messages"),
            connections=tuple(self._stream.states),
            outages=self._outages.report(),
            allowances=self._allowances.report(),
            reconnects=self._api.counts.reconnects,
            api_calls=tuple(ApiCalls(api, outcome, count) for (api, outcome), count in self._api.counts.calls.items()),
            last_error=self._stream.failure or self._allowances.problem() or (cards and f"cards are paused: {cards}"),
        )

    async def reconfigure(self, settings: DingTalkSettings) -> None:
        if settings.stream_identity == self.settings.stream_identity:
            self.settings = settings
            self._api.apply(settings)
            return
        api = Api(self.name, settings, self._allowances, self._api.counts)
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
        await self._open_turns.close()
        for api in (self._api, *self._former):
            await api.close()
        await self._outages.close()
        await self._allowances.close()

    def _api_for(self, origin: Json) -> Api:
        """The client of the robot that got a message, given its route or an attachment's source."""
        clients = (self._api, *self._former)
        return next((api for api in clients if api.settings.client_id == origin.get("client_id")), self._api)

    def _stream_of(self, api: Api) -> ConnectionPool:
        def alert() -> None:
            if api is self._api:
                text = say(self.host.language, "bad_credentials", channel=self.name)
                self.host.alert(f"bad_credentials:{self.name}", text)

        on_message = partial(self._on_message, api.settings.client_id)
        handlers: dict[str, Handler] = {MESSAGE_TOPIC: on_message, CARD_TOPIC: self._open_turns.pressed}
        return ConnectionPool(api, handlers, self._outages, alert)

    async def _on_message(self, client_id: str, data: str) -> None:
        name = self._robot_names[client_id] = robot_name_in(data) or self._robot_names.get(client_id, "")
        message = parse_callback(data, partial(self.host.is_command, self.name), name)
        if isinstance(message, QuotaExhausted):
            self._allowances.exhausted("messages")
            if message.envelope:
                await self.receive(replace(message.envelope, withheld=True))
            return
        self._allowances.spent("messages")
        if isinstance(message, Malformed):
            log.warning("message.malformed", channel=self.name, reason=message.reason)
            return
        self._allowances.restored("messages")
        origin = {"client_id": client_id, "robot_code": message.route.get("robot_code", "")}
        for stamped in (message.route, *(attachment.source for attachment in message.attachments)):
            stamped.update(origin)
        await self.receive(message)
