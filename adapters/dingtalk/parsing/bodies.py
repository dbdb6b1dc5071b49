"""The body of each type of message, whether it was sent, quoted or forwarded."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from adapters.dingtalk.parsing.attachments import FILE_KINDS, attachment, unreadable
from adapters.dingtalk.parsing.cards import read_card
from adapters.dingtalk.parsing.values import Fields, as_fields, as_list, as_text, first_list, first_text, type_of
from bridge.model import Attachment, Excerpt, Part

_DEEPEST_RECORD = 5
_WORD_KEYS = ("text", "content", "message", "body")
_DINGTALK_KEYS = {"richText", "richTextList", "isReplyMsg", "repliedMsg", "quoteContent"}
_LEADING_BLANK_LINES = re.compile(r"\A\s*\n")
_SUMMARY_LINE = re.compile(r"([^:：]{1,64})[:：] ?(.*)", re.DOTALL)
_PICTURE_PLACEHOLDERS = ("[图片]", "[圖片]", "[Image]", "[Photo]", "[Picture]")


def body_of(message: Fields) -> Fields:
    """Gathers a body from every place where one has been seen. A plain string becomes its `text`."""
    body: Fields = {}
    kind = type_of(message)
    for key in (kind, "body", "message", "richText", "text", "content"):
        value = message.get(key)
        fields = as_fields(value)
        if isinstance(value, str) and kind in ("", "text") and not _is_encoded_body(fields):
            fields = {}
        if fields:
            body.update((name, found) for name, found in fields.items() if found)
        elif value and key in (*_WORD_KEYS, "richText"):
            body["richText" if key == "richText" or isinstance(value, list) else "text"] = value
    return body


def _is_encoded_body(fields: Fields) -> bool:
    """A person may have typed JSON, such as an API's error, which is not a body however well it parses."""
    return bool(fields.keys() & _DINGTALK_KEYS) or fields.keys() <= {"text", "content"}


def rich_items(body: Fields) -> list[Fields]:
    items = first_list(body, "richText", "richTextList")
    return [item if isinstance(item, dict) else {"text": item} for item in items]


def words_of(fields: Fields) -> str:
    return first_text(fields, *_WORD_KEYS) or first_text(as_fields(fields.get("text")), *_WORD_KEYS)


def read_body(kind: str, body: Fields, depth: int = 0) -> list[Part]:
    """Gives nothing for a type that is unknown or a body that is empty."""
    if kind in FILE_KINDS:
        return [_read_file(kind, body)]
    if kind == "chatRecord":
        return [_read_record(body, depth)]
    if kind in ("interactiveCard", "actionCard"):
        return read_card(body)
    if kind not in ("", "text", "reply", "markdown", "richText"):
        return []
    if items := rich_items(body):
        return [part for item in items for part in _read_item(item)]
    words = words_of(body) or first_text(body, "title")
    return [words] if words else []


def read_anything(kind: str, body: Fields, depth: int = 0) -> Sequence[Part]:
    """For what is quoted or forwarded: of an unknown type, it gives whatever is known."""
    return read_body(kind, body, depth) or read_body("", body) or unreadable(kind, body)


def tidy(parts: Iterable[Part]) -> tuple[Part, ...]:
    """Joins neighbouring words and trims the ends, keeping the indentation of the first line."""
    joined: list[Part] = []
    for are_words, run in groupby(parts, lambda part: isinstance(part, str)):
        neighbours = list(run)
        joined += ["".join(map(str, neighbours))] if are_words else neighbours
    if joined and isinstance(first := joined[0], str):
        joined[0] = _LEADING_BLANK_LINES.sub("", first) if first.strip() else ""
    if joined and isinstance(last := joined[-1], str):
        joined[-1] = last.rstrip()
    return tuple(part for part in joined if part)


def _read_file(kind: str, fields: Fields) -> Part:
    transcript = first_text(fields, "recognition").strip() if FILE_KINDS[kind] == "audio" else ""
    return transcript or attachment(FILE_KINDS[kind], fields)


def _read_item(item: Fields) -> Iterator[Part]:
    kind = type_of(item)
    if kind in FILE_KINDS:
        part = _read_file(kind, {**as_fields(item.get("content")), **item})
        yield f"\n{part}\n" if isinstance(part, str) else part
    elif kind == "at":
        name = first_text(item, "atName") or words_of(item) or first_text(item, "atUserId")
        yield f"@{name.removeprefix('@')} " if name else ""
    elif kind == "skill":
        name = first_text(as_fields(item.get("skillData")), "displayName", "name", "skillId") or words_of(item)
        yield f"{name} " if name else ""
    else:
        yield (words := words_of(item))
        found = attachment("file" if first_text(item, "fileName") else "image", item)
        if found.source:
            yield found
        elif not words:
            yield from unreadable(kind, item)


def _read_record(body: Fields, depth: int) -> Excerpt:
    listed = first_list(body, "chatRecord", "records", "messages") if depth < _DEEPEST_RECORD else []
    entries = [entry for item in listed if (entry := _read_entry(item, depth + 1))]
    return Excerpt("record", first_text(body, "title"), tuple(entries or _read_summary(body.get("summary"))))


def _read_entry(item: object, depth: int) -> Excerpt | None:
    if not isinstance(item, dict):
        return _read_summary_line(as_text(item))
    sender = first_text(item, "senderName", "senderNick", "sender", "senderId")
    body = {**item, **body_of(item)}
    parts = read_anything(type_of(item), body, depth)
    return Excerpt("entry", sender, _announcing_pictures(tidy(parts))) if sender or parts else None


def _read_summary(summary: object) -> list[Excerpt]:
    text = as_text(summary)
    lines = as_list(summary) or ([] if text.strip() == "[]" else [*text.split("\n")])
    return [entry for line in lines if (entry := _read_summary_line(as_text(line)))]


def _read_summary_line(line: str) -> Excerpt | None:
    match = _SUMMARY_LINE.fullmatch(line)
    sender, words = match.groups() if match and not match[2].startswith("//") else ("", line)
    return Excerpt("entry", sender.strip(), _announcing_pictures(tidy([words]))) if line.strip() else None


def _announcing_pictures(parts: tuple[Part, ...]) -> tuple[Part, ...]:
    return tuple(Attachment("image", {}) if part in _PICTURE_PLACEHOLDERS else part for part in parts)
