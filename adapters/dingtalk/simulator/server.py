"""The simulator as its user sees it: the services behind one port, and the ways to make them fail."""

import secrets
import ssl
from pathlib import Path
from typing import Any, Self

from aiohttp import web

from adapters.dingtalk.simulator.cards import Cards
from adapters.dingtalk.simulator.chat import Chat
from adapters.dingtalk.simulator.gateway import Gateway, InjectedFault, Refusal, refusal
from adapters.dingtalk.simulator.journal import PATIENCE
from adapters.dingtalk.simulator.messaging import Messaging
from adapters.dingtalk.simulator.recording import Recording
from adapters.dingtalk.simulator.records import Ack, Api, Card, File, Push, Robot
from adapters.dingtalk.simulator.registration import Registration, Registrations
from adapters.dingtalk.simulator.state import SharedState, dm_id
from adapters.dingtalk.simulator.storage import Storage
from adapters.dingtalk.simulator.stream import MESSAGE_TOPIC, Connection, Stream
from adapters.dingtalk.simulator.switches import Hosts, Switches
from bridge.model import Json


class Simulator(Recording):
    """Serves inside `async with`. `seed` fixes which connection each push goes to."""

    def __init__(
        self,
        switches: Switches | None = None,
        *,
        host: str = "127.0.0.1",
        port: int = 0,
        tls: ssl.SSLContext | None = None,
        hosts: Hosts | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.switches = switches or Switches()
        self._address = host, port
        self._tls = tls
        self._state = state = SharedState(self, self.switches, hosts or Hosts(host, host, host, host), tls is not None)
        self._gateway = gateway = Gateway(state)
        self._stream = Stream(state, gateway, seed)
        self._storage = Storage(state, gateway)
        self._messaging = Messaging(state, gateway)
        self._cards = Cards(state, gateway, self._stream)
        self._registrations = Registrations(state, gateway)
        self._runner = web.AppRunner(gateway.app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
        self.robot = self.add_robot("dingabc123")

    async def __aenter__(self) -> Self:
        await self._runner.setup()
        await web.TCPSite(self._runner, *self._address, ssl_context=self._tls, backlog=1024).start()
        self._state.port = self._runner.addresses[0][1]
        return self

    async def __aexit__(self, *_: object) -> None:
        self.drop()
        await self._runner.cleanup()
        await self._stream.tasks.close()

    @property
    def url(self) -> str:
        return self._state.origin(self._state.hosts.api)

    @property
    def oapi_url(self) -> str:
        """The same as `url`, unless the hosts were given names of their own."""
        return self._state.origin(self._state.hosts.oapi)

    # Who and what exists

    def add_robot(self, client_id: str, client_secret: str | None = None) -> Robot:
        robot = Robot(client_id, client_secret or f"secret-{secrets.token_hex(12)}")
        self._state.robots[client_id] = robot
        return robot

    def dm(self, user: str = "user001", *, robot: Robot | None = None) -> Chat:
        """A user or group exists, for proactive sends and cards, once a chat has named it."""
        robot = robot or self.robot
        return self._chat(dm_id(robot, user), user, robot, None)

    def group(
        self, chat_id: str = "cidGroup1==", user: str = "user001", *, title: str = "Team", robot: Robot | None = None
    ) -> Chat:
        self._state.groups.add(chat_id)
        return self._chat(chat_id, user, robot or self.robot, title)

    def _chat(self, chat_id: str, user: str, robot: Robot, title: str | None) -> Chat:
        self._state.users.add(user)
        return Chat(chat_id, user, robot, title, self._state, self._stream, self._storage, self._messaging)

    def disband(self, group: Chat) -> None:
        self._state.disbanded.add(group.id)

    def host(self, data: bytes | Path, *, robot: Robot | None = None, **behaviour: Any) -> File:
        """Makes a file downloadable. The keywords are the fields of `File`."""
        file = File(data, robot or self.robot, **behaviour)
        self._storage.add(file)
        return file

    async def registration(self) -> Registration:
        """Waits for a QR registration to begin, and returns the latest."""
        return (await self.until(lambda: list(self._registrations.by_device.values())))[-1]

    # Stream

    @property
    def connections(self) -> list[Connection]:
        """Every socket ever opened, oldest first."""
        return self._stream.connections

    def open_connections(self, robot: Robot | None = None) -> list[Connection]:
        """Those not closed, be they live, retired or half-open."""
        return self._stream.open_to(robot)

    def live_connections(self, robot: Robot | None = None) -> list[Connection]:
        return [each for each in self.open_connections(robot) if not (each.silent or each.retired)]

    async def connected(
        self, count: int = 1, *, robot: Robot | None = None, timeout: float | None = PATIENCE
    ) -> list[Connection]:
        await self.until(lambda: len(self.live_connections(robot)) >= count, timeout)
        return self.live_connections(robot)

    async def push(self, data: object, *, topic: str = MESSAGE_TOPIC) -> Push:
        """Sends any data in a well-formed frame; a string goes as it is. `Connection.write` sends any frame."""
        return await self._stream.publish(self.robot, topic, data)

    async def redeliver(self, push: Push, *, same_frame_id: bool = False) -> None:
        await self._stream.send_copy(push, frame_id=push.frame_ids[-1] if same_frame_id else None)

    async def acked(self, push: Push, times: int = 1, timeout: float | None = PATIENCE) -> Ack:
        await self.until(lambda: len(push.acks) >= times, timeout)
        return push.acks[times - 1]

    async def ping(self, connection: Connection) -> Push:
        return await self._stream.system(connection, "ping", {"opaque": secrets.token_hex(4)})

    async def disconnect(self, *connections: Connection, grace: float = 10) -> None:
        """DingTalk's routine retirement: no more pushes, pongs for `grace`, then TCP closes. By default, of all."""
        for connection in connections or self.open_connections():
            await self._stream.retire(connection, grace)

    def drop(self, *connections: Connection) -> None:
        for connection in connections or self.open_connections():
            connection.drop()
        self.changed()

    def half_open(self, *connections: Connection) -> None:
        for connection in connections or self.open_connections():
            connection.silent = True
        self.changed()

    async def press(self, card: Card, action: str, *, user: str = "user001", params: Json | None = None) -> Ack:
        """Presses a button, waits for the ack, and applies any update that the ack carries."""
        return await self._cards.press(card, action, user, params or {})

    # Faults

    def fail(
        self,
        api: Api,
        times: int | None = 1,
        *,
        status: int | None = None,
        code: str = "system.error",
        body: Json | str | None = None,
        skip: int = 0,
        takes_effect: bool = False,
    ) -> None:
        """Fails the next calls (all of them if `times` is None) after letting `skip` through. Faults queue up.

        The answer is `code` with HTTP 500, or else `body` with HTTP 200; a string is HTML. With `takes_effect`,
        the call is carried out although its caller is told otherwise.
        """
        answer = refusal(code, status or 500) if body is None else Refusal(status or 200, body)
        self._gateway.faults[api].append(InjectedFault(answer, times, skip, takes_effect))

    def hang(self, api: Api, times: int | None = 1, *, skip: int = 0, takes_effect: bool = False) -> None:
        self._gateway.faults[api].append(InjectedFault(None, times, skip, takes_effect))

    def heal(self, *apis: Api) -> None:
        """Clears waiting faults; by default, of every API."""
        for api in apis or self._gateway.faults:
            self._gateway.faults[api].clear()

    def revoke_tokens(self) -> None:
        self._gateway.revoke_tokens()

    def advance(self, seconds: float) -> None:
        """Ages tickets, tokens, webhooks, signed URLs and rate limits, unknown to clients."""
        self._state.clock_offset += seconds
