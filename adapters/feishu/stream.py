"""The long connection: joins split events, acknowledges them, and pings."""

import asyncio
import base64
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed, InvalidStatus
from yarl import URL

from adapters.feishu import frames
from adapters.feishu.api import Api
from bridge.channel.host import NotRecorded
from bridge.kit.calls import to_json
from bridge.kit.faults import ApiError, Fault, json_object
from bridge.kit.sockets.connection import Connection, open_socket
from bridge.model import Json

log = structlog.get_logger()

Handler = Callable[[Json], Awaitable[Json | None]]

MOST_PARTIAL_EVENTS = 32
TOO_MANY_CONNECTIONS = "1000040350"


class EventConnection(Connection):
    """`on_event` may return the response to a pressed button."""

    def __init__(self, api: Api, socket: ClientConnection, service: int, on_event: Handler) -> None:
        super().__init__(api, socket)
        self._channel = api.channel
        self._service = service
        self._on_event = on_event
        self._frame_came = asyncio.Event()
        self._partial: dict[str, dict[int, bytes]] = {}

    async def ping(self) -> None:
        self._frame_came.clear()
        await self.socket.send(frames.ping(self._service))
        await self._frame_came.wait()

    async def handle(self, message: bytes) -> None:
        self._frame_came.set()
        started = time.monotonic()
        try:
            frame = frames.decode(message)
            payload = self._joined(frame) if frame.headers.get("type") == "event" else None
        except ValueError:
            log.warning("stream.frame_ignored", channel=self._channel)
            return
        if payload is None:
            return
        ack: Json = {"code": 200}
        try:
            if response := await self._on_event(json_object(payload)):
                ack["data"] = base64.b64encode(to_json(response).encode(errors="replace")).decode()
        except NotRecorded:
            ack["code"] = 500
        milliseconds = round((time.monotonic() - started) * 1000)
        with suppress(ConnectionClosed):
            await self.socket.send(frame.acknowledgement(to_json(ack).encode(), milliseconds))

    def _joined(self, frame: frames.Frame) -> bytes | None:
        """The whole event, once this frame completes it. One that stays partial gets no ack, and comes again."""
        headers = frame.headers
        if (count := int(headers.get("sum", 1))) <= 1:
            return frame.payload
        pieces = self._partial.setdefault(event := headers.get("message_id", ""), {})
        pieces[int(headers.get("seq", 0))] = frame.payload
        if len(pieces) >= count:
            return b"".join(piece for _, piece in sorted(self._partial.pop(event).items()))
        if len(self._partial) > MOST_PARTIAL_EVENTS:
            del self._partial[next(iter(self._partial))]
        return None


async def connect(api: Api, on_event: Handler) -> EventConnection:
    address = await api.socket_address()
    try:
        socket = await open_socket(api, address)
    except ApiError as error:
        headers = error.__cause__.response.headers if isinstance(error.__cause__, InvalidStatus) else None
        if headers and TOO_MANY_CONNECTIONS in headers.get_all("handshake-autherrcode"):
            raise ApiError(error.api, Fault.REFUSED, "the app has 50 connections already") from None
        raise
    service = URL(address).query.get("service_id", "")
    return EventConnection(api, socket, int(service) if service.isdecimal() else 0, on_event)
