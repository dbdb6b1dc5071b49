"""Keeps an account's connections open."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import structlog
from yarl import URL

from bridge.kit.backoff import Backoff
from bridge.kit.faults import ApiError, Fault
from bridge.kit.outages import Outages
from bridge.kit.sockets.connection import Connection, Link
from bridge.tasks import Tasks, at_most

log = structlog.get_logger()

CONNECTED = "connected"
# Messages can be lost while there is no connection, so the wait stays short unless a person must act first.
LONGEST_WAIT = 10
LONGEST_CREDENTIALS_WAIT = 300
# A connection that keeps dropping within this many seconds is reopened with a back-off.
QUICK_DROP = 1
REPLACEMENT_TIMEOUT = 10


class ConnectionPool:
    """`states` holds a word or two for each connection, and `failure` says why one cannot be opened.

    `connect` opens one or raises `ApiError`. `once_connected` runs from the first connection until the pool stops.
    """

    def __init__(
        self,
        link: Link,
        connect: Callable[[], Awaitable[Connection]],
        outages: Outages,
        on_bad_credentials: Callable[[], None],
        *,
        size: int = 1,
        once_connected: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self._link = link
        self._open_one = connect
        self._outages = outages
        self._on_bad_credentials = on_bad_credentials
        self._once_connected = once_connected
        self.states = ["connecting"] * size
        self.failure = ""
        self._logged: tuple[object, ...] = ()
        self._open: set[Connection] = set()
        self._changed = asyncio.Condition()
        self._maintaining = Tasks()
        self._closing = Tasks()

    @property
    def connected(self) -> bool:
        return CONNECTED in self.states

    def start(self) -> None:
        for slot in range(len(self.states)):
            self._maintaining.spawn(self._keep_open(slot), detached=True)
        if self._once_connected:
            self._maintaining.spawn(self._run_once_connected(self._once_connected), detached=True)

    async def first_attempt(self) -> bool:
        """Whether it connected, as soon as that is known."""
        await self._until(lambda: self.connected or "connecting" not in self.states)
        return self.connected

    async def stop(self) -> None:
        await self._maintaining.close()
        self.states = ["stopped"] * len(self.states)
        for connection in list(self._open):
            self._discard(connection)
        await self._closing.wait()

    async def go_offline(self) -> None:
        """Stops with no other pool to take over, so an outage begins."""
        await self.stop()
        self._outages.down()

    async def _until(self, condition: Callable[[], bool]) -> None:
        async with self._changed:
            await self._changed.wait_for(condition)

    async def _set(self, slot: int, state: str) -> None:
        self.states[slot] = state
        async with self._changed:
            self._changed.notify_all()

    async def _run_once_connected(self, work: Callable[[], Awaitable[None]]) -> None:
        await self._until(lambda: self.connected)
        await work()

    async def _keep_open(self, slot: int) -> None:
        quick_drops = 0
        while True:
            connection = await self._connect(slot)
            opened_at = time.monotonic()
            disconnect = await connection.ended()
            await self._set(slot, disconnect.reason if disconnect.final else "reconnecting")
            report = log.info if disconnect.retired else log.warning
            report("stream.disconnected", channel=self._link.channel, connection=slot, reason=disconnect.reason)
            self._link.counts.reconnects += 1
            if disconnect.silent_since:
                self._outages.silent(disconnect.silent_since)
            if not self.connected:
                self._outages.down()
            if disconnect.retired:
                self._maintaining.spawn(self._retire(connection, slot))
            else:
                self._discard(connection)
            if disconnect.final:
                return
            quick_drops = quick_drops + 1 if time.monotonic() - opened_at < QUICK_DROP else 0
            if quick_drops > 2:
                await self._back_off(quick_drops - 2, LONGEST_WAIT)

    async def _connect(self, slot: int) -> Connection:
        failures = 0
        while True:
            try:
                connection = await self._greeted()
                break
            except ApiError as error:
                failures += 1
                refused = error.fault in (Fault.CREDENTIALS, Fault.TOKEN)
                self._report(error)
                await self._set(slot, "bad credentials" if refused else "down")
                if refused:
                    self._on_bad_credentials()
                    await self._back_off(failures + 5, LONGEST_CREDENTIALS_WAIT)
                else:
                    await self._back_off(failures, LONGEST_WAIT)
        connection.watch(self._outages.heard)
        self._outages.heard()
        await self._set(slot, CONNECTED)
        if set(self.states) == {CONNECTED}:
            self.failure, self._logged = "", ()
        log.info("stream.connected", channel=self._link.channel, connection=slot)
        return connection

    async def _greeted(self) -> Connection:
        connection = await self._open_one()
        self._open.add(connection)
        try:
            await connection.greet()
        except ApiError:
            self._discard(connection)
            raise
        return connection

    async def _back_off(self, failures: int, longest: float) -> None:
        await asyncio.sleep(Backoff(self._link.settings.retry_delay, longest, jitter=0.25).after(failures))

    def _report(self, error: ApiError) -> None:
        """Logs a cause once, however long it lasts."""
        proxy = self._link.network.proxies.name_for(URL(self._link.address))
        fix = self._link.advice(error)
        self.failure = f"{error}; proxy: {proxy}. {fix}"
        if (cause := (error.api, error.code, error.status)) != self._logged:
            self._logged = cause
            log.error(
                "stream.connect_failed",
                channel=self._link.channel,
                step=error.api,
                code=error.code,
                status=error.status,
                request_id=error.request_id,
                proxy=proxy,
                fix=fix,
            )

    async def _retire(self, connection: Connection, slot: int) -> None:
        """Closes a connection that the platform has retired, once its replacement is open."""
        async with at_most(REPLACEMENT_TIMEOUT):
            await self._until(lambda: self.states[slot] == CONNECTED)
        self._discard(connection)

    def _discard(self, connection: Connection) -> None:
        self._open.discard(connection)
        self._closing.spawn(connection.close())
