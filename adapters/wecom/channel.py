"""The WeCom channel: joins the connection, downloads, replies and progress to the core."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial

import structlog

from adapters.wecom import markdown as dialect
from adapters.wecom.bubbles import Bubbles
from adapters.wecom.cards import AskCards
from adapters.wecom.diagnosis import diagnose
from adapters.wecom.downloads import download
from adapters.wecom.mentions import RobotName
from adapters.wecom.parsing import parse_message
from adapters.wecom.progress import ProgressContext, TurnProgress
from adapters.wecom.quotes import SentTexts
from adapters.wecom.replies import Replies
from adapters.wecom.robot import Robot
from adapters.wecom.settings import WeComSettings
from adapters.wecom.texts import say
from bridge.channel.base import ChannelBase, FileName
from bridge.channel.host import Host, LiveTurn, NotRecorded, Progress
from bridge.channel.reports import ApiCalls, Check, LinkStatus
from bridge.kit.faults import text_at
from bridge.kit.notes import BestEffortNotes
from bridge.kit.outages import Outages
from bridge.model import Attachment, Json, Reply
from bridge.tasks import Tasks

log = structlog.get_logger()


class WeComChannel(ChannelBase[WeComSettings]):
    settings_model = WeComSettings
    platform = "WeCom"
    has_one_connection = True

    def __init__(self, name: str, settings: WeComSettings, host: Host) -> None:
        super().__init__(name, settings, host)
        notes = BestEffortNotes(host.notes(f"wecom/{name}"))
        self._outages = Outages(notes)
        self._bubbles = Bubbles(notes)
        self._sent = SentTexts(notes)
        self._robot_name = RobotName(notes, partial(host.is_command, name))
        self._robot = Robot(name, settings, self._outages, self._on_message, self._on_event, self._alert)
        self._replies = Replies(self._robot, self._bubbles, self._sent)
        self._cards = AskCards(self._robot, self._replies, host)
        self._progress = ProgressContext(host, self._robot, self._bubbles, self._replies, self._cards, Tasks())

    async def connect(self) -> None:
        await self._outages.load()
        await self._bubbles.load()
        await self._sent.load()
        await self._robot_name.load()
        self._robot.pool.start()
        self._robot.network.proxies.warn_of_unusable(self.name)

    def fetch(self, attachment: Attachment) -> AsyncGenerator[bytes | FileName, None]:
        return download(self._robot.network, attachment, self.host.limits)

    def split(self, text: str, *, markdown: bool) -> list[str]:
        return dialect.split(text, markdown=markdown, tables=self.settings.tables)

    async def send(self, reply: Reply) -> str:
        return await self._replies.deliver(reply)

    def show_progress(self, turn: LiveTurn) -> Progress:
        return TurnProgress(self._progress, turn)

    def wants_progress_lines(self) -> bool:
        return self.settings.reply != "live"

    @classmethod
    async def diagnose(cls, settings: WeComSettings) -> list[Check]:
        return await diagnose(settings)

    def status(self) -> LinkStatus:
        robot = self._robot
        return LinkStatus(
            healthy=robot.pool.connected,
            connections=tuple(robot.pool.states),
            outages=self._outages.report(),
            reconnects=robot.counts.reconnects,
            api_calls=ApiCalls.of(robot.counts.calls),
            last_error=say("en", "replaced", channel=self.name) if robot.is_replaced else robot.pool.failure,
        )

    async def reconfigure(self, settings: WeComSettings) -> None:
        await self._robot.reconfigure(settings)
        self.settings = settings

    async def stop_intake(self) -> None:
        await self._robot.leave()

    async def close(self) -> None:
        await self._progress.tasks.close()
        await self._robot.close()
        await self._outages.close()
        await self._bubbles.note.close()
        await self._sent.note.close()
        await self._robot_name.note.close()

    def _alert(self, key: str) -> None:
        self.host.alert(f"{key}:{self.name}", say(self.host.language, key, channel=self.name))

    async def _on_message(self, req_id: str, body: Json) -> None:
        if self._robot.is_leaving:
            log.warning("stream.frame_ignored", channel=self.name)
        elif envelope := parse_message(req_id, body):
            with suppress(NotRecorded):  # There is no ack to withhold. The core has told the sender.
                await self.receive(self._sent.with_own_quote_marked(self._robot_name.without_mention(envelope)))
        else:
            log.warning("message.malformed", channel=self.name, reason="no id, sender or chat")

    async def _on_event(self, req_id: str, body: Json) -> None:
        if text_at(body, "event", "eventtype") == "template_card_event":
            await self._cards.clicked(req_id, body)
