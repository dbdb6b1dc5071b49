"""The message that a reply quotes."""

import re

from adapters.dingtalk.parsing.bodies import body_of, read_anything, tidy
from adapters.dingtalk.parsing.values import Fields, as_fields, as_seconds, first_text, type_of
from bridge.model import Excerpt, Part

# Base64 and then "||" fields: what DingTalk has sent in place of a quote of several lines.
_CIPHERTEXT = re.compile(r"(?=[^|]*[\d+/=])[A-Za-z0-9+/\r\n]{12,}={0,2}(?:\|\|[A-Za-z0-9+/]*={0,2})+")


def read_quote(message: Fields, body: Fields) -> Excerpt | None:
    quoted = as_fields(body.get("repliedMsg") or message.get("repliedMsg") or message.get("quoteMessage"))
    if not quoted and body.get("quoteContent"):
        quoted = {"content": body["quoteContent"]}
    if not quoted and body.get("isReplyMsg") not in (True, "true") and not first_text(message, "originalMsgId"):
        return None
    found = read_anything(type_of(quoted), body_of(quoted))
    parts = tidy(part for part in found if not _is_ciphertext(part))
    author, receipt = first_text(quoted, "senderId"), first_text(message, "originalProcessQueryKey")
    is_ours = author == first_text(message, "chatbotUserId") if author else bool(receipt)
    sent_at = as_seconds(quoted.get("createdAt"))
    if is_ours:
        return Excerpt("own_reply", parts=parts, receipt=receipt, sent_at=sent_at)
    message_id = first_text(quoted, "msgId") or first_text(message, "originalMsgId")
    return Excerpt("quote", first_text(quoted, "senderNick", "senderName"), parts, message_id, sent_at)


def _is_ciphertext(part: Part) -> bool:
    return isinstance(part, str) and _CIPHERTEXT.fullmatch(part.strip()) is not None
