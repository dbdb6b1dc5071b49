"""A WeCom robot's server on loopback: the long connection, encrypted files and QR registration.

    async with WeCom() as wecom:
        chat = wecom.chat("lin")
        await chat.say("look", wecom.host(png))
        assert (await chat.next()).text == "seen"

It enforces the documented limits and error codes. Where WeCom's behaviour is unknown, it takes the stricter reading:
nothing is kept while no socket is subscribed, and refreshes of a stream count as messages.
"""

import asyncio
import base64
import hashlib
import json
import re
import secrets
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote

from aiohttp import web
from cryptography.hazmat.primitives import padding
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from markdown_it import MarkdownIt

from adapters.dingtalk.simulator.journal import Changes
from adapters.dingtalk.simulator.link import SharedLink
from bridge.tasks import Tasks

GROUP = "wrGroup1"
SENDS = ("aibot_respond_msg", "aibot_send_msg")
LARGEST = {"image": 10 << 20, "file": 20 << 20}
PIECE = 64 << 10


class Refusal(Exception):
    """Holds the errcode."""


def require(condition, code):
    if not condition:
        raise Refusal(code)


def encrypted(data, key):
    padder, cipher = padding.PKCS7(256).padder(), Cipher(algorithms.AES(key), modes.CBC(key[:16])).encryptor()
    return cipher.update(padder.update(data) + padder.finalize()) + cipher.finalize()


def as_read(content):
    """The words that markdown shows. Code keeps its fences."""
    blocks = []
    for token in MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(content):
        if token.type == "fence":
            blocks.append(f"```\n{token.content}```")
        elif token.type == "inline":
            shown = {"hardbreak": "\n", "softbreak": " ", "html_inline": "", "image": ""}
            blocks.append("".join(shown.get(child.type, child.content) for child in token.children))
    return "\n\n".join(blocks).replace("\u00a0", " ")


@dataclass
class File:
    body: bytes = field(repr=False)
    key: str
    name: str
    gate: asyncio.Event | None
    expires_at: float


@dataclass
class Message:
    """From the robot. `frames` are the texts that a stream has shown, and `at` is the time of the first."""

    kind: str
    cmd: str
    at: float
    content: str = ""
    name: str = ""
    data: bytes = field(default=b"", repr=False)
    card: dict | None = None
    frames: list = field(default_factory=list)
    finished: bool = True
    is_read: bool = False

    @property
    def text(self):
        return as_read(self.content)


@dataclass(eq=False)
class Socket:
    ws: web.WebSocketResponse
    transport: asyncio.Transport
    is_silent: bool = False
    in_flight: set = field(default_factory=set)


class Chat:
    def __init__(self, wecom, user, group):
        self._wecom = wecom
        self._is_group = bool(group)
        self._origin = {"from": {"userid": user}, "chattype": "group" if group else "single"}
        self._origin |= {"chatid": group} if group else {}
        self.id = group or user
        self.messages = wecom.messages[self.id]

    async def say(self, *parts, **fields):
        """Words, and pictures from `host`. In a group, it mentions the robot first."""
        parts = list(parts)
        if self._is_group:
            words = parts.pop(0) if isinstance(parts[0], str) else ""
            parts.insert(0, f"@{self._wecom.robot_name} {words}")
        items = [item("text", content=part) if isinstance(part, str) else item("image", **part) for part in parts]
        return await self.send((items[0] if len(items) == 1 else item("mixed", msg_item=items)) | fields)

    async def send(self, content):
        self._wecom.written.add(self.id)
        return await self._wecom.push("aibot_msg_callback", self._origin | content)

    async def click(self, message, key):
        """Returns the robot's update of the card."""
        click = {"task_id": message.card["task_id"], "event_key": key}
        event = item("event", eventtype="template_card_event", template_card_event=click)
        req_id = (await self._wecom.push("aibot_event_callback", self._origin | event))["headers"]["req_id"]
        return await self._wecom.until(lambda: self._wecom.card_updates.get(req_id))

    async def next(self, *, cards=True):
        """The oldest finished message that has not been returned yet."""

        def unread():
            return (each for each in self.messages if each.finished and not each.is_read and (cards or not each.card))

        message = await self._wecom.until(lambda: next(unread(), None))
        message.is_read = True
        return message


def item(kind, **fields):
    return {"msgtype": kind, kind: fields}


