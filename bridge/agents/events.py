"""What a back end reports while it works on a prompt."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Accepted:
    """The back end took the prompt. `handle` lets `recover` find the turn after the bridge restarts."""

    handle: str


@dataclass(frozen=True, slots=True)
class Working:
    """A sign of life with nothing to show, such as a thought or a sub-agent's output."""


@dataclass(frozen=True, slots=True)
class Text:
    """More of the agent's message; with `replaces`, all of its text since the last new tool call.

    Another `message_id` starts another message. One that `stands_alone` is complete, and no part of those around it.
    """

    text: str
    replaces: bool = False
    message_id: str = ""
    stands_alone: bool = False


@dataclass(frozen=True, slots=True)
class ImageOutput:
    base64: str
    mime_type: str


@dataclass(frozen=True, slots=True)
class Resource:
    """A file, a link or a sound. With neither `text` nor `base64`, there is only its `uri`."""

    name: str = ""
    uri: str = ""
    mime_type: str = ""
    text: str = ""
    base64: str = ""


@dataclass(frozen=True, slots=True)
class UsageReported:
    """What was spent since the last such event, so that they can be added up. `cost` is None if unknown."""

    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    currency: str = ""


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A tool call or plan, or news of one. Text before a new id was narration. Empty fields are unchanged."""

    id: str
    title: str = ""
    status: str = ""
    is_plan: bool = False
    reads_picture: bool = False


@dataclass(frozen=True, slots=True)
class PermissionOption:
    id: str
    kind: str  # allow_once, allow_always, reject_once or reject_always
    name: str = ""


@dataclass(frozen=True, slots=True)
class Question:
    text: str
    options: tuple[str, ...]
    multiple: bool = False


@dataclass(frozen=True, slots=True)
class PermissionRequest:
    """`detail` is the whole command, or a diff. With `questions`, the agent wants answers, not permission.

    `kind` is ACP's kind of tool. `command` is set only if running it in `folder` is all that is asked. `paths` are
    all that an edit, read, delete or move touches, as the agent wrote them, or none if that is not certain.
    `is_background`: it comes from work that an earlier prompt left running, whichever turn gets it.
    """

    id: str
    title: str
    detail: str
    options: tuple[PermissionOption, ...]
    questions: tuple[Question, ...] = ()
    kind: str = ""
    command: str = ""
    folder: str = ""
    paths: tuple[str, ...] = ()
    is_background: bool = False


@dataclass(frozen=True, slots=True)
class PermissionWithdrawn:
    """The request needs no answer any more, as when another client of the daemon voted."""

    id: str


@dataclass(frozen=True, slots=True)
class ModeRestored:
    """The session went to `mode`, and the back end has put it back in the configured approval mode."""

    mode: str


@dataclass(frozen=True, slots=True)
class Ended:
    stop_reason: str


AgentEvent = (
    Accepted
    | Working
    | Text
    | ImageOutput
    | Resource
    | UsageReported
    | ToolCall
    | PermissionRequest
    | PermissionWithdrawn
    | ModeRestored
    | Ended
)

Failure = Literal[
    "unavailable",
    "login",
    "upload",
    "crashed",
    "rejected",
    "lost",
    "model_key",
    "model_quota",
    "model_busy",
    "filtered",
    "too_long",
]


class AgentError(Exception):
    """A turn cannot go on. Its text is the masked cause, which is for operators and never for the chat.

    unavailable: not started or not reachable. login: it wants credentials. upload: a picture could not be handed
    over. crashed: it died mid-turn. rejected: it answered with an error. lost: the outcome cannot be learnt.
    The rest come from the agent's model. model_key: the key is refused. model_quota: the account is unpaid or used up.
    model_busy: a rate limit or overload. filtered: a content filter. too_long: the context does not fit.
    """

    def __init__(self, failure: Failure, detail: str) -> None:
        super().__init__(detail)
        self.failure: Failure = failure
