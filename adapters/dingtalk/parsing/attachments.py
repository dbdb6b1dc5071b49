"""What is needed to fetch a picture or a file later."""

from dataclasses import replace
from typing import Literal

from adapters.dingtalk.parsing.values import Fields, first_text
from bridge.model import Attachment

Kind = Literal["image", "file", "audio", "video"]

FILE_KINDS: dict[str, Kind] = {
    "picture": "image",
    "image": "image",
    "file": "file",
    "video": "video",
    "audio": "audio",
    "voice": "audio",
}
_SAYS_NOTHING = ("text", "reply", "markdown", "richText", "interactiveCard", "actionCard", "unknownMsgType")
_SOURCE_FIELDS = {"code": "downloadCode", "fallback_code": "pictureDownloadCode", "url": "pictureUrl", "id": "fileId"}


def attachment(kind: Kind, fields: Fields) -> Attachment:
    """One with no code or URL cannot be fetched, and is still announced. Its id may find a copy that we hold."""
    source = {key: value for key, name in _SOURCE_FIELDS.items() if (value := first_text(fields, name))}
    return Attachment(kind, source, first_text(fields, "fileName"))


def unreadable(kind: str, fields: Fields) -> list[Attachment]:
    """Something of a type that we do not know, under its name or else its type. Nothing if neither says anything."""
    name = first_text(fields, "fileName", "title", "name") or ("" if kind in _SAYS_NOTHING else kind)
    found = replace(attachment("file", fields), name=name)
    return [found] if found.name or found.source else []
