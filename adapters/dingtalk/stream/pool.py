"""Keeps a robot's Stream connections open."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

import structlog
from yarl import URL

from adapters.dingtalk.api.client import Api
from adapters.dingtalk.api.errors import DingTalkError, Fault, next_action
from adapters.dingtalk.stream.connection import RETIRED, Connection, Handler, open_socket
from adapters.dingtalk.stream.outages import Outages
from bridge.kit.backoff import Backoff
from bridge.tasks import Tasks

log = structlog.get_logger()

CONNECTED = "connected"
# Messages are lost while there is no connection, so the wait stays short unless a person must act first.
LONGEST_WAIT = 10
LONGEST_CREDENTIALS_WAIT = 300
# A connection that keeps dropping within this many seconds is reopened with a back-off.
QUICK_DROP = 1
REPLACEMENT_TIMEOUT = 10


class ConnectionPool:
    """`states` holds a word or two for each connection, and `failure` says why one cannot be opened."""

    def __init__(
        self, api: Api, handlers: dict[str, Handler], outages: Outages, on_bad_credentials: Callable[[], None]
    ) -> None:
        self._api = api
        self._handlers = handlers
        self._outages = outages
        self._on_bad_credentials = on_bad_credentials
        self.states = ["connecting"] * api.settings.connections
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
        self._maintaining.spawn(self._keep_token(), detached=True)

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

    async def _until(self, condition: Callable[[], bool]) -> None:
        async with self._changed:
            await self._changed.wait_for(condition)

    async def _set(self, slot: int, state: str) -> None:
        self.states[slot] = state
        async with self._changed:
            self._changed.notify_all()

    async def _keep_token(self) -> None:
        await self._until(lambda: self.connected)
        await self._api.keep_token()

    async def _keep_open(self, slot: int) -> None:
        quick_drops = 0
        while True:
            connection = await self._connect(slot)
            opened_at = time.monotonic()
            disconnect = await connection.ended()
            await self._set(slot, "reconnecting")
            report = log.info if disconnect is RETIRED else log.warning
            report("stream.disconnected", channel=self._api.channel, connection=slot, reason=disconnect.reason)
            self._api.counts.reconnects += 1
            if disconnect.silent_since:
                self._outages.silent(disconnect.silent_since)
            if not self.connected:
                self._outages.down()
            if disconnect is RETIRED:
                self._maintaining.spawn(self._retire(connection, slot))
            else:
                self._discard(connection)
            quick_drops = quick_drops + 1 if time.monotonic() - opened_at < QUICK_DROP else 0
            if quick_drops > 2:
                await self._back_off(quick_drops - 2, LONGEST_WAIT)

    async def _connect(self, slot: int) -> Connection:
        failures = 0
        while True:
            try:
                socket = await open_socket(self._api)
                break
            except DingTalkError as error:
                failures += 1
                refused = error.fault in (Fault.CREDENTIALS, Fault.TOKEN)
                self._report(error)
                await self._set(slot, "bad credentials" if refused else "down")
                if refused:
                    self._on_bad_credentials()
                    await self._back_off(failures + 5, LONGEST_CREDENTIALS_WAIT)
                else:
                    await self._back_off(failures, LONGEST_WAIT)
        connection = Connection(socket, self._api, self._handlers, self._outages.heard)
        self._open.add(connection)
        self._outages.heard()
        await self._set(slot, CONNECTED)
        if set(self.states) == {CONNECTED}:
            self.failure, self._logged = "", ()
        log.info("stream.connected", channel=self._api.channel, connection=slot)
        return connection

    async def _back_off(self, failures: int, longest: float) -> None:
        await asyncio.sleep(Backoff(self._api.settings.retry_delay, longest, jitter=0.25).after(failures))

    def _report(self, error: DingTalkError) -> None:
        """Logs a cause once, however long it lasts."""
        proxy = self._api.network.proxies.name_for(URL(self._api.settings.api_url))
        fix = next_action(error)
        self.failure = f"{error}; proxy: {proxy}. {fix}"
        if (cause := (error.api, error.code, error.status)) != self._logged:
            self._logged = cause
            log.error(
                "stream.connect_failed",
                channel=self._api.channel,
                step=error.api,
                code=error.code,
                status=error.status,
                request_id=error.request_id,
                proxy=proxy,
                fix=fix,
            )

    async def _retire(self, connection: Connection, slot: int) -> None:
        """Closes a connection that DingTalk has retired, once its replacement is open."""
        with suppress(TimeoutError):
            async with asyncio.timeout(REPLACEMENT_TIMEOUT):
                await self._until(lambda: self.states[slot] == CONNECTED)
        self._discard(connection)

    def _discard(self, connection: Connection) -> None:
        self._open.discard(connection)
        self._closing.spawn(connection.close())
