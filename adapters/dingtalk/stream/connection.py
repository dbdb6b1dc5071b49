"""One Stream socket: reads frames, acknowledges them, and notices when it has died."""

import asyncio
import functools
import json
import logging
import ssl
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

import structlog
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed
from yarl import URL

from adapters.dingtalk.api.client import Api
from adapters.dingtalk.api.errors import DingTalkError, Fault, describe, json_object
from adapters.dingtalk.api.network import USER_AGENT
from bridge.channel.host import NotRecorded
from bridge.model import Json
from bridge.tasks import LoopThrottle, Tasks

log = structlog.get_logger()

Handler = Callable[[str], Awaitable[Json | None]]

LARGEST_FRAME = 16 << 20
MOST_UNACKED_FRAMES = 256
FRAMES_PER_PASS = 4
CLOCK_JUMP = 30
DRAIN_TIMEOUT = 5
# At debug level the library logs tickets and whole frames.
_SILENT = logging.Logger("websockets", logging.CRITICAL)
# Loading the system's certificates takes tens of milliseconds.
_tls_context = functools.cache(ssl.create_default_context)


class Disconnect(NamedTuple):
    """Why a connection stopped delivering. `silent_since` is set if it died without a word."""

    reason: str
    silent_since: float | None = None


RETIRED = Disconnect("retired by DingTalk")


async def open_socket(api: Api) -> ClientConnection:
    address = await api.stream_address()
    url = URL(address, encoded=True)
    proxy = api.network.proxies.for_url(url)
    try:
        return await connect(
            address,
            ssl=_tls_context() if url.scheme == "wss" else None,
            proxy=str(proxy) if proxy else None,
            user_agent_header=USER_AGENT,
            compression=None,
            open_timeout=api.settings.request_timeout,
            ping_interval=None,
            close_timeout=1,
            max_size=LARGEST_FRAME,
            logger=_SILENT,
        )
    except Exception as error:  # Whatever went wrong, the next attempt must still be made.
        raise DingTalkError(f"WebSocket to {url.host}", Fault.UNREACHABLE, describe(error)) from None


class Connection:
    """`handlers` answer callbacks by topic. `heard` is called at each sign of life."""

    def __init__(
        self, socket: ClientConnection, api: Api, handlers: dict[str, Handler], heard: Callable[[], None]
    ) -> None:
        self._socket = socket
        self._api = api
        self._handlers = handlers
        self._heard = heard
        self._ending: asyncio.Future[Disconnect] = asyncio.get_running_loop().create_future()
        self._room = asyncio.Semaphore(MOST_UNACKED_FRAMES)
        self._handling = Tasks()
        self._loops = Tasks()
        self._reading = self._loops.spawn(self._read())
        self._loops.spawn(self._watch())

    async def ended(self) -> Disconnect:
        return await asyncio.shield(self._ending)

    async def close(self) -> None:
        """Acknowledges what is being recorded first. A frame that arrives meanwhile is still recorded."""
        self._end(Disconnect("closed"))
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(DRAIN_TIMEOUT):
                    await self._handling.wait()
                    await self._socket.close()
                    await asyncio.wait([self._reading])
                    await self._handling.wait()
        finally:
            self._socket.transport.abort()
            await self._loops.close()
            await self._handling.close()

    def _end(self, ending: Disconnect) -> None:
        if not self._ending.done():
            self._ending.set_result(ending)

    async def _read(self) -> None:
        throttle = LoopThrottle(FRAMES_PER_PASS)
        try:
            with suppress(ConnectionClosed):
                while True:
                    await throttle.wait()
                    frame = json_object(await self._socket.recv(decode=False))
                    await self._room.acquire()
                    self._handling.spawn(self._handle(frame)).add_done_callback(lambda _: self._room.release())
        finally:
            self._end(Disconnect("connection lost"))

    async def _handle(self, frame: Json) -> None:
        headers = json_object(frame.get("headers"))
        topic, data = str(headers.get("topic")), frame.get("data")
        code, answer = 200, {}
        if frame.get("type") == "SYSTEM":
            answer = json_object(data)
            if topic == "disconnect":
                self._end(RETIRED)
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
                await self._socket.send(json.dumps(ack))

    async def _watch(self) -> None:
        """A quiet connection carries no frames for hours, so only an unanswered ping shows that it is dead."""
        pinged_at = time.time()
        while True:
            settings, previous = self._api.settings, pinged_at
            await asyncio.sleep(settings.ping_interval)
            pinged_at = time.time()
            if pinged_at - previous > settings.ping_interval + settings.ping_timeout + CLOCK_JUMP:
                reason = "the clock jumped"
                break
            try:
                async with asyncio.timeout(settings.ping_timeout):
                    await (await self._socket.ping())
            except TimeoutError:
                reason = "no answer to ping"
                break
            except ConnectionClosed:
                return
            if not self._ending.done():
                self._heard()
        self._end(Disconnect(reason, silent_since=pinged_at))
        self._socket.transport.abort()
