"""A small `qwen serve` on loopback whose turns and faults the test controls."""

import asyncio
import json
import uuid
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from aiohttp import web

FEATURES = [
    "non_blocking_prompt",
    "session_approval_mode_control",
    "session_attachments",
    "session_id_override",
    "session_resume",
    "session_scope_override",
    "session_turn_status",
]
OPTIONS = [{"optionId": "proceed_once", "kind": "allow_once"}, {"optionId": "cancel", "kind": "reject_once"}]
RESULT_LIMIT = 40


def refuse(status, code="", **headers):
    return web.json_response({"error": "refused", "code": code}, status=status, headers=headers)


@dataclass
class FakeSession:
    daemon: "FakeDaemon"
    id: str
    live: bool = False
    has_tasks: bool = False
    turns: dict = field(default_factory=dict)
    attachments: dict = field(default_factory=dict)

    def load(self):
        self.live, self.mode, self.epoch = True, "auto", str(uuid.uuid4())
        self.events, self.evicted, self.clients, self.pending = [], 0, set(), {}

    def unload(self):
        self.live = self.has_tasks = False
        self.turns = {turn.id: turn for turn in self.turns.values() if turn.state != "running"}

    def publish(self, kind, data, **envelope):
        self.events.append({"id": len(self.events) + 1, "type": kind, "data": data, **envelope})
        self.daemon.changed()

    @property
    def running(self):
        return [turn for turn in self.turns.values() if turn.state == "running"]

    def status(self):
        pending = list(self.pending.values())
        work = {"hasActivePrompt": bool(self.running), "activeWorkState": "active" if self.has_tasks else "idle"}
        return {"sessionId": self.id, "pendingInteractions": pending, **work}

    def begin_own_turn(self):
        """A turn that the agent starts by itself, when a task in the background has ended."""
        turn = FakeTurn(self, [{"type": "text", "text": ""}], "", self.mode)
        self.turns[turn.id], self.has_tasks = turn, False
        meta = {"source": "background_notification_turn_started", "backgroundTurn": {"turnId": turn.id}}
        turn.publish("session_update", {"update": _chunk("agent", {"type": "text", "text": "task"}, _meta=meta)})
        return turn


@dataclass
class FakeTurn:
    session: FakeSession
    blocks: list
    client: str
    mode: str
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    state: str = "running"
    stop_reason: str = ""
    text: str = ""
    transcript: list = field(default_factory=list)

    def publish(self, kind, data):
        self.session.publish(kind, data, promptId=self.id, originatorClientId=self.client)

    def say(self, text):
        self.text += text
        self.publish("session_update", {"update": self.record(_chunk("agent", {"type": "text", "text": text}))})

    def call_tool(self, call_id):
        self.publish("session_update", {"update": self.record({"sessionUpdate": "tool_call", "toolCallId": call_id})})
        self.text = ""

    def record(self, update):
        self.transcript.append(update)
        return update

    def change_mode(self, mode):
        self.session.mode = mode
        self.publish("approval_mode_changed", {"next": mode})

    def show(self, data):
        self.publish("session_update", {"update": _chunk("agent", {"type": "image", "data": data})})

    def ask(self, request_id, command="touch x"):
        action = {"type": "execute", "title": command, "input": {"command": command}}
        pending = {"requestId": request_id, "kind": "permission", "action": action, "options": OPTIONS}
        self.session.pending[request_id] = pending
        call = {"kind": "execute", "title": command, "rawInput": {"command": command}}
        self.publish("permission_request", {"requestId": request_id, "toolCall": call, "options": OPTIONS})

    def settle(self, request_id):
        del self.session.pending[request_id]
        self.publish("permission_resolved", {"requestId": request_id})

    def end(self, text="", stop_reason="end_turn"):
        if text:
            self.say(text)
        self.state, self.stop_reason = "completed", stop_reason
        self.publish("turn_complete", {"stopReason": stop_reason})

    def fail(self, **error):
        self.state = "error"
        self.publish("turn_error", error)


def _chunk(who, content, **extra):
    return {"sessionUpdate": f"{who}_message_chunk", "content": content, **extra}


