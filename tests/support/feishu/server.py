"""The simulator as a test sees it: one port, the token, permissions, downloads, and the ways to make it fail."""

import asyncio
import json
import secrets
from collections import defaultdict
from functools import partial

from aiohttp import web

from adapters.dingtalk.simulator.journal import Changes
from adapters.dingtalk.simulator.link import SharedLink
from adapters.dingtalk.simulator.recording import Feed
from tests.support.feishu.chat import ROBOT, Chat, Resource
from tests.support.feishu.gateway import Gateway
from tests.support.feishu.messaging import Messaging, Refusal

SEND, READ, REACT = "im:message:send_as_bot", "im:message:readonly", "im:message.reactions:write_only"
NAMES, UPLOAD = "contact:user.base:readonly", "im:resource"
PIECE = 64 * 1024


class Feishu(Changes):
    """`calls` holds the name of each API called. `scan` is what polling a QR registration answers."""

    def __init__(self, host="127.0.0.1", tls=None, listen=("127.0.0.1", 0)):
        super().__init__()
        self.app_id, self.app_secret = "cli_0123456789abcdef", f"secret-{secrets.token_hex(12)}"
        self.scopes = {SEND, READ, REACT, NAMES, UPLOAD}
        self.api_delay, self.first_byte, self.bandwidth = 0, 0, None
        self.gateway = Gateway(self.changed)
        self.calls, self.tokens, self.revoked = [], [], set()
        self.chats, self.messages, self.resources, self.feeds = set(), {}, {}, defaultdict(Feed)
        self.gates = defaultdict(_open_gate)
        self.scan = {"error": "authorization_pending"}
        self._host, self._tls, self._listen = host, tls, listen
        self._faults = defaultdict(list)
        self._link = SharedLink()

    async def __aenter__(self):
        app, im, messages = web.Application(client_max_size=40 << 20), Messaging(self), "/open-apis/im/v1/messages"
        for name, method, path, scope, handler in [
            ("endpoint", "POST", "/callback/ws/endpoint", None, self._endpoint),
            ("token", "POST", "/open-apis/auth/v3/tenant_access_token/internal", None, self._token),
            ("registration", "POST", "/oauth/v1/app/registration", None, self._registration),
            ("bot", "GET", "/open-apis/bot/v3/info", "", lambda *_: _bare(code=0, bot={"open_id": ROBOT})),
            ("name", "GET", "/open-apis/contact/v3/users/{id}", NAMES, _name),
            ("send", "POST", messages, SEND, im.send),
            ("reply", "POST", messages + "/{id}/reply", SEND, im.reply),
            ("patch", "PATCH", messages + "/{id}", SEND, im.patch),
            ("read", "GET", messages + "/{id}", READ, im.read),
            ("download", "GET", messages + "/{id}/resources/{key}", READ, self._resource),
            ("react", "POST", messages + "/{id}/reactions", REACT, im.react),
            ("unreact", "DELETE", messages + "/{id}/reactions/{reaction}", REACT, im.unreact),
            ("upload_image", "POST", "/open-apis/im/v1/images", UPLOAD, im.upload_image),
            ("upload_file", "POST", "/open-apis/im/v1/files", UPLOAD, im.upload_file),
        ]:
            app.router.add_route(method, path, partial(self._serve, name, scope, handler))
        app.router.add_get("/ws/v2", self.gateway.serve)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, *self._listen, ssl_context=self._tls).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"{'https' if self._tls else 'http'}://{self._host}:{self.port}"
        return self

    async def __aexit__(self, *_):
        self.gateway.drop()
        await self._runner.cleanup()
        assert self.gateway.violations == [], self.gateway.violations

    def dm(self, user):
        self.chats.add(chat_id := f"oc_dm_{user}")
        return Chat(self, chat_id, user, is_group=False)

    def group(self, chat_id, user):
        self.chats.add(chat_id)
        return Chat(self, chat_id, user, is_group=True)

    def keep(self, message):
        return self.messages.setdefault(message.id, message)

    def image(self, data, **behaviour):
        resource = Resource(data, **behaviour)
        return self.resources.setdefault(resource.key, resource)

    def file(self, data):
        return self.image(data, type="file")

    async def acked(self, push, times=1):
        await self.until(lambda: len(push.acks) >= times)
        return push.acks[times - 1]["code"]

    def fail(self, api, code, times=1, **refusal):
        self._faults[api] += [(Refusal(code, **refusal), False)] * times

    def hang(self, api, *, takes_effect=False):
        self._faults[api].append((None, takes_effect))

    async def _serve(self, name, scope, handler, request):
        body = await _body_of(request)
        self.calls.append(name)
        self.changed()
        try:
            if self._faults[name]:
                refusal, takes_effect = self._faults[name].pop(0)
                if takes_effect:
                    handler(request, body)
                raise refusal or await asyncio.Future()
            await self.gates[name].wait()
            if scope is not None:
                self._authorise(request, scope)
            if isinstance(result := handler(request, body), Resource):
                return await self._stream(request, result)
            await asyncio.sleep(self.api_delay)
            return result if isinstance(result, web.Response) else _bare(code=0, msg="ok", data=result)
        except Refusal as refusal:
            answer = {"code": refusal.code, "msg": refusal.message}
            return web.json_response(answer, status=refusal.status, headers=refusal.headers)
        finally:
            self.changed()

    def _authorise(self, request, scope):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if token not in self.tokens or token in self.revoked:
            raise Refusal(99991663)
        if scope and scope not in self.scopes:
            raise Refusal(99991672, message=f"Access denied. One of the following scopes is required: [{scope}].")

    def _endpoint(self, request, body):
        if (body["AppID"], body["AppSecret"]) != (self.app_id, self.app_secret):
            raise Refusal(1000040345, 200)
        return self.gateway.endpoint(self.url)

    def _token(self, request, body):
        if (body["app_id"], body["app_secret"]) != (self.app_id, self.app_secret):
            raise Refusal(10014, 200)
        if not set(self.tokens) - self.revoked:
            self.tokens.append(f"t-{secrets.token_hex(16)}")
        return _bare(code=0, msg="ok", tenant_access_token=self.tokens[-1], expire=7200)

    def _registration(self, request, body):
        begun = {
            "device_code": "d1",
            "verification_uri_complete": f"{self.url}/scan",
            "interval": 0.02,
            "expires_in": 60,
        }
        answer = {"init": {"supported_auth_methods": ["client_secret"]}, "begin": begun, "poll": self.scan}[
            body["action"]
        ]
        return web.json_response(answer, status=400 if "error" in answer else 200)

    def _resource(self, request, body):
        def holds(message):
            return key in json.dumps(message.versions[-1]) or any(map(holds, message.children))

        message, key = self.messages.get(request.match_info["id"]), request.match_info["key"]
        if not (message and holds(message) and self.resources[key].type == request.query["type"]):
            raise Refusal(234003)
        if self.resources[key].refusal:
            raise Refusal(self.resources[key].refusal)
        return self.resources[key]

    async def _stream(self, request, resource):
        if resource.gate:
            await resource.gate.wait()
        await asyncio.sleep(self.first_byte)
        headers = {"Content-Length": str(len(resource.data)), "Content-Disposition": 'attachment; filename="a"'}
        cross_link = self._link.download(self.bandwidth)
        await (response := web.StreamResponse(headers=headers)).prepare(request)
        for start in range(0, len(resource.data), PIECE):
            piece = resource.data[start : start + PIECE]
            await cross_link(len(piece))
            await response.write(piece)
        return response


async def _body_of(request):
    """The official SDK gives JSON no content type, and an uploaded file no name."""
    if request.content_type == "multipart/form-data":
        return {part.name: bytes(await part.read()) async for part in await request.multipart()}
    return await request.post() if "form" in request.content_type else json.loads(await request.read() or "{}")


def _bare(**answer):
    return web.json_response(answer)


def _name(request, body):
    return {"user": {"name": request.match_info["id"].removeprefix("ou_").capitalize()}}


def _open_gate():
    (gate := asyncio.Event()).set()
    return gate
