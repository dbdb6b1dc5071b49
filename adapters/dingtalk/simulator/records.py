"""What the simulator holds and what it has seen."""

import asyncio
import base64
import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from bridge.model import Json

Api = Literal[
    "open",
    "connect",
    "token",
    "gettoken",
    "download",
    "webhook",
    "group_send",
    "dm_send",
    "upload",
    "react",
    "unreact",
    "card_create",
    "card_deliver",
    "card_create_and_deliver",
    "card_stream",
    "card_update",
    "registration_init",
    "registration_begin",
    "registration_poll",
]

# hang: no answer. stall: half the body, then silence. cut: half the body, then the socket closes.
# truncate: half the file as a well-formed response. html: an error page with status 200. A number: that status.
FileFault = Literal["hang", "stall", "cut", "truncate", "html"] | int

CORP_ID = "dingcorp1"
PERMISSIONS = frozenset({"qyapi_base", "qyapi_robot_sendmsg", "Card.Instance.Write", "Card.Streaming.Write"})


def opaque_id(prefix: str = "") -> str:
    """Like DingTalk's ids, it holds characters that are unsafe in a file name or a URL."""
    return f"{prefix}+/{base64.b64encode(os.urandom(13)).decode()}"


@dataclass(slots=True, eq=False)
class Robot:
    """One published app."""

    client_id: str
    client_secret: str
    name: str = "Bridge"
    permissions: set[str] = field(default_factory=lambda: set(PERMISSIONS))

    @property
    def user_id(self) -> str:
        return f"$:LWCP_v1:${self.client_id}"


@dataclass(slots=True, eq=False)
class File:
    """Something a person sent. Each GET takes the next of `faults`, and then `always` if that is set.

    `code` resolves to a signed URL, or to `url` if given. `picture_code` answers HTTP 500, as it does in practice.
    The first byte waits for `first_byte` seconds, and until `gate` is set.
    """

    data: bytes | Path = field(repr=False)
    robot: Robot
    code: str = field(default_factory=lambda: opaque_id("dl"))
    picture_code: str = field(default_factory=lambda: opaque_id("pic"))
    content_type: str = "application/octet-stream"
    first_byte: float | None = None
    gate: asyncio.Event | None = None
    faults: list[FileFault] = field(default_factory=list)
    always: FileFault | None = None
    expired: bool = False
    url: str | None = None
    redirect: str | None = None

    @property
    def size(self) -> int:
        return self.data.stat().st_size if isinstance(self.data, Path) else len(self.data)


@dataclass(slots=True, eq=False)
class Download:
    """One GET of a file. `finished_at` is set when it ends, well or badly."""

    file: File
    started_at: float = field(default_factory=time.time)
    finished_at: float | None = None
    status: int = 0
    sent: int = 0
    complete: bool = False


@dataclass(slots=True, eq=False)
class Call:
    """One API request. `status` is 0 until it is answered; `error` is DingTalk's code or errcode, if it failed."""

    api: Api
    body: Json = field(default_factory=dict)
    client_id: str = ""
    at: float = field(default_factory=time.time)
    status: int = 0
    error: str = ""

    @property
    def ok(self) -> bool:
        return self.status in (101, 200) and not self.error


@dataclass(frozen=True, slots=True)
class Ack:
    code: int
    data: Any
    at: float = field(default_factory=time.time)


@dataclass(slots=True, eq=False)
class Push:
    """Something sent down the Stream, with a frame id for each copy. With no frames, it was lost."""

    robot: Robot
    type: str
    topic: str
    data: Any
    sent_at: float = field(default_factory=time.time)
    frame_ids: list[str] = field(default_factory=list)
    acks: list[Ack] = field(default_factory=list)

    @property
    def message_id(self) -> str:
        return str(self.data["msgId"])

    @property
    def lost(self) -> bool:
        return not self.frame_ids


@dataclass(frozen=True, slots=True)
class Upload:
    media_id: str
    type: str
    name: str
    data: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class Message:
    """What a chat shows from a robot. `receipt` is the `processQueryKey`, which a webhook send does not have."""

    client_id: str
    chat_id: str
    via: Literal["webhook", "group_send", "dm_send"]
    kind: Literal["text", "markdown", "image", "file"]
    text: str = ""
    title: str = ""
    mentions: tuple[str, ...] = ()
    file_name: str = ""
    upload: Upload | None = None
    receipt: str = ""
    at: float = field(default_factory=time.time)


@dataclass(slots=True, eq=False)
class Card:
    """`data` is what it shows now; `frames` is the content of each streaming call. It has a chat once delivered."""

    id: str
    robot: Robot
    template: str
    data: dict[str, str]
    callback_type: str = ""
    chat_id: str = ""
    receipt: str = ""
    frames: list[str] = field(default_factory=list)

    @property
    def finished(self) -> bool:
        """Whether its loading animation has stopped."""
        return self.data.get("flowStatus") in ("3", "5")


@dataclass(slots=True, eq=False)
class Reaction:
    client_id: str
    message_id: str
    label: str
    removed_at: float | None = None
