"""Changing a channel's account on a reload, with no gap and with no message left without its client."""

from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

from bridge.kit.settings import LinkSettings
from bridge.kit.sockets.connection import Link
from bridge.kit.sockets.pool import ConnectionPool

FORMER_CLIENTS = 4


class Client(Link, Protocol):
    def apply(self, settings: Any) -> None:
        """Takes settings that need no new connection."""

    async def close(self) -> None: ...


C = TypeVar("C", bound=Client)


class Accounts(Generic[C]):
    """`client` and `pool` are those in use. Only for a platform that allows an account several connections."""

    def __init__(self, client: C, pool_of: Callable[[C], ConnectionPool]) -> None:
        self.client = client
        self.pool = pool_of(client)
        self._pool_of = pool_of
        # Clients from before a reload, newest first. They finish the work on the messages that they brought.
        self._former: list[C] = []

    def client_of(self, identity: object) -> C:
        """The client of that account, or else the present one."""
        return next((each for each in (self.client, *self._former) if each.settings.identity == identity), self.client)

    async def reconfigure(self, settings: LinkSettings, new_client: Callable[[], C]) -> str:
        """If the settings need new connections and those cannot be opened, it changes nothing and returns why."""
        if settings.connection_identity != self.client.settings.connection_identity:
            return await self._switch_to(new_client())
        self.client.apply(settings)
        return ""

    async def _switch_to(self, client: C) -> str:
        """Connects, and only then closes the old connections."""
        pool = self._pool_of(client)
        # The new account's first message may arrive before it takes over.
        self._former.insert(0, client)
        connected = False
        try:
            pool.start()
            connected = await pool.first_attempt()
        finally:
            if not connected:
                self._former.remove(client)
                await pool.stop()
                await client.close()
        if not connected:
            return pool.failure or "the connection closed at once"
        self._former[0], self.client = self.client, client
        old_pool, self.pool = self.pool, pool
        await old_pool.stop()
        if len(self._former) > FORMER_CLIENTS:
            await self._former.pop().close()
        return ""

    async def close(self) -> None:
        await self.pool.stop()
        for client in (self.client, *self._former):
            await client.close()
