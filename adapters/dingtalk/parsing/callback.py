"""Who sent a callback, where, and how to answer it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from adapters.dingtalk.parsing.bodies import body_of, read_body, rich_items, tidy
from adapters.dingtalk.parsing.mentions import (
    command_without_mention,
    items_without_mention,
    others_mentioned,
    text_without_mention,
)
from adapters.dingtalk.parsing.quotes import read_quote
from adapters.dingtalk.parsing.values import Fields, as_fields, as_seconds, first_text, type_of
from bridge.model import Chat, Envelope, Sender

_TYPED_BY_HAND = ("text", "reply", "richText")


@dataclass(frozen=True, slots=True)
class QuotaExhausted:
    """The month's allowance is spent, and the content was withheld. `envelope` is whatever says who wrote."""

    envelope: Envelope | None = None


@dataclass(frozen=True, slots=True)
class Malformed:
    """`reason` quotes nothing of the callback, so it can be logged."""

    reason: str


def parse_callback(
    data: str, is_command: Callable[[Envelope], bool], robot_name: str = ""
) -> Envelope | QuotaExhausted | Malformed:
    """Never raises, and every string in the result can be encoded as UTF-8."""
    message = as_fields(data)
    if not message:
        return Malformed("not a JSON object with fields")
    envelope = _address(message)
    if _reports_spent_quota(message):
        return QuotaExhausted(envelope if isinstance(envelope, Envelope) else None)
    if isinstance(envelope, Malformed):
        return envelope
    return command_without_mention(_with_content(envelope, message, robot_name), message, is_command)


def _reports_spent_quota(message: Fields) -> bool:
    if first_text(message, "errorCode", "errCode") == "20001":
        return True
    return bool(first_text(message, "errorMessage", "errMsg")) and not body_of(message)


def _address(message: Fields) -> Envelope | Malformed:
    message_id = first_text(message, "msgId")
    chat_id = first_text(message, "conversationId")
    theirs, ours = first_text(message, "senderCorpId"), first_text(message, "chatbotCorpId")
    # Staff ids are unique only within an organisation: an outsider's would admit them, and misdirect the answer.
    staff_id = "" if theirs and ours and theirs != ours else first_text(message, "senderStaffId")
    sender_id = staff_id or first_text(message, "senderId")
    for name, value in (("msgId", message_id), ("conversationId", chat_id), ("senderId", sender_id)):
        if not value:
            return Malformed(f"no {name}")
    title, chat_type = first_text(message, "conversationTitle"), first_text(message, "conversationType")
    return Envelope(
        message_id=message_id,
        chat=Chat(chat_id, is_group=chat_type != "1" if chat_type else bool(title), title=title),
        sender=Sender(sender_id, first_text(message, "senderNick"), in_organisation=bool(staff_id)),
        created_at=as_seconds(message.get("createAt")),
        route={
            "webhook": first_text(message, "sessionWebhook"),
            "webhook_expires": as_seconds(message.get("sessionWebhookExpiredTime")),
            "staff_id": staff_id,
            "robot_code": first_text(message, "robotCode"),
            "message_id": message_id,
        },
    )


def _with_content(envelope: Envelope, message: Fields, robot_name: str) -> Envelope:
    kind, body = type_of(message), body_of(message)
    mentions = others_mentioned(message, rich_items(body))
    if envelope.chat.is_group and (items := rich_items(body)):
        body = {**body, "richText": items_without_mention(items, message, robot_name), "richTextList": None}
    parts = read_body(kind, body)
    if not parts and kind not in _TYPED_BY_HAND:
        return replace(envelope, unsupported=re.sub(r"[^\w.-]", "", kind[:40]) or "unknown")
    if kind in ("text", "reply") and parts and isinstance(parts[0], str):
        parts[0] = text_without_mention(parts[0], in_group=envelope.chat.is_group)
    return replace(envelope, parts=tidy(parts), quote=read_quote(message, body), mentions=mentions)
