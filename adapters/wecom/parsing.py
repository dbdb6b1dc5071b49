"""From a message callback to an `Envelope`. No I/O."""

from collections.abc import Iterator

from bridge.kit.faults import json_object, text_at
from bridge.model import Attachment, Chat, Envelope, Excerpt, Json, Part, Sender


def parse_message(req_id: str, body: Json) -> Envelope | None:
    """None if it does not say which message it is, or where from."""
    message_id, user = text_at(body, "msgid"), text_at(body, "from", "userid")
    is_group = body.get("chattype") == "group"
    chat = Chat(text_at(body, "chatid") if is_group else user, is_group)
    if not (message_id and user and chat.id):
        return None
    parts, quoted, created_at = _parts(body), json_object(body.get("quote")), body.get("create_time")
    kind = text_at(body, "msgtype")
    return Envelope(
        message_id,
        chat,
        # WeCom names the sender's company only to a robot that is not an internal one.
        Sender(user, in_organisation=not text_at(body, "from", "corpid")),
        parts,
        quote=Excerpt("quote", parts=_parts(quoted)) if quoted else None,
        created_at=created_at if isinstance(created_at, int) and 0 < created_at < 1 << 33 else 0,
        route={"req_id": req_id},
        unsupported="" if parts or kind in ("text", "mixed") else kind or "unknown",
    )


def _parts(content: Json) -> tuple[Part, ...]:
    """A file or a picture may have a `mixed` block beside it, which may repeat it."""
    items = json_object(content.get("mixed")).get("msg_item")
    listed = [part for item in items for part in _item(json_object(item))] if isinstance(items, list) else []
    parts: list[Part] = []
    for part in (*listed, *(own for own in _item(content) if own not in listed)):
        if parts and isinstance(part, str) and isinstance(parts[-1], str):
            parts[-1] += f"\n{part}"
        else:
            parts.append(part)
    return tuple(parts)


def _item(item: Json) -> Iterator[Part]:
    kind = text_at(item, "msgtype")
    source = {"url": text_at(item, kind, "url"), "key": text_at(item, kind, "aeskey")}
    match kind:
        case "image" | "file" | "video":
            yield Attachment(kind, source)
        case "text" | "voice" if words := text_at(item, kind, "content"):
            yield words
