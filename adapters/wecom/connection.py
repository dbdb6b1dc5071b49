"""The frames of the long connection: commands with their answers, and callbacks."""

import asyncio
import json
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

import structlog
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from bridge.kit.faults import ApiError, Fault, json_object
from bridge.kit.sockets.connection import Connection, Disconnect, Link
from bridge.model import Json

log = structlog.get_logger()

# Gets a callback's `req_id` and body.
Handler = Callable[[str, Json], Awaitable[None]]

# Connecting again would evict the other program, which would then evict us, for ever.
REPLACED = Disconnect("replaced by another program", final=True)
NOT_SUBSCRIBED = "846609"
TOO_FREQUENT = "846607"
_FAULTS = {
    "853000": Fault.CREDENTIALS,
    NOT_SUBSCRIBED: Fault.UNREACHABLE,
    TOO_FREQUENT: Fault.THROTTLED,
    "45009": Fault.THROTTLED,
    "6000": Fault.THROTTLED,  # Two frames were in flight for one req_id.
    "-1": Fault.THROTTLED,  # WeCom is busy.
}


class _Awaited(NamedTuple):
    answer: asyncio.Future[Json]
    deadline: float


class RobotConnection(Connection):
    """It is open once WeCom has accepted `credentials`, the body of the subscription."""

    def __init__(
        self, link: Link, socket: ClientConnection, credentials: Json, on_message: Handler, on_event: Handler
    ) -> None:
        super().__init__(link, socket)
        self._credentials = credentials
        self._handlers = {"aibot_msg_callback": on_message, "aibot_event_callback": on_event}
        self._awaited: dict[str, _Awaited] = {}

    @property
    def has_ended(self) -> bool:
        return self._ending.done()

    async def greet(self) -> None:
        await self.call("aibot_subscribe", self._credentials)

    async def ping(self) -> None:
        try:
            await self._exchange("ping", None, "")
        except ApiError as error:
            if error.fault is Fault.UNCERTAIN:
                raise TimeoutError from None

    async def handle(self, message: bytes) -> None:
        frame = _parsed(message)
        req_id, body = str(json_object(frame.get("headers")).get("req_id", "")), json_object(frame.get("body"))
        if frame and not frame.get("cmd"):
            if awaited := self._awaited.pop(req_id, None):
                awaited.answer.set_result(frame)
        elif json_object(body.get("event")).get("eventtype") == "disconnected_event":
            self.end(REPLACED)
        elif handler := self._handlers.get(str(frame.get("cmd"))):
            await handler(req_id, body)
        else:
            log.warning("stream.frame_ignored", channel=self._link.channel)

    async def call(self, cmd: str, body: Json, req_id: str = "") -> Json:
        """Returns the body of the answer, or raises `ApiError`. `req_id` is that of the callback replied to."""
        try:
            answer = await self._exchange(cmd, body, req_id)
        except ApiError as error:
            self._link.counts.called(self._link.channel, cmd, error)
            raise
        self._link.counts.called(self._link.channel, cmd, None)
        return answer

    async def _exchange(self, cmd: str, body: Json | None, req_id: str) -> Json:
        # Answers carry nothing but the req_id, so a frame's late answer would pass for that of the next one.
        while not self.has_ended and (earlier := self._awaited.get(req_id)):
            if not await self._is_answered(earlier) and not self.has_ended:
                raise ApiError(cmd, Fault.REFUSED, "an earlier reply got no answer")
        if self.has_ended:
            raise ApiError(cmd, Fault.UNREACHABLE, "not connected")
        key = req_id or f"{cmd}_{uuid.uuid4().hex}"
        frame = {"cmd": cmd, "headers": {"req_id": key}} | ({} if body is None else {"body": body})
        awaited = self._awaited[key] = _Awaited(
            asyncio.Future(), time.monotonic() + self._link.settings.request_timeout
        )
        try:
            with suppress(ConnectionClosed):
                await self.socket.send(json.dumps(frame, ensure_ascii=False).encode(errors="replace"), text=True)
            if not await self._is_answered(awaited):
                raise ApiError(cmd, Fault.UNCERTAIN, "no answer")
        finally:
            if not req_id:
                self._awaited.pop(key, None)
        answer = awaited.answer.result()
        if (code := str(answer.get("errcode", 0))[:20]) != "0":
            if code == NOT_SUBSCRIBED:
                self.end(Disconnect("no longer subscribed"))
            raise ApiError(cmd, _FAULTS.get(code, Fault.REFUSED), code)
        return json_object(answer.get("body"))

    async def _is_answered(self, awaited: _Awaited) -> bool:
        either = (awaited.answer, self._reading)
        await asyncio.wait(either, timeout=awaited.deadline - time.monotonic(), return_when=asyncio.FIRST_COMPLETED)
        await asyncio.sleep(0)  # An answer that came just before the socket closed is still being handled.
        return awaited.answer.done()


def _parsed(message: bytes) -> Json:
    """Not strictly, since WeCom leaves control characters unescaped."""
    try:
        return json_object(json.loads(message.decode(errors="replace"), strict=False))
    except (ValueError, RecursionError):
        return {}
