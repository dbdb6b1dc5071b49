"""Stream: tickets, sockets, pushes, acks and redelivery."""

import asyncio
import json
import random
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field

from aiohttp import WSMsgType, web

from adapters.dingtalk.simulator.gateway import Gateway, hang, json_object, refusal
from adapters.dingtalk.simulator.records import Ack, Call, Push, Robot
from adapters.dingtalk.simulator.state import SharedState
from bridge.model import Json
from bridge.tasks import Tasks

MESSAGE_TOPIC = "/v1.0/im/bot/messages/get"
CARD_TOPIC = "/v1.0/card/instances/callback"
_TICKET_LIFE = 90
_MOST_CONNECTIONS = 50


@dataclass(slots=True, eq=False)
class Connection:
    """One socket. A silent one is half-open: still picked for pushes, it sends nothing, not even pongs."""

    robot: Robot
    topics: frozenset[str]
    socket: web.WebSocketResponse = field(repr=False)
    transport: asyncio.Transport | None = field(repr=False)
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    opened_at: float = field(default_factory=time.time)
    closed_at: float | None = None
    silent: bool = False
    retired: bool = False
    pings: int = 0

    def drop(self) -> None:
        """Cuts TCP, with no close frame."""
        self.closed_at = self.closed_at or time.time()
        if self.transport:
            self.transport.abort()

    async def write(self, text: str | bytes) -> None:
        """Sends a raw frame, well-formed or not."""
        if not self.silent:
            with suppress(ConnectionError):
                await (self.socket.send_str(text) if isinstance(text, str) else self.socket.send_bytes(text))


class Stream:
    def __init__(self, state: SharedState, gateway: Gateway, seed: int) -> None:
        self.connections: list[Connection] = []
        self.tasks = Tasks()
        self._state = state
        self._random = random.Random(seed)
        self._tickets: dict[str, tuple[Robot, frozenset[str], float]] = {}
        self._frames: dict[str, Push] = {}
        self._redeliveries: dict[Push, asyncio.Task[None]] = {}
        gateway.route("open", "POST", "/v1.0/gateway/connections/open", self._open)
        gateway.route("connect", "GET", "/connect", self._connect)

    def open_to(self, robot: Robot | None) -> list[Connection]:
        return [each for each in self.connections if not each.closed_at and robot in (each.robot, None)]

    async def _open(self, request: web.Request, call: Call) -> Json | web.Response:
        state = self._state
        if state.switches.offline:
            raise refusal("ServiceUnavailable", 503)
        subscriptions = call.body.get("subscriptions")
        if not isinstance(subscriptions, list) or not all(map(_is_subscription, subscriptions)):
            raise refusal("invalidParameter.subscriptions")
        if not (robot := state.sign_in(call.body.get("clientId"), call.body.get("clientSecret"))):
            raise refusal("authFailed", 401)
        call.client_id = robot.client_id
        ticket = str(uuid.uuid4())
        topics = frozenset(each["topic"] for each in subscriptions)
        self._tickets[ticket] = robot, topics, state.now() + _TICKET_LIFE
        endpoint = f"{state.origin(state.hosts.stream, 'ws')}/connect"
        if "application/json" in request.headers.get("Accept", ""):
            return {"endpoint": endpoint, "ticket": ticket}
        xml = f"<result><endpoint>{endpoint}</endpoint><ticket>{ticket}</ticket></result>"
        return web.Response(text=xml, content_type="application/xml")

    async def _connect(self, request: web.Request, call: Call) -> web.WebSocketResponse:
        state = self._state
        if state.switches.offline:
            raise refusal("ServiceUnavailable", 503)
        ticket = self._tickets.pop(request.query.get("ticket", ""), None)
        if not ticket or ticket[2] < state.now():
            raise refusal("invalidTicket", 401)
        robot, topics, _ = ticket
        if len(self.open_to(robot)) >= _MOST_CONNECTIONS:
            raise refusal("tooManyConnections", 403)
        socket = web.WebSocketResponse(autoping=False, autoclose=False, compress=False)
        await socket.prepare(request)
        call.client_id, call.status = robot.client_id, socket.status
        connection = Connection(robot, topics, socket, request.transport)
        self.connections.append(connection)
        state.recording.changed()
        try:
            await self._listen(connection)
        finally:
            connection.closed_at = connection.closed_at or time.time()
            state.recording.changed()
        if connection.silent:
            await hang()
        return socket

    async def _listen(self, connection: Connection) -> None:
        async for frame in connection.socket:
            if connection.silent or frame.type is WSMsgType.ERROR:
                continue
            if frame.type is WSMsgType.PING:
                connection.pings += 1
                with suppress(ConnectionError):
                    await connection.socket.pong(frame.data)
            elif frame.type is not WSMsgType.PONG:
                self._acknowledge(frame.data)
            self._state.recording.changed()

    def _acknowledge(self, text: str | bytes) -> None:
        match json_object(text):
            case {"code": int(code), "headers": {"messageId": str(frame_id)}, "data": str(data)} if (
                isinstance(text, str) and frame_id in self._frames
            ):
                push = self._frames[frame_id]
                push.acks.append(Ack(code, json_object(data)))
                if redelivery := self._redeliveries.pop(push, None):
                    redelivery.cancel()
            case _:
                self._state.recording.violations.append(f"not an ack: {text[:200]!r}")

    async def publish(self, robot: Robot, topic: str, data: object) -> Push:
        push = Push(robot, "CALLBACK", topic, data)
        self._state.recording.pushes.append(push)
        await self.send_copy(push)
        delay = self._state.switches.redeliver_after
        if topic == MESSAGE_TOPIC and delay is not None and not (push.lost or push.acks):
            self._redeliveries[push] = self.tasks.spawn(self._redeliver(push, delay))
        return push

    async def _redeliver(self, push: Push, delay: float) -> None:
        await asyncio.sleep(delay)
        del self._redeliveries[push]
        await self.send_copy(push)

    async def send_copy(self, push: Push, *, to: Connection | None = None, frame_id: str | None = None) -> None:
        if not to:
            listening = [each for each in self.open_to(push.robot) if not each.retired and push.topic in each.topics]
            if not listening:
                return
            to = self._random.choice(listening)
        frame_id = frame_id or uuid.uuid4().hex
        push.frame_ids.append(frame_id)
        self._frames[frame_id] = push
        headers = {
            "appId": push.robot.client_id,
            "connectionId": to.id,
            "contentType": "application/json",
            "messageId": frame_id,
            "time": str(int(time.time() * 1000)),
            "topic": push.topic,
        }
        data = push.data if isinstance(push.data, str) else json.dumps(push.data)
        await to.write(json.dumps({"specVersion": "1.0", "type": push.type, "headers": headers, "data": data}))
        self._state.recording.changed()

    async def system(self, connection: Connection, topic: str, data: Json) -> Push:
        push = Push(connection.robot, "SYSTEM", topic, data)
        await self.send_copy(push, to=connection)
        return push

    async def retire(self, connection: Connection, grace: float) -> None:
        async def close_later() -> None:
            await asyncio.sleep(grace)
            connection.drop()

        connection.retired = True
        self.tasks.spawn(close_later())
        await self.system(connection, "disconnect", {"reason": "connection is expired"})


def _is_subscription(entry: object) -> bool:
    match entry:
        case {"type": "CALLBACK" | "SYSTEM", "topic": str()} | {"type": "EVENT", "topic": "*"}:
            return True
    return False
