"""The long connection's side of the simulator. It shares no code with the adapter's frames."""

import base64
import json
import secrets
from dataclasses import dataclass, field

from aiohttp import WSMsgType, web

SERVICE = 33554678
CLIENT_CONFIG = {"PingInterval": 90, "ReconnectCount": -1, "ReconnectInterval": 90, "ReconnectNonce": 25}


def _varint(value):
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + _varint(value // 128)


def _field(number, value):
    if isinstance(value, int):
        return _varint(number * 8) + _varint(value)
    return _varint(number * 8 + 2) + _varint(len(value)) + value


def _parse(data):
    stream, fields = iter(data), {}

    def varint(byte):
        return byte if byte < 128 else byte - 128 + 128 * varint(next(stream))

    for byte in stream:
        tag, value = varint(byte), varint(next(stream))
        fields.setdefault(tag // 8, []).append(bytes([next(stream) for _ in range(value)]) if tag % 8 else value)
    return fields


def frame(sequence, method, headers, payload, first_log_id=2**63):
    pairs = [_field(5, _field(1, key.encode()) + _field(2, str(value).encode())) for key, value in headers.items()]
    numbers = [_field(1, sequence), _field(2, first_log_id + sequence), _field(3, SERVICE), _field(4, method)]
    return b"".join([*numbers, *pairs, _field(8, payload), _field(9, b"log")])


@dataclass(eq=False)
class Push:
    """An event. Each of `acks` is the decoded payload of an acknowledgement."""

    event: dict
    acks: list = field(default_factory=list)

    @property
    def message_id(self):
        return self.event["event"]["message"]["message_id"]

    @property
    def response(self):
        return json.loads(base64.b64decode(self.acks[-1]["data"]))


@dataclass(eq=False)
class Socket:
    socket: web.WebSocketResponse
    transport: object
    silent: bool = False
    closed: bool = False
    pings: int = 0


class Gateway:
    """An event with no open socket is lost. `violations` lists what a client sent against the protocol."""

    def __init__(self, changed):
        self.sockets, self.tickets, self.violations = [], [], []
        self.is_full = False
        self.first_log_id = 2**63
        self._changed = changed
        self._awaited = {}

    @property
    def open(self):
        return [socket for socket in self.sockets if not socket.closed]

    def endpoint(self, origin):
        self.tickets.append(ticket := secrets.token_hex(12))
        address = f"{origin.replace('http', 'ws', 1)}/ws/v2?device_id=7&service_id={SERVICE}&ticket={ticket}"
        return {"URL": address, "ClientConfig": CLIENT_CONFIG}

    async def serve(self, request):
        if self.is_full or request.query.get("ticket") not in self.tickets:
            code = "1000040350" if self.is_full else "1000040345"
            headers = {"handshake-status": "514", "handshake-msg": "refused", "handshake-autherrcode": code}
            return web.Response(status=403, headers=headers)
        await (websocket := web.WebSocketResponse(autoping=False)).prepare(request)
        self.sockets.append(socket := Socket(websocket, request.transport))
        self._changed()
        try:
            async for message in websocket:
                if not socket.silent:
                    await (
                        websocket.pong(message.data) if message.type is WSMsgType.PING else self._take(socket, message)
                    )
                    self._changed()
        finally:
            socket.closed = True
            self._changed()
        return websocket

    async def publish(self, push, pieces=1):
        """Pieces go last one first, and are cut with no regard for characters."""
        payload, event = json.dumps(push.event, ensure_ascii=False).encode(), secrets.token_hex(8)
        size = -(-len(payload) // pieces)
        for socket in self.open[-1:]:
            for index in reversed(range(pieces)):
                self._awaited[sequence := len(self._awaited) + 1] = push
                headers = {"type": "event", "message_id": event, "sum": pieces, "seq": index, "trace_id": "t"}
                if not socket.silent:
                    piece = payload[index * size :][:size]
                    await socket.socket.send_bytes(frame(sequence, 1, headers, piece, self.first_log_id))
        return push

    def drop(self):
        for socket in self.open:
            socket.closed = True
            socket.transport.abort()

    async def _take(self, socket, message):
        fields = _parse(message.data) if message.type is WSMsgType.BINARY else {}
        headers = {pair[1][0].decode(): pair[2][0].decode() for pair in map(_parse, fields.get(5, []))}
        if not {1, 2, 3, 4} <= set(fields) or fields[3] != [SERVICE]:
            self.violations.append("a required field is missing or wrong")
        elif fields[4] == [0] and headers == {"type": "ping"}:
            socket.pings += 1
            await socket.socket.send_bytes(frame(0, 0, {"type": "pong"}, json.dumps(CLIENT_CONFIG).encode()))
        elif (push := self._awaited.get(fields[1][0])) and fields[2] == [self.first_log_id + fields[1][0]]:
            push.acks.append(json.loads(fields[8][0]))
        else:
            self.violations.append("an ack does not echo its frame")
