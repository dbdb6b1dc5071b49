"""The message APIs, with the limits for which Feishu refuses a call."""

import json
import re
import secrets

from tests.support.feishu.chat import Message

LARGEST_BODY, MOST_TABLES = 30_000, 5


class Refusal(Exception):
    def __init__(self, code, status=400, message="refused", headers=None):
        self.code, self.status, self.message, self.headers = code, status, message, headers


class Messaging:
    """Each method takes the request and its body, and returns the answer's `data`."""

    def __init__(self, feishu):
        self._feishu = feishu
        self._uploads, self._by_uuid = {}, {}

    def send(self, request, body):
        by_user = request.query["receive_id_type"] == "open_id"
        chat_id = f"oc_dm_{body['receive_id']}" if by_user else body["receive_id"]
        if chat_id not in self._feishu.chats:
            raise Refusal(230013 if by_user else 230002)
        return self._show(chat_id, body)

    def reply(self, request, body):
        target = self._target(request)
        return self._show(
            target.chat_id, body, reply_to=target.id, in_topic=target.in_topic or body.get("reply_in_thread")
        )

    def patch(self, request, body):
        target = self._target(request)
        card = target.versions[-1]
        if target.kind != "interactive" or not card["config"].get("update_multi", card.get("schema") == "2.0"):
            raise Refusal(230001)
        target.versions.append(_checked("interactive", body))
        return {}

    def read(self, request, body):
        def items(message, upper):
            is_ours = message.sender == self._feishu.app_id
            yield {
                "message_id": message.id,
                "msg_type": message.kind,
                "deleted": message.recalled,
                "sender": {"id": message.sender, "sender_type": "app" if is_ours else "user"},
                "body": {"content": json.dumps(message.versions[-1])},
                **upper,
            }
            for child in message.children:
                yield from items(child, {"upper_message_id": message.id})

        if not (message := self._feishu.messages.get(request.match_info["id"])):
            raise Refusal(230001)
        return {"items": list(items(message, {}))}

    def react(self, request, body):
        self._target(request).reactions[reaction := secrets.token_urlsafe(9)] = body["reaction_type"]["emoji_type"]
        return {"reaction_id": reaction}

    def unreact(self, request, body):
        if not self._target(request).reactions.pop(request.match_info["reaction"], None):
            raise Refusal(231011)
        return {}

    def upload_image(self, request, body):
        return self._upload("image", "", body, 10_000_000)

    def upload_file(self, request, body):
        return self._upload("file", body["file_name"].decode(), body, 30_000_000)

    def _upload(self, kind, name, body, largest):
        data = body[kind] if kind in body and f"{kind}_type" in body else b""
        if not 0 < len(data) <= largest:
            raise Refusal(234006 if data else 234010)
        self._uploads[kind, key := f"{kind}_{secrets.token_hex(8)}"] = name, data
        return {f"{kind}_key": key}

    def _target(self, request):
        message = self._feishu.messages.get(request.match_info["id"])
        if not message or message.recalled:
            raise Refusal(230011)
        return message

    def _show(self, chat_id, body, **place):
        kind, uuid = body["msg_type"], body.get("uuid") or secrets.token_hex(8)
        if len(uuid) > 50:
            raise Refusal(230001)
        if uuid not in self._by_uuid:
            message = Message(chat_id, self._feishu.app_id, kind, [content := _checked(kind, body)], **place)
            if kind in ("image", "file"):
                if (kind, content[f"{kind}_key"]) not in self._uploads:
                    raise Refusal(230055)
                message.upload = self._uploads[kind, content[f"{kind}_key"]]
            self._feishu.feeds[chat_id].messages.append(self._feishu.keep(message))
            self._by_uuid[uuid] = message
        return {"message_id": self._by_uuid[uuid].id}


def _checked(kind, body):
    if len(json.dumps(body, ensure_ascii=False).encode()) > LARGEST_BODY:
        raise Refusal(230025)
    content = json.loads(body["content"])
    if kind == "interactive":
        markdown = "\n".join(element.get("content", "") for element in content["body"]["elements"])
        if len(re.findall(r"^\|[ :|-]+\|$", markdown, re.MULTILINE)) > MOST_TABLES or "![" in markdown:
            raise Refusal(230099)
    if kind == "post":
        for paragraph in content["zh_cn"]["content"]:
            for element in (each for each in paragraph if each["tag"] == "md"):
                if len(paragraph) > 1 or re.search(r"\]\((?!https?://)", re.sub(r"`[^`]*`", "", element["text"])):
                    raise Refusal(230001)
    return content
