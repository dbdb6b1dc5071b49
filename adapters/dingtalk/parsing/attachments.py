"""What is needed to fetch a picture or a file later."""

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
_SOURCE_FIELDS = {"code": "downloadCode", "fallback_code": "pictureDownloadCode", "url": "pictureUrl"}


def attachment(kind: Kind, fields: Fields) -> Attachment:
    """One with no source cannot be fetched, and is still announced."""
    source = {key: value for key, name in _SOURCE_FIELDS.items() if (value := first_text(fields, name))}
    return Attachment(kind, source, first_text(fields, "fileName"))
