"""From the content of a Feishu message to its parts, in reading order. No I/O."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from bridge.kit.faults import json_object, text_at
from bridge.model import Attachment, Excerpt, Json, Part, well_formed

DEEPEST_NESTING = 16
_MENTION = re.compile(r"(@_user_\d+|@_all)( ?)")
_PICTURE_OR_CODE = re.compile(r"```.*?```|`[^`\n]*`|!\[[^\[\]]*\]\((img_[\w-]+)\)", re.DOTALL)
_FILES: dict[str, Literal["file", "audio", "video"]] = {"file": "file", "audio": "audio", "media": "video"}
# What has words worth passing on. Any other kind is one that cannot be read.
_DESCRIBED = {
    "location": ("name", "latitude", "longitude"),
    "share_chat": ("chat_id",),
    "share_user": ("user_id",),
    "share_calendar_event": ("summary",),
    "calendar": ("summary",),
    "general_calendar": ("summary",),
    "video_chat": ("topic",),
    "vote": ("topic",),
}


def objects_in(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def mentioned_id(mention: Json) -> str:
    """An event gives an object of ids, and the message API a plain one."""
    return text_at(mention, "id", "open_id") or text_at(mention, "id")


@dataclass(frozen=True, slots=True)
class Reader:
    """`holder` is the message through which files are downloaded. The mention with the key `robot` is left out."""

    app_id: str
    holder: str
    mentions: list[Json]
    robot: str = ""

    def parts(self, kind: str, content: object) -> tuple[Part, ...] | None:
        """None for a kind that cannot be read."""
        fields = json_object(content)
        found: list[Part]
        if kind == "text":
            found = [self._words(text_at(fields, "text"))]
        elif kind == "post":
            found = list(self._post(fields))
        elif kind == "image":
            found = [self._picture(text_at(fields, "image_key"))]
        elif kind in _FILES:
            found = [self._file(_FILES[kind], fields)]
        elif kind == "interactive":
            found = list(self._card(fields, 0))
        elif kind == "todo":
            found = ["[todo] ", *self._post(json_object(fields.get("summary")))]
        elif kind in _DESCRIBED:
            found = [" ".join([f"[{kind}]", *filter(None, (text_at(fields, key) for key in _DESCRIBED[kind]))])]
        else:
            return None
        return _tidy(found)

    def _words(self, text: str) -> str:
        names = {text_at(mention, "key"): text_at(mention, "name") for mention in self.mentions} | {"@_all": "all"}

        def named(found: re.Match[str]) -> str:
            key, space = found.groups()
            return "" if key == self.robot else f"@{names[key]}{space}" if key in names else found[0]

        return _MENTION.sub(named, text)

    def _picture(self, key: str) -> Attachment:
        return Attachment("image", {"app_id": self.app_id, "message_id": self.holder, "key": key, "type": "image"})

    def _file(self, kind: Literal["file", "audio", "video"], fields: Json) -> Attachment:
        source = {"app_id": self.app_id, "message_id": self.holder, "key": text_at(fields, "file_key"), "type": "file"}
        return Attachment(kind, source, text_at(fields, "file_name") or ("voice.opus" if kind == "audio" else ""))

    def _post(self, fields: Json) -> Iterator[Part]:
        """`content_v2` is a second rendering of the same post, so reading both would double the pictures."""
        bodies = (body for body in (fields, *fields.values()) if isinstance(body, dict))
        post = next((body for body in bodies if "content" in body or "content_v2" in body), fields)
        if title := text_at(post, "title"):
            yield f"{title}\n"
        paragraphs = post.get("content") or post.get("content_v2")
        for paragraph in paragraphs if isinstance(paragraphs, list) else ():
            for element in objects_in(paragraph):
                yield from self._element(element)
            yield "\n"
        for file in objects_in(post.get("files") or fields.get("files")):
            yield f"[folder] {text_at(file, 'file_name')}\n" if file.get("is_folder") else self._file("file", file)

    def _element(self, element: Json) -> Iterator[Part]:
        text = text_at(element, "text")
        match element.get("tag"):
            case "img":
                yield self._picture(text_at(element, "image_key") or text_at(element, "img_key"))
            case "media":
                yield self._file("video", element)
            case "at":
                user = text_at(element, "user_id")
                keys = (text_at(each, "key") for each in self.mentions if mentioned_id(each) == user)
                key = next(keys, user)
                yield self._words(key) if _MENTION.fullmatch(key) else f"@{text_at(element, 'user_name') or user}"
            case "a":
                address = text_at(element, "href")
                yield f"[{text}]({address})" if text and address and text != address else address or text
            case "code_block":
                yield f"```{text_at(element, 'language').lower()}\n{text.rstrip()}\n```"
            case "emotion":
                yield f"[{text_at(element, 'emoji_type')}]"
            case "hr":
                yield "---"
            case "md":
                yield from self._markdown(text)
            case _:
                yield text

    def _markdown(self, text: str) -> Iterator[Part]:
        start = 0
        for found in _PICTURE_OR_CODE.finditer(text):
            if found[1]:
                yield from (self._words(text[start : found.start()]), self._picture(found[1]))
                start = found.end()
        yield self._words(text[start:])

    def _card(self, node: object, depth: int) -> Iterator[Part]:
        """Cards come in several layouts, so this takes the words and pictures wherever they are."""
        if isinstance(node, dict) and node.get("tag") == "img":
            yield from self._element(node)
        elif isinstance(node, dict | list) and depth < DEEPEST_NESTING:
            for key, value in node.items() if isinstance(node, dict) else enumerate(node):
                if isinstance(value, str) and key in ("title", "text", "content"):
                    yield f"{well_formed(value)}\n"
                elif key not in ("value", "behaviors", "config"):
                    yield from self._card(value, depth + 1)


def stored_parts(app_id: str, message_id: str, items: list[Json], name_of: Callable[[str], str]) -> tuple[Part, ...]:
    """The content of a message from the message API's `items`, which list all that a forward holds too."""
    children = defaultdict(list)
    for item in items:
        children[text_at(item, "upper_message_id")].append(item)

    def read(item: Json, depth: int) -> tuple[Part, ...]:
        if item.get("deleted") or depth > DEEPEST_NESTING:
            return ()
        if (kind := text_at(item, "msg_type")) == "merge_forward":
            inner = children.pop(text_at(item, "message_id"), ())
            entries = [
                Excerpt("entry", name_of(text_at(each, "sender", "id")), read(each, depth + 1)) for each in inner
            ]
            return (Excerpt("record", parts=tuple(entries)),)
        reader = Reader(app_id, message_id, objects_in(item.get("mentions")))
        parts = reader.parts(kind, text_at(item, "body", "content"))
        return (f"[{kind}]",) if parts is None else parts

    outermost = {"message_id": message_id, "msg_type": "merge_forward"}
    return read(next((item for item in items if item.get("message_id") == message_id), outermost), 0) if items else ()


def _tidy(parts: list[Part]) -> tuple[Part, ...]:
    """Joins neighbouring words, and drops the space around the whole."""
    joined: list[Part] = []
    for are_words, group in groupby(parts, lambda part: isinstance(part, str)):
        run = list(group)
        joined += ["".join(map(str, run))] if are_words else run
    if joined and isinstance(first := joined[0], str):
        joined[0] = first.lstrip("\n") if first.startswith("  ") else first.lstrip()
    if joined and isinstance(last := joined[-1], str):
        joined[-1] = last.rstrip()
    return tuple(part for part in joined if part)
