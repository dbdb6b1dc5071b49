"""The DingTalk channel: joins the Stream, downloads, replies and progress to the core."""

from collections.abc import AsyncGenerator
from dataclasses import replace
from functools import partial

import structlog

from adapters.dingtalk import markdown as dialect
from adapters.dingtalk.allowances import AllowanceMeter
from adapters.dingtalk.api.client import CARD_TOPIC, MESSAGE_TOPIC, Api
from adapters.dingtalk.diagnosis import diagnose
from adapters.dingtalk.downloads import download
from adapters.dingtalk.parsing import Malformed, QuotaExhausted, parse_callback, robot_name_in
from adapters.dingtalk.progress.context import ProgressContext
from adapters.dingtalk.progress.reaction import acknowledge
from adapters.dingtalk.progress.turns import OpenTurns
from adapters.dingtalk.replies import SendAttempt
from adapters.dingtalk.settings import DingTalkSettings
from adapters.dingtalk.stream import Handler, StreamConnection
from adapters.dingtalk.texts import say
from bridge.channel.base import ChannelBase, ReconfigureError
from bridge.channel.host import Host, LiveTurn, Progress
from bridge.channel.reports import ApiCalls, Check, LinkStatus
from bridge.kit.calls import LinkCounts
from bridge.kit.faults import as_send_errors
from bridge.kit.notes import BestEffortNotes
from bridge.kit.outages import Outages
from bridge.kit.pacing import Pacer
from bridge.kit.sockets.accounts import Accounts
from bridge.kit.sockets.connection import open_socket
from bridge.kit.sockets.pool import ConnectionPool
from bridge.model import Attachment, Envelope, Json, Reply

log = structlog.get_logger()


class DingTalkChannel(ChannelBase[DingTalkSettings]):
    settings_model = DingTalkSettings
    platform = "DingTalk"

    def __init__(self, name: str, settings: DingTalkSettings, host: Host) -> None:
        super().__init__(name, settings, host)
        self._allowances = AllowanceMeter(name, host, lambda: self.settings)
        self._outages = Outages(BestEffortNotes(host.notes(f"dingtalk/{name}")))
        self._context = ProgressContext(name, host, self._allowances, self._api_for)
        self._open_turns = OpenTurns(self._context, self.send)
        self._accounts = Accounts(self._new_api(settings, LinkCounts()), self._stream_of)
        self._chat_pacer = Pacer(60)
        self._robot_names: dict[str, str] = {}

    async def connect(self) -> None:
        await self._allowances.load()
        await self._outages.load()
        self._context.cleanups.resume()
        self._accounts.pool.start()
        self._api.network.proxies.warn_of_unusable(self.name)

    def fetch(self, attachment: Attachment) -> AsyncGenerator[bytes, None]:
        return download(self._api_for(attachment.source), attachment.source, self.host.limits)

    def split(self, text: str, *, markdown: bool) -> list[str]:
        return dialect.split(text, markdown=markdown, tables=self.settings.tables)

    async def send(self, reply: Reply) -> str:
        with as_send_errors():
            return await SendAttempt(self._api_for(reply.route), self._chat_pacer, reply).run()

    def show_progress(self, turn: LiveTurn) -> Progress:
        return self._open_turns.follow(turn, self.settings)

    async def react(self, envelope: Envelope) -> bool:
        return self.settings.reactions and await acknowledge(self._context, envelope)

    @classmethod
    async def diagnose(cls, settings: DingTalkSettings) -> list[Check]:
        return await diagnose(settings)

    def wants_progress_lines(self) -> bool:
        return not self._allowances.running_low and (self.settings.reply != "card" or bool(self._context.cards.cause))

    def status(self) -> LinkStatus:
        listening = self._accounts.pool.connected and not self._outages.is_down
        cards = self._context.cards.cause
        return LinkStatus(
            healthy=listening and not self._allowances.is_exhausted("messages"),
            connections=tuple(self._accounts.pool.states),
            outages=self._outages.report(),
            allowances=self._allowances.report(),
            reconnects=self._api.counts.reconnects,
            api_calls=ApiCalls.of(self._api.counts.calls),
            last_error=self._accounts.pool.failure
            or self._allowances.problem()
            or (cards and f"cards are paused: {cards}"),
        )

    async def reconfigure(self, settings: DingTalkSettings) -> None:
        if failure := await self._accounts.reconfigure(settings, partial(self._new_api, settings, self._api.counts)):
            raise ReconfigureError(failure)
        self.settings = settings

    async def stop_intake(self) -> None:
        await self._accounts.pool.go_offline()

    async def close(self) -> None:
        await self.stop_intake()
        await self._open_turns.close()
        await self._accounts.close()
        await self._outages.close()
        await self._allowances.close()

    @property
    def _api(self) -> Api:
        return self._accounts.client

    def _new_api(self, settings: DingTalkSettings, counts: LinkCounts) -> Api:
        return Api(self.name, settings, self.host.nodes, self._allowances, counts)

    def _api_for(self, origin: Json) -> Api:
        """The client of the robot that got a message, given its route or an attachment's source."""
        return self._accounts.client_of(origin.get("client_id"))

    def _stream_of(self, api: Api) -> ConnectionPool:
        def alert() -> None:
            if api is self._api:
                text = say(self.host.language, "bad_credentials", channel=self.name)
                self.host.alert(f"bad_credentials:{self.name}", text)

        on_message = partial(self._on_message, api.settings.client_id)
        handlers: dict[str, Handler] = {MESSAGE_TOPIC: on_message, CARD_TOPIC: self._open_turns.pressed}

        async def connect() -> StreamConnection:
            return StreamConnection(api, await open_socket(api, await api.stream_address()), handlers)

        size = api.settings.connections
        return ConnectionPool(api, connect, self._outages, alert, size=size, once_connected=api.token.keep_fresh)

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
