"""What a robot can put in a chat: webhook replies, proactive sends, uploads and reactions."""

import secrets
import time
from collections import defaultdict
from dataclasses import replace
from functools import partial

from aiohttp import web

from adapters.dingtalk.simulator.gateway import OK, Gateway, RateWindow, errcode, json_object, refusal
from adapters.dingtalk.simulator.records import Call, Message, Reaction, Robot, Upload, opaque_id
from adapters.dingtalk.simulator.state import SharedState, dm_id
from bridge.model import Json

_WEBHOOK_BYTES = 20_000
_WEBHOOK_BLOCK = 600
_PARAM_BYTES = 15_000
_KINDS = {"sampleText": "text", "sampleMarkdown": "markdown", "sampleImageMsg": "image", "sampleFile": "file"}
_UPLOADS = {
    "image": (20 << 20, {"jpg", "jpeg", "gif", "png", "bmp"}),
    "voice": (2 << 20, {"amr", "mp3", "wav"}),
    "video": (20 << 20, {"mp4"}),
    "file": (20 << 20, {"doc", "docx", "xls", "xlsx", "ppt", "pptx", "zip", "pdf", "rar"}),
}


class Messaging:
    def __init__(self, state: SharedState, gateway: Gateway) -> None:
        self._state = state
        self._sessions: dict[str, tuple[Robot, str, float]] = {}
        self._windows: defaultdict[tuple[Robot, str], RateWindow] = defaultdict(RateWindow)
        self._blocked_until: dict[tuple[Robot, str], float] = {}
        self._uuids: set[str] = set()
        self._media: dict[str, Upload] = {}
        self._inbound: set[tuple[str, str]] = set()
        self._reactions: dict[tuple[Robot, str, str], Reaction] = {}
        gateway.route("webhook", "POST", "/robot/sendBySession", self._webhook)
        send = "qyapi_robot_sendmsg"
        gateway.paid_route("group_send", "POST", "/v1.0/robot/groupMessages/send", send, self._group_send)
        gateway.paid_route("dm_send", "POST", "/v1.0/robot/oToMessages/batchSend", send, self._dm_send)
        gateway.paid_route("upload", "POST", "/media/upload", "qyapi_base", self._upload)
        gateway.paid_route("react", "POST", "/v1.0/robot/emotion/reply", None, partial(self._react, add=True))
        gateway.paid_route("unreact", "POST", "/v1.0/robot/emotion/recall", None, partial(self._react, add=False))

    def open_session(self, robot: Robot, chat_id: str, message_id: str, life: float) -> str:
        """Notes a person's message, and returns the webhook that answers it."""
        state = self._state
        session = secrets.token_hex(16)
        self._sessions[session] = robot, chat_id, state.now() + life
        self._inbound.add((chat_id, message_id))
        return f"{state.origin(state.hosts.oapi)}/robot/sendBySession?session={session}"

    async def _webhook(self, request: web.Request, call: Call) -> Json:
        state, body = self._state, call.body
        session = self._sessions.get(request.query.get("session", ""))
        if not session or session[2] <= state.now():
            raise errcode(300001, "session 不存在")
        robot, chat_id, _ = session
        call.client_id = robot.client_id
        if request.content_type != "application/json":
            raise errcode(43004, "无效的HTTP HEADER Content-Type")
        if len(await request.read()) > _WEBHOOK_BYTES:
            raise errcode(460101, "message too long, exceed 20000 bytes")
        if not body:
            raise errcode(40035, "缺少参数 json")
        if chat_id in state.disbanded:
            raise errcode(400013, "群已被解散")
        kind = body.get("msgtype")
        if kind not in ("text", "markdown") and not (kind == "file" and state.switches.webhook_files):
            raise errcode(400105, "不支持的消息类型")
        if not (message := self._filled(Message(robot.client_id, chat_id, "webhook", "text"), kind, body.get(kind))):
            raise errcode(40035, f"缺少参数 {kind}")
        if state.is_forbidden(message.text):
            raise errcode(430102, "含有不合适的文本")
        if (uuid := str(body.get("msgUuid", ""))) and uuid in self._uuids:
            return OK
        self._pace(robot, chat_id)
        self._uuids.add(uuid)
        state.recording.show(replace(message, mentions=_mentions(body.get("at"), message.text)))
        return OK

    def _pace(self, robot: Robot, chat_id: str) -> None:
        now, limit, key = self._state.now(), self._state.switches.webhook_per_minute, (robot, chat_id)
        if limit is None:
            return
        if self._blocked_until.get(key, 0) <= now:
            if self._windows[key].admits(now, limit, 60):
                return
            self._blocked_until[key] = now + _WEBHOOK_BLOCK
        raise errcode(410100, "发送速度太快而限流")

    def _filled(self, blank: Message, kind: str, fields: object) -> Message | None:
        match kind, fields:
            case "text", {"content": str(text)} if text:
                return replace(blank, kind="text", text=text)
            case "markdown", {"title": str(title), "text": str(text)} if title and text:
                return replace(blank, kind="markdown", text=text, title=title)
            case "image", {"photoURL": str(source)} if source in self._media or source.startswith("http"):
                return replace(blank, kind="image", upload=self._media.get(source))
            case "file", {"mediaId": str(media), "fileName": str(name), "fileType": str()} if media in self._media:
                return replace(blank, kind="file", file_name=name, upload=self._media[media])
        return None

    def _proactive(self, blank: Message, body: Json) -> Message:
        if not body.get("robotCode"):
            raise refusal("miss.param.robotCode")
        if not (kind := _KINDS.get(str(body.get("msgKey")))):
            raise refusal("invalidParameter.msgKey.invalid")
        if not (message := self._filled(blank, kind, json_object(body.get("msgParam")))):
            raise refusal("invalidParameter.msgParam.invalid")
        if len(body["msgParam"].encode()) > _PARAM_BYTES:
            raise refusal("invalidParameter.msgParam.tooLong")
        if self._state.is_forbidden(message.text):
            raise refusal("contain.notAllowed.text")
        return replace(message, receipt=opaque_id("pqk"))

    async def _group_send(self, request: web.Request, robot: Robot, body: Json) -> Json:
        chat_id = str(body.get("openConversationId"))
        message = self._proactive(Message(robot.client_id, chat_id, "group_send", "text"), body)
        if chat_id in self._state.disbanded:
            raise refusal("group.disbanded")
        if chat_id not in self._state.groups:
            raise refusal("invalid.openConversationId")
        self._state.recording.show(message)
        return {"processQueryKey": message.receipt}

    async def _dm_send(self, request: web.Request, robot: Robot, body: Json) -> Json:
        message = self._proactive(Message(robot.client_id, "", "dm_send", "text"), body)
        users = body.get("userIds")
        if not users or not isinstance(users, list):
            raise refusal("miss.param.userIds")
        if len(users) > 20:
            raise refusal("too.many.people")
        unknown = [user for user in users if str(user) not in self._state.users]
        for user in users:
            if user not in unknown:
                self._state.recording.show(replace(message, chat_id=dm_id(robot, user)))
        return {"processQueryKey": message.receipt, "invalidStaffIdList": unknown, "flowControlledStaffIdList": []}

    async def _upload(self, request: web.Request, robot: Robot, body: Json) -> Json:
        form = await request.post()
        kind, media = str(form.get("type") or request.query.get("type")), form.get("media")
        if not isinstance(media, web.FileField):
            raise errcode(40035, "缺少参数 media")
        with media.file:
            data = media.file.read()
        if kind not in _UPLOADS:
            raise errcode(40004, "不合法的媒体文件类型")
        limit, extensions = _UPLOADS[kind]
        if self._state.switches.listed_uploads_only and media.filename.rpartition(".")[2].lower() not in extensions:
            raise errcode(40005, "不合法的文件类型")
        if not 0 < len(data) <= limit:
            raise errcode(40006, "不合法的文件大小")
        upload = Upload(f"@l{secrets.token_urlsafe(12)}", kind, media.filename, data)
        self._media[upload.media_id] = upload
        self._state.recording.uploads.append(upload)
        return {**OK, "type": kind, "media_id": upload.media_id, "created_at": int(time.time() * 1000)}

    async def _react(self, request: web.Request, robot: Robot, body: Json, *, add: bool) -> Json:
        match body:
            case {
                "robotCode": str(),
                "openMsgId": str(message_id),
                "openConversationId": str(chat_id),
                "emotionType": 2,
                "emotionName": str(label),
                "textEmotion": {"emotionId": str(), "text": str(), "backgroundId": str()},
            } if (chat_id, message_id) in self._inbound:
                key = robot, message_id, label
            case _:
                raise refusal("invalidParameter")
        if add and key not in self._reactions:
            self._reactions[key] = Reaction(robot.client_id, message_id, label)
            self._state.recording.reactions.append(self._reactions[key])
        elif not add and key in self._reactions:
            self._reactions.pop(key).removed_at = time.time()
        return {"success": True}


def _mentions(at: object, text: str) -> tuple[str, ...]:
    """A mention counts only if the text also holds it."""
    match at:
        case {"isAtAll": True}:
            return ("all",)
        case {"atUserIds": list(users)}:
            return tuple(user for user in users if f"@{user}" in text)
    return ()