class FakeDaemon:
    """`faults[route]` holds stand-ins for its next requests: a response, or `async (request, handler) -> response`."""

    token = "fake-token"

    def __init__(self, workspace):
        self.workspace = self.real_folder = workspace
        self.sessions, self.turns, self.calls, self.votes = {}, [], [], []
        self.faults = defaultdict(deque)
        self.features = list(FEATURES)
        self.cap = 32
        self.obeys_cancel = True
        self.streams = set()
        self.port = 0
        self._change = asyncio.Event()

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *_):
        await self.stop()

    @property
    def agent_config(self):
        return {"type": "daemon", "url": self.url, "token": self.token}

    async def start(self):
        app = web.Application(middlewares=[self._gate], client_max_size=8 << 20)
        session = "/session/{session}"
        for method, path, handler in [
            ("GET", "/capabilities", self._capabilities),
            ("GET", "/workspaces/{workspace}/stat", self._stat),
            ("GET", "/workspaces/{workspace}/sessions/live-state", self._live),
            ("POST", "/session", self._create),
            ("POST", "/session/{stored}/resume", self._resume),
            ("DELETE", session, self._close),
            ("GET", f"{session}/status", self._status),
            ("POST", f"{session}/approval-mode", self._mode),
            ("POST", f"{session}/attachments", self._upload),
            ("DELETE", f"{session}/attachments/{{name}}", self._delete),
            ("POST", f"{session}/prompt", self._prompt),
            ("GET", f"{session}/turns/{{turn}}", self._turn),
            ("POST", f"{session}/cancel", self._cancel),
            ("POST", f"{session}/permission/{{request}}", self._vote),
            ("GET", f"{session}/transcript", self._transcript),
            ("GET", f"{session}/events", self._events),
        ]:
            app.router.add_route(method, path, handler, name=handler.__name__[1:])
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"http://127.0.0.1:{self.port}"

    async def stop(self):
        """Stops listening. What it holds stays, as behind a broken network."""
        self.drop_streams()
        await self._runner.cleanup()

    async def restart(self):
        await self.stop()
        for session in self.sessions.values():
            self.unload(session)
        await self.start()

    def unload(self, session):
        """Drops a session of its own accord."""
        session.unload()

    def admitted(self, turn):
        """For a subclass that runs turns by itself."""

    def drop_streams(self):
        for transport in self.streams:
            transport.abort()

    def changed(self):
        self._change.set()
        self._change = asyncio.Event()

    async def until(self, condition):
        async with asyncio.timeout(20):
            while not condition():
                await self._change.wait()

    async def turn(self, number=1):
        await self.until(lambda: len(self.turns) >= number)
        return self.turns[number - 1]

    @property
    def live(self):
        return {session.id for session in self.sessions.values() if session.live}

    @web.middleware
    async def _gate(self, request, handler):
        name = request.match_info.route.name
        self.calls.append(name)
        try:
            if request.headers.get("Authorization") != f"Bearer {self.token}":
                return refuse(401)
            self.changed()
            if session_id := request.match_info.get("session"):
                if session_id not in self.live:
                    return refuse(404, "session_not_found")
                if self._client(request) not in {"", *self._session(request).clients}:
                    return refuse(400, "invalid_client_id")
            if not self.faults[name]:
                return await handler(request)
            fault = self.faults[name].popleft()
            return fault if isinstance(fault, web.Response) else await fault(request, handler)
        finally:
            self.changed()

    def _session(self, request):
        return self.sessions[request.match_info["session"]]

    def _client(self, request):
        return request.headers.get("X-Qwen-Client-Id", "")

    def _join(self, session):
        if not (attached := session.live):
            if len(self.live) >= self.cap:
                return refuse(503, "session_limit_exceeded", **{"Retry-After": "0"})
            self.sessions[session.id] = session
            session.load()
        session.clients.add(client := str(uuid.uuid4()))
        reply = {"sessionId": session.id, "clientId": client, "workspaceCwd": str(self.workspace), "attached": attached}
        return web.json_response(reply)

    def _stored(self, session_id):
        session = self.sessions.get(session_id)
        return session if session and (session.live or any(turn.session is session for turn in self.turns)) else None

    async def _capabilities(self, _):
        return web.json_response({"features": self.features, "workspaceCwd": str(self.workspace)})

    async def _stat(self, request):
        return web.json_response({}) if Path(self.real_folder, request.query["path"]).exists() else refuse(404)

    async def _live(self, request):
        if request.match_info["workspace"] != str(self.workspace):
            return refuse(400, "workspace_mismatch")
        return web.json_response({"sessions": [each.status() for each in self.sessions.values() if each.live]})

    async def _create(self, request):
        session_id = (await request.json()).get("sessionId", str(uuid.uuid4()))
        if self._stored(session_id):
            return refuse(409, "session_id_conflict")
        # One that never had a prompt cannot be resumed, but its uploads are still there.
        return self._join(self.sessions.get(session_id) or FakeSession(self, session_id))

    async def _resume(self, request):
        session = self._stored(request.match_info["stored"])
        return self._join(session) if session else refuse(404, "session_not_found")

    async def _close(self, request):
        session = self._session(request)
        for turn in session.running:
            turn.end(stop_reason="cancelled")
        session.publish("session_closed", {})
        session.unload()
        return web.Response(status=204)

    async def _status(self, request):
        return web.json_response(self._session(request).status())

    async def _mode(self, request):
        if (mode := (await request.json())["mode"]) not in ("default", "auto", "yolo", "plan"):
            return refuse(400, "invalid_approval_mode")
        session = self._session(request)
        session.mode = mode
        session.publish("approval_mode_changed", {"next": mode}, originatorClientId=self._client(request))
        return web.json_response({})

    async def _upload(self, request):
        data, stored = await request.read(), self._session(request).attachments
        name, copies = Path(request.query["name"]), 0
        while (chosen := f"{name.stem} ({copies}){name.suffix}" if copies else name.name) in stored:
            copies += 1
        stored[chosen] = data
        reply = {"type": "image", "attachmentId": chosen, "mimeType": request.content_type, "size": len(data)}
        return web.json_response(reply, status=201)

    async def _delete(self, request):
        del self._session(request).attachments[request.match_info["name"]]
        return web.json_response({"removed": True})

    async def _prompt(self, request):
        session, blocks = self._session(request), (await request.json())["prompt"]
        if any(block["attachmentId"] not in session.attachments for block in blocks[:-1]):
            return refuse(410, "session_attachment_gone")
        turn = FakeTurn(session, blocks, self._client(request), session.mode)
        receipt = {"promptId": turn.id, "lastEventId": len(session.events), "eventEpoch": session.epoch}
        session.turns[turn.id] = turn
        self.turns.append(turn)
        for block in blocks:
            turn.publish("session_update", {"update": _chunk("user", block)})
        self.admitted(turn)
        return web.json_response(receipt, status=202)

    async def _turn(self, request):
        turns, wanted = self._session(request).turns, request.match_info["turn"]
        if wanted == "current" and not turns:
            return web.json_response({"state": "idle"})
        if not (turn := turns.get(list(turns)[-1] if wanted == "current" else wanted)):
            return refuse(404, "prompt_not_found")
        result = {"resultText": turn.text[:RESULT_LIMIT], "resultTruncated": len(turn.text) > RESULT_LIMIT}
        return web.json_response({"promptId": turn.id, "state": turn.state, "stopReason": turn.stop_reason, **result})

    async def _cancel(self, request):
        for turn in self._session(request).running if self.obeys_cancel else ():
            turn.end(stop_reason="cancelled")
        return web.Response(status=204)

    async def _vote(self, request):
        session, request_id = self._session(request), request.match_info["request"]
        if request_id not in session.pending:
            return refuse(404)
        self.votes.append(await request.json())
        session.running[0].settle(request_id)
        return web.json_response({})

    async def _transcript(self, request):
        updates = []
        for turn in self._session(request).turns.values():
            updates.append(_chunk("user", turn.blocks[-1], _meta={"promptId": turn.id}))
            updates += turn.transcript
        return web.json_response({"events": [{"type": "session_update", "data": update} for update in updates]})

    async def _events(self, request):
        session, sent = self._session(request), int(request.headers["Last-Event-ID"])
        response = web.StreamResponse(
            headers={"Content-Type": "text/event-stream", "X-Qwen-Event-Epoch": session.epoch}
        )
        events, notices = session.events, []
        if request.headers.get("X-Qwen-Event-Epoch", session.epoch) != session.epoch:
            sent, notices = 0, [{"type": "state_resync_required", "data": {"reason": "epoch_reset"}}]
        elif sent < session.evicted:
            sent, notices = session.evicted, [{"type": "state_resync_required", "data": {"reason": "ring_evicted"}}]
        batch = [*notices, *events[sent:], {"type": "replay_complete"}]
        self.streams.add(transport := request.transport)
        try:
            with suppress(ConnectionError):
                await response.prepare(request)
                while True:
                    sent = max([sent, *(event.get("id", 0) for event in batch)])
                    frames = "".join(f"data: {json.dumps(event)}\n\n" for event in batch)
                    await response.write(f"{frames}: heartbeat\n\n".encode())
                    self.changed()
                    while not (batch := events[sent:]):
                        await self._change.wait()
        finally:
            self.streams.discard(transport)
        return response


async def lose_reply(request, handler):
    """A fault: the request takes effect, and the connection breaks before the reply."""
    response = await handler(request)
    request.transport.abort()
    return response


async def lose_request(request, _):
    """A fault: the connection breaks, and the request takes no effect."""
    request.transport.abort()
    return web.Response()
