"""Holds a robot's one connection. A second subscription would evict the first, so none is ever made beside it."""

import asyncio
from collections.abc import Callable

from adapters.wecom.connection import REPLACED, Handler, RobotConnection
from adapters.wecom.settings import WeComSettings
from adapters.wecom.texts import phrase
from bridge.channel.base import ReconfigureError
from bridge.kit.calls import LinkCounts
from bridge.kit.faults import ApiError, Fault, network_advice
from bridge.kit.hosts import HostRules
from bridge.kit.network import Network
from bridge.kit.outages import Outages
from bridge.kit.sockets.connection import open_socket
from bridge.kit.sockets.pool import ConnectionPool
from bridge.model import Json
from bridge.tasks import Tasks, at_most

# Not all of myqcloud.com, under which anyone can rent a name.
MEDIA_HOST = "ww-aibot-img-1258476243.cos.ap-guangzhou.myqcloud.com"


def host_rules(settings: WeComSettings) -> HostRules:
    return HostRules([settings.ws_url], [MEDIA_HOST, *settings.download_hosts])


def next_action(error: ApiError) -> str:
    if error.fault is Fault.CREDENTIALS:
        return phrase("advice.credentials")
    return network_advice(error, phrase("setup.platform")) or phrase("advice.unreachable")


class Robot:
    """`alert` gets the key of a text for the admins."""

    def __init__(
        self,
        channel: str,
        settings: WeComSettings,
        outages: Outages,
        on_message: Handler,
        on_event: Handler,
        alert: Callable[[str], None],
    ) -> None:
        self.channel = channel
        self.settings = settings
        self.network = Network(host_rules(settings))
        self.counts = LinkCounts()
        self.is_leaving = False
        self._outages = outages
        self._handlers = on_message, on_event
        self._alert = alert
        self._connection: RobotConnection | None = None
        self._tasks = Tasks()
        self.pool = self._new_pool()

    @property
    def address(self) -> str:
        return self.settings.ws_url

    @property
    def is_replaced(self) -> bool:
        return REPLACED.reason in self.pool.states

    def advice(self, error: ApiError) -> str:
        return next_action(error)

    async def connection(self) -> RobotConnection:
        """The subscribed connection. It waits a little for one, so that a short gap hardly delays an answer."""
        async with at_most(self.settings.request_timeout):
            while not self.is_replaced:
                if self.pool.connected and self._connection and not self._connection.has_ended:
                    return self._connection
                await asyncio.sleep(0.05)
        raise ApiError("WebSocket", Fault.UNREACHABLE, self.pool.states[0])

    async def call(self, cmd: str, body: Json, req_id: str = "") -> Json:
        return await (await self.connection()).call(cmd, body, req_id)

    async def reconfigure(self, settings: WeComSettings) -> None:
        """A new secret cannot be tried beside a working connection, so it waits until that one ends."""
        old, was_replaced = self.settings, self.is_replaced
        is_same_robot = (settings.bot_id, settings.ws_url) == (old.bot_id, old.ws_url)
        if is_same_robot and (settings.secret == old.secret or self.pool.connected):
            self._apply(settings)
            return
        await self._restart(settings)
        if not await self.pool.first_attempt():
            failure = self.pool.failure
            await self._restart(old, is_replaced=was_replaced)
            raise ReconfigureError(failure)

    async def leave(self) -> None:
        """Keeps the connection for the last answers, but opens no other: by then a successor may hold the robot."""
        self.is_leaving = True
        if not self.pool.connected:
            await self.pool.stop()

    async def close(self) -> None:
        await self._tasks.close()
        await self.pool.stop()
        await self.network.close()

    def _apply(self, settings: WeComSettings) -> None:
        self.settings, self.network.rules = settings, host_rules(settings)

    async def _restart(self, settings: WeComSettings, *, is_replaced: bool = False) -> None:
        await self.pool.go_offline()
        self._apply(settings)
        self.pool = self._new_pool()
        if is_replaced:
            self.pool.states = [REPLACED.reason]
        else:
            self.pool.start()

    def _new_pool(self) -> ConnectionPool:
        return ConnectionPool(self, self._open, self._outages, lambda: self._alert("bad_credentials"))

    async def _open(self) -> RobotConnection:
        if self.is_leaving:
            await asyncio.Future()  # Until `close` stops the pool.
        socket = await open_socket(self, self.address)
        credentials = {"bot_id": self.settings.bot_id, "secret": self.settings.secret.get_secret_value()}
        self._connection = RobotConnection(self, socket, credentials, *self._handlers)
        self._tasks.spawn(self._alert_if_replaced(self._connection))
        return self._connection

    async def _alert_if_replaced(self, connection: RobotConnection) -> None:
        if await connection.ended() is REPLACED and not self.is_leaving:
            self._alert("replaced")
