"""The frames of a Stream connection, and their acknowledgements."""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from adapters.dingtalk.api.client import Api
from bridge.channel.host import NotRecorded
from bridge.kit.faults import json_object
from bridge.kit.sockets.connection import Connection, Disconnect
from bridge.model import Json

log = structlog.get_logger()

Handler = Callable[[str], Awaitable[Json | None]]

RETIRED = Disconnect("retired by DingTalk", retired=True)


class StreamConnection(Connection):
    """`handlers` answer callbacks by topic."""

    def __init__(self, api: Api, socket: ClientConnection, handlers: dict[str, Handler]) -> None:
        super().__init__(api, socket)
        self._api = api
        self._handlers = handlers

    async def handle(self, message: bytes) -> None:
        frame = json_object(message)
        headers = json_object(frame.get("headers"))
        topic, data = str(headers.get("topic")), frame.get("data")
        code, answer = 200, {}
        if frame.get("type") == "SYSTEM":
            answer = json_object(data)
            if topic == "disconnect":
                self.end(RETIRED)
        elif frame.get("type") == "EVENT":
            answer = {"status": "SUCCESS"}
        elif handler := self._handlers.get(topic):
            try:
                answer = {"response": await handler(data if isinstance(data, str) else json.dumps(data))}
            except NotRecorded:
                return
        else:
            code = 404
            log.warning("stream.frame_ignored", channel=self._api.channel)
        if "messageId" in headers:
            ack = {
                "code": code,
                "headers": {"contentType": "application/json", "messageId": headers["messageId"]},
                "message": "OK" if code == 200 else "topic not handled",
                "data": json.dumps(answer),
            }
            with suppress(ConnectionClosed):
                await self.socket.send(json.dumps(ack))