class WeCom(Changes):
    """`frames` holds all that robots sent, `refusals` the errcodes given, and `evictions` counts replaced sockets."""

    def __init__(self, host="127.0.0.1", tls=None):
        super().__init__()
        self.robots = {"aibOne": "secret-of-one-5c1e", "aibTwo": "secret-of-two-9d4b"}
        self.robot_name = "Claude Code"
        self.per_minute = 30
        self.api_delay = self.first_byte = 0
        self.bandwidth = None
        self.is_scanned = False
        self.frames, self.refusals, self.sockets = [], [], []
        self.connections = self.downloads = self.evictions = 0
        self.subscribed = {}
        self.messages = defaultdict(list)
        self.written = set()
        self.callbacks, self.card_updates, self.files = {}, {}, {}
        self._host, self._tls = host, tls
        self._streams, self._uploads, self._media, self._tasks_used = {}, {}, {}, set()
        self._sent_at = defaultdict(list)
        self._faults = []
        self._skew = 0
        self._link = SharedLink()
        self._tasks = Tasks()

    async def __aenter__(self):
        app = web.Application()
        app.router.add_get("/", self._serve_socket)
        app.router.add_get("/media/{name}", self._serve_file)
        app.router.add_get("/ai/qc/{step}", self._serve_registration)
        self._runner = web.AppRunner(app, shutdown_timeout=0.05, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"http{'s' * bool(self._tls)}://{self._host}:{self.port}"
        self.ws_url = self.url.replace("http", "ws", 1)
        return self

    async def __aexit__(self, *_):
        self.drop()
        await self._tasks.close()
        await self._runner.cleanup()

    # What tests do

    def channel(self, bot_id="aibOne"):
        return {"type": "wecom", "bot_id": bot_id, "secret": self.robots[bot_id], "ws_url": self.ws_url}

    def chat(self, user="lin", group=""):
        return Chat(self, user, group)

    def host(self, data, name="", *, gate=None, life=300):
        """The `url` and `aeskey` of a file. Its first byte waits until `gate` is set."""
        key, path = secrets.token_bytes(32), secrets.token_hex(12)
        aeskey = base64.b64encode(key).decode().rstrip("=")
        self.files[path] = File(encrypted(data, key), aeskey, name, gate, self.now() + life)
        return {"url": f"{self.url}/media/{path}?sign=1%3B2", "aeskey": aeskey}

    async def push(self, cmd, body):
        """Sends a callback, which is lost if no socket is subscribed. A copy keeps its `msgid`."""
        body = {"msgid": f"CAIQ/{secrets.token_hex(8)}=", "aibotid": "aibOne"} | body
        frame = {"cmd": cmd, "headers": {"req_id": secrets.token_urlsafe(16)}, "body": body}
        self.callbacks[frame["headers"]["req_id"]] = frame, self.now()
        await self._write(self.subscribed.get("aibOne"), frame)
        return frame

    def now(self):
        return time.monotonic() + self._skew

    def advance(self, seconds):
        self._skew += seconds

    def fail(self, cmds, code, *, skip=0):
        """Answers one such frame with that code. "lost" and "unanswered" get no answer; the second takes effect."""
        self._faults.append([cmds, code, skip])

    def sent(self, *cmds):
        return [frame for frame in self.frames if frame["cmd"] in cmds]

    async def connected(self, bot_id="aibOne"):
        await self.until(lambda: (socket := self.subscribed.get(bot_id)) and not socket.is_silent)

    def drop(self):
        self.subscribed.clear()
        for socket in self.sockets:
            socket.transport.abort()

    def go_silent(self):
        for socket in self.sockets:
            socket.is_silent = True

    # The socket

    async def _serve_socket(self, request):
        ws = web.WebSocketResponse(max_msg_size=1 << 20)
        await ws.prepare(request)
        self.sockets.append(socket := Socket(ws, request.transport))
        self.connections += 1
        try:
            async for message in ws:
                if message.type is web.WSMsgType.TEXT and not socket.is_silent:
                    self._tasks.spawn(self._answer(socket, json.loads(message.data)))
        finally:
            self.sockets.remove(socket)
            self.subscribed = {bot_id: each for bot_id, each in self.subscribed.items() if each is not socket}
            self.changed()
        return ws

    async def _write(self, socket, frame):
        if socket and not socket.is_silent:
            with suppress(ConnectionError):
                await socket.ws.send_json(frame)

    def _fault_for(self, cmd):
        for fault in self._faults:
            if cmd in fault[0]:
                fault[2] -= 1
                if fault[2] < 0:
                    self._faults.remove(fault)
                    return fault[1]
        return None

    async def _answer(self, socket, frame):
        cmd, req_id = frame["cmd"], frame["headers"]["req_id"]
        answer, fault = {"headers": {"req_id": req_id}, "errcode": 0, "errmsg": "ok"}, self._fault_for(cmd)
        try:
            require(req_id not in socket.in_flight, 6000)
            socket.in_flight.add(req_id)
            await asyncio.sleep(self.api_delay)
            socket.in_flight.remove(req_id)
            require(not isinstance(fault, int), fault)
            require(cmd == "aibot_subscribe" or socket in self.subscribed.values() or cmd == "ping", 846609)
            if fault != "lost" and cmd != "ping":
                body = getattr(self, cmd.removeprefix("aibot"))(frame["body"], req_id, socket)
                answer |= {"body": body} if body else {}
        except Refusal as refusal:
            answer |= {"errcode": refusal.args[0], "errmsg": "refused"}
            self.refusals.append(refusal.args[0])
        self.frames.append(frame)
        if not isinstance(fault, str):
            await self._write(socket, answer)
        self.changed()

    def _subscribe(self, body, req_id, socket):
        """The replaced socket stays open and answers pings, as it has been seen to do for minutes."""
        require(self.robots.get(body["bot_id"]) == body["secret"], 853000)
        if (old := self.subscribed.get(body["bot_id"])) and not old.is_silent:
            self.evictions += 1
            event = {"msgid": secrets.token_hex(8)} | item("event", eventtype="disconnected_event")
            frame = {"cmd": "aibot_event_callback", "headers": {"req_id": secrets.token_hex(8)}, "body": event}
            self._tasks.spawn(self._write(old, frame))
        self.subscribed[body["bot_id"]] = socket

    def _callback(self, req_id, cmd, life):
        frame, at = self.callbacks.get(req_id, ({}, 0))
        require(frame.get("cmd") == cmd and self.now() < at + life, 846605)
        return frame["body"]

    def _respond_msg(self, body, req_id, socket):
        asked = self._callback(req_id, "aibot_msg_callback", 86400)
        self._show(asked.get("chatid") or asked["from"]["userid"], "aibot_respond_msg", body)

    def _respond_update_msg(self, body, req_id, socket):
        click = self._callback(req_id, "aibot_event_callback", 5)["event"]["template_card_event"]
        require(body["response_type"] == "update_template_card", 40008)
        require(body["template_card"]["task_id"] == click["task_id"], 40058)
        self.card_updates[req_id] = body

    def _send_msg(self, body, req_id, socket):
        chat_id = body["chatid"]
        require(body["msgtype"] != "stream", 40008)
        require(chat_id and body.get("chat_type", 0) in (0, 2 if chat_id.startswith("wr") else 1), 93006)
        require(chat_id in self.written, 846607)
        self._show(chat_id, "aibot_send_msg", body)

    def _show(self, chat_id, cmd, body):
        kind = body["msgtype"]
        require(kind in ("markdown", "stream", "template_card", "image", "file"), 40008)
        fields, message = body[kind], Message(kind, cmd, self.now())
        require(len(fields.get("content", "").encode()) <= 20480, 40058)
        require(sum(at > self.now() - 60 for at in self._sent_at[chat_id]) < self.per_minute, 846607)
        self._sent_at[chat_id].append(self.now())
        if kind == "stream":
            message.finished = False
            message = self._streams.setdefault(fields["id"], message)
            require(not message.finished and self.now() < message.at + 360, 846608)
            message.finished = fields["finish"]
            message.frames.append(fields["content"])
        elif kind == "template_card":
            task_id = fields["task_id"]
            require(re.fullmatch(r"[\w@-]{1,128}", task_id, re.ASCII) and task_id not in self._tasks_used, 40058)
            require(len(fields["button_list"]) <= 6, 40058)
            self._tasks_used.add(task_id)
            message.card = fields
        elif kind != "markdown":
            uploaded_as, message.name, message.data = self._media[fields["media_id"]]
            require(uploaded_as == kind, 40007)
        message.content = fields.get("content", "")
        if len(message.frames) < 2:
            self.messages[chat_id].append(message)

    def _upload_media_init(self, body, req_id, socket):
        require(0 < body["total_size"] <= LARGEST[body["type"]] and body["total_chunks"] <= 100, 40006)
        self._uploads[upload_id := secrets.token_hex(8)] = body, {}
        return {"upload_id": upload_id}

    def _upload_media_chunk(self, body, req_id, socket):
        data = base64.b64decode(body["base64_data"], validate=True)
        require(len(data) <= 512 << 10, 40006)
        self._uploads[body["upload_id"]][1][body["chunk_index"]] = data

    def _upload_media_finish(self, body, req_id, socket):
        about, chunks = self._uploads[body["upload_id"]]
        data = b"".join(chunks.get(index, b"") for index in range(about["total_chunks"]))
        digest = hashlib.md5(data).hexdigest()
        require(len(data) == about["total_size"] and about.get("md5", digest) == digest, 40058)
        self._media[media_id := secrets.token_hex(8)] = about["type"], about["filename"], data
        return {"type": about["type"], "media_id": media_id}

    # HTTP

    async def _serve_file(self, request):
        file = self.files[request.match_info["name"]]
        self.downloads += 1
        if self.now() >= file.expires_at or request.query.get("sign") != "1;2":
            raise web.HTTPForbidden
        if file.gate:
            await file.gate.wait()
        await asyncio.sleep(self.first_byte)
        named = {"Content-Disposition": f'attachment; filename="{quote(file.name)}"'} if file.name else {}
        response = web.StreamResponse(headers={"Content-Length": str(len(file.body)), **named})
        cross_link = self._link.download(self.bandwidth)
        with suppress(ConnectionError):
            await response.prepare(request)
            for start in range(0, len(file.body), PIECE):
                piece = file.body[start : start + PIECE]
                await cross_link(len(piece))
                await response.write(piece)
        return response

    async def _serve_registration(self, request):
        if request.match_info["step"] == "generate":
            data = {"scode": "code+1", "auth_url": f"{self.url}/scan"}
        elif self.is_scanned and request.query["scode"] == "code+1":
            data = {"status": "success", "bot_info": {"botid": "aibOne", "secret": self.robots["aibOne"]}}
        else:
            data = {"status": "init"}
        return web.json_response({"data": data})
