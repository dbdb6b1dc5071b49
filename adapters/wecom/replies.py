"""Delivers to a chat: into the turn's open bubble, else as a reply, else as a proactive message."""

import time

import structlog

from adapters.wecom import markdown
from adapters.wecom.bubbles import Bubble, Bubbles
from adapters.wecom.connection import TOO_FREQUENT
from adapters.wecom.quotes import SentTexts
from adapters.wecom.robot import Robot
from adapters.wecom.uploads import upload
from bridge.kit.calls import upload_name
from bridge.kit.faults import ApiError, Fault, as_send_errors
from bridge.kit.pacing import Pacer
from bridge.model import Json, OutboundFile, Reply

log = structlog.get_logger()

RESPOND = "aibot_respond_msg"
# For each chat, and for the robot's uploads.
PER_MINUTE, PER_HOUR = 30, 1000
# A limit by the minute has passed by then, so the other meaning of TOO_FREQUENT is left.
LONGEST_THROTTLE = 150


def _chat_id(reply: Reply) -> str:
    return reply.chat.id or (reply.recipient.id if reply.recipient else "")


class Quota:
    """A share of WeCom's limits by the minute and by the hour."""

    def __init__(self, share: float = 1) -> None:
        self._limits = (Pacer(3600), int(PER_HOUR * share)), (Pacer(60), int(PER_MINUTE * share))

    async def wait(self, key: str) -> None:
        for pacer, limit in self._limits:
            await pacer.wait(key, limit)


class Replies:
    """`deliver` raises `SendError`, and the other methods `ApiError`."""

    def __init__(self, robot: Robot, bubbles: Bubbles, sent: SentTexts) -> None:
        self._sent = sent
        self._robot = robot
        self._bubbles = bubbles
        self._messages, self._uploads = Quota(), Quota()
        # Refreshes may count as messages. They get half, so that answers always find room.
        self._refreshes = Quota(0.5)
        self._finishing: set[Bubble] = set()
        self._throttled_since: dict[str, float] = {}

    async def deliver(self, reply: Reply) -> str:
        """WeCom gives no receipt, so the reply's id serves as one."""
        with as_send_errors():
            await self._deliver(reply)
        return reply.id

    async def _deliver(self, reply: Reply) -> None:
        await self._robot.connection()  # So that no slot is booked during an outage.
        if reply.file:
            await self.post(reply, await self._uploaded(reply.file))
            return
        content = markdown.content_of(reply.text, markdown=reply.kind == "answer", tables=self._robot.settings.tables)
        content, bubble = markdown.addressed(content, reply.also_mention), self._bubbles.of(reply.turn_id)
        if not (bubble and bubble.chat_id == reply.chat.id and await self.finish(reply.turn_id, content)):
            await self.post(reply, {"msgtype": "markdown", "markdown": {"content": content}})
        self._sent.add(_chat_id(reply), content, reply)

    async def post(self, to: Reply, message: Json) -> None:
        """A new message in the chat of `to`."""
        chat_id = _chat_id(to)
        await self._messages.wait(chat_id)
        if (req_id := to.route.get("req_id")) and await self._respond(message, req_id):
            return
        try:
            await self._robot.call("aibot_send_msg", {"chatid": chat_id, "chat_type": 1 + to.chat.is_group} | message)
        except ApiError as error:
            if error.code == TOO_FREQUENT and not to.route and self._has_waited_out_limit(to.id):
                raise ApiError(error.api, Fault.REFUSED, f"{error.code}: has this chat written to the robot?") from None
            raise
        self._throttled_since.pop(to.id, None)

    async def wait_to_refresh(self, chat_id: str) -> None:
        await self._refreshes.wait(chat_id)
        await self._messages.wait(chat_id)

    async def refresh(self, bubble: Bubble, content: str) -> None:
        await self._robot.call(RESPOND, bubble.frame(content, finish=False), bubble.req_id)

    async def finish(self, turn_id: int | None, content: str) -> bool:
        """Whether the turn had a bubble, which now holds the content for good."""
        if not (bubble := self._bubbles.of(turn_id)) or bubble in self._finishing:
            return False
        self._finishing.add(bubble)
        try:
            await self._messages.wait(bubble.chat_id)
            is_shown = await self._respond(bubble.frame(content, finish=True), bubble.req_id)
        finally:
            self._finishing.remove(bubble)
        self._bubbles.forget(turn_id)
        return is_shown

    async def _respond(self, message: Json, req_id: str) -> bool:
        """False if WeCom refuses for good, such as when the stream or the callback is too old."""
        try:
            await self._robot.call(RESPOND, message, req_id)
        except ApiError as error:
            if error.fault is not Fault.REFUSED:
                raise
            log.info("reply.rerouted", channel=self._robot.channel, error=str(error))
            return False
        return True

    def _has_waited_out_limit(self, reply_id: str) -> bool:
        now = time.monotonic()
        if is_over := now - self._throttled_since.setdefault(reply_id, now) >= LONGEST_THROTTLE:
            del self._throttled_since[reply_id]
        return is_over

    async def _uploaded(self, file: OutboundFile) -> Json:
        """A picture whose size or format WeCom refuses goes as a file."""
        name = upload_name(file)
        if file.is_picture:
            try:
                return await self._media(file, name, "image")
            except ApiError as error:
                if error.fault is not Fault.REFUSED:
                    raise
        return await self._media(file, name, "file")

    async def _media(self, file: OutboundFile, name: str, kind: str) -> Json:
        await self._uploads.wait("")
        return {"msgtype": kind, kind: {"media_id": await upload(self._robot, file.path, name, kind)}}
