"""One socket: reads its frames, and notices when it has died."""

import asyncio
import functools
import logging
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Protocol

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed
from yarl import URL

from bridge.kit.calls import LinkCounts
from bridge.kit.faults import ApiError, Fault, describe
from bridge.kit.network import Network
from bridge.kit.settings import LinkSettings
from bridge.tasks import LoopThrottle, Tasks, at_most

LARGEST_FRAME = 16 << 20
MOST_UNACKED_FRAMES = 256
FRAMES_PER_PASS = 4
CLOCK_JUMP = 30
DRAIN_TIMEOUT = 5
# At debug level the library logs tickets and whole frames.
_SILENT = logging.Logger("websockets", logging.CRITICAL)
# Loading the system's certificates takes tens of milliseconds.
_tls_context = functools.cache(ssl.create_default_context)


class Link(Protocol):
    """An adapter's client of one platform account. Its settings are read on use, so a reload applies at once."""

    channel: str
    network: Network
    counts: LinkCounts

    @property
    def settings(self) -> LinkSettings: ...

    @property
    def address(self) -> str:
        """Where connecting starts. A failure names the proxy that leads there."""

    def advice(self, error: ApiError) -> str:
        """What an operator should do about it."""


class Disconnect(NamedTuple):
    """Why a connection stopped delivering.

    `silent_since` is set if it died without a word. A `retired` one is read until its replacement is open. After a
    `final` one no other is opened, and the reason stays in the status.
    """

    reason: str
    silent_since: float | None = None
    retired: bool = False
    final: bool = False


async def open_socket(link: Link, address: str) -> ClientConnection:
    """The cause of its `ApiError` is the library's own error, for a platform that explains refusals in headers."""
    url = URL(address, encoded=True)
    proxy = link.network.proxies.for_url(url)
    try:
        return await connect(
            address,
            ssl=_tls_context() if url.scheme == "wss" else None,
            proxy=str(proxy) if proxy else None,
            user_agent_header=link.network.user_agent,
            compression=None,
            open_timeout=link.settings.request_timeout,
            ping_interval=None,
            close_timeout=1,
            max_size=LARGEST_FRAME,
            logger=_SILENT,
        )
    except Exception as error:  # Whatever went wrong, the next attempt must still be made.
        raise ApiError(f"WebSocket to {url.host}", Fault.UNREACHABLE, describe(error)) from error


class Connection(ABC):
    """A subclass speaks the platform's frames: it implements `handle`, and may override `greet` and `ping`."""

    def __init__(self, link: Link, socket: ClientConnection) -> None:
        self.socket = socket
        self._link = link
        self._ending: asyncio.Future[Disconnect] = asyncio.get_running_loop().create_future()
        self._room = asyncio.Semaphore(MOST_UNACKED_FRAMES)
        self._handling = Tasks()
        self._loops = Tasks()
        self._reading = self._loops.spawn(self._read())

    @abstractmethod
    async def handle(self, message: bytes) -> None:
        """Each frame gets a task of its own. They start in the order of the frames."""

    async def greet(self) -> None:
        """Whatever must pass before the connection counts as open. Frames are read meanwhile. May raise `ApiError`."""
        return

    async def ping(self) -> None:
        """Returns once the platform has answered."""
        await (await self.socket.ping())

    def watch(self, heard: Callable[[], None]) -> None:
        """Starts pinging. `heard` is called at each answer."""
        self._loops.spawn(self._watch(heard))

    async def ended(self) -> Disconnect:
        return await asyncio.shield(self._ending)

    async def close(self) -> None:
        """Acknowledges what is being recorded first. A frame that arrives meanwhile is still recorded."""
        self.end(Disconnect("closed"))
        try:
            async with at_most(DRAIN_TIMEOUT):
                await self._handling.wait()
                await self.socket.close()
                await asyncio.wait([self._reading])
                await self._handling.wait()
        finally:
            self.socket.transport.abort()
            await self._loops.close()
            await self._handling.close()

    def end(self, ending: Disconnect) -> None:
        if not self._ending.done():
            self._ending.set_result(ending)

    async def _read(self) -> None:
        throttle = LoopThrottle(FRAMES_PER_PASS)
        try:
            with suppress(ConnectionClosed):
                while True:
                    await throttle.wait()
                    message = await self.socket.recv(decode=False)
                    await self._room.acquire()
                    self._handling.spawn(self.handle(message)).add_done_callback(lambda _: self._room.release())
        finally:
            self.end(Disconnect("connection lost"))

    async def _watch(self, heard: Callable[[], None]) -> None:
        """A quiet connection carries no frames for hours, so only an unanswered ping shows that it is dead."""
        pinged_at = time.time()
        while True:
            settings, previous = self._link.settings, pinged_at
            await asyncio.sleep(settings.ping_interval)
            pinged_at = time.time()
            if pinged_at - previous > settings.ping_interval + settings.ping_timeout + CLOCK_JUMP:
                reason = "the clock jumped"
                break
            try:
                async with asyncio.timeout(settings.ping_timeout):
                    await self.ping()
            except TimeoutError:
                reason = "no answer to ping"
                break
            except ConnectionClosed:
                return
            if not self._ending.done():
                heard()
        self.end(Disconnect(reason, silent_since=pinged_at))
        self.socket.transport.abort()
