"""The daemon's replies. Fields that a newer daemon adds are ignored."""

import json
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from daemon_client.errors import MalformedReply

Json = dict[str, Any]


class Cursor(NamedTuple):
    """A place in a session's events. Ids start again, in a new epoch, each time the session is loaded.

    The default is the start of whichever epoch is current.
    """

    last_event_id: int = 0
    epoch: str = ""


class Wire(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, frozen=True, defer_build=True)

    @classmethod
    def parse(cls, raw: str | bytes) -> Self:
        try:
            # Pydantic's own parser refuses half a surrogate pair, which the daemon sends when it cuts a text.
            return cls.model_validate(json.loads(raw))
        except ValueError:
            raise MalformedReply(f"the daemon's reply is not a valid {cls.__name__}") from None


class Capabilities(Wire):
    features: frozenset[str]
    qwen_code_version: str = ""
    workspace_cwd: str = ""
    limits: Json = Field(default_factory=dict)


class Registration(Wire):
    session_id: str
    client_id: str
    workspace_cwd: str
    attached: bool


class Attachment(Wire):
    """An upload, and the prompt block that cites it. The id differs from the name if that was taken."""

    model_config = ConfigDict(extra="allow")

    type: str
    attachment_id: str
    mime_type: str
    size: int


class AttachmentList(Wire):
    attachments: list[Attachment]


class Receipt(Wire):
    prompt_id: str
    last_event_id: int
    event_epoch: str

    @property
    def cursor(self) -> Cursor:
        """Just before the turn's first event."""
        return Cursor(self.last_event_id, self.event_epoch)


class TurnStatus(Wire):
    """`state` is idle, queued, running, completed, cancelled or error. `result_text` leaves out narration."""

    state: str
    prompt_id: str = ""
    stop_reason: str = ""
    result_text: str = ""
    result_truncated: bool = False
    error: Json = Field(default_factory=dict)

    @property
    def in_flight(self) -> bool:
        return self.state in ("queued", "running")


class Interaction(Wire):
    """An open permission request, with its `action`, or a set of `questions`."""

    request_id: str
    kind: str
    title: str = ""
    action: Json = Field(default_factory=dict)
    questions: list[Json] = Field(default_factory=list)
    options: list[Json] = Field(default_factory=list)


class SessionStatus(Wire):
    session_id: str
    has_active_prompt: bool
    active_work_state: str = "idle"
    pending_interactions: list[Interaction] = Field(default_factory=list)

    @property
    def busy(self) -> bool:
        """A turn or a background task is under way."""
        return self.has_active_prompt or self.active_work_state == "active"


class SessionContext(Wire):
    state: Json


class SessionList(Wire):
    sessions: list[SessionStatus]


class Event(Wire):
    """One event of a session. Notices about the stream itself, such as `replay_complete`, have no id.

    `epoch` is that of the stream that brought it.
    """

    type: str
    id: int | None = None
    epoch: str = ""
    prompt_id: str = ""
    originator_client_id: str = ""
    data: Json = Field(default_factory=dict)

    @property
    def ends_turn(self) -> bool:
        return self.type in ("turn_complete", "turn_error")


class TranscriptPage(Wire):
    events: list[Event]
    has_more: bool = False
    next_cursor: str | None = None
