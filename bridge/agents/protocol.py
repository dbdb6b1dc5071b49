"""The seam between the core and an agent back end."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from bridge.agents.events import AgentEvent
from bridge.model import Prompt

OnWait = Callable[[], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class Session:
    """An agent session that is ready for a prompt.

    `resumed` holds from a resume until the next prompt is sent: the model may have lost its pictures. `workspace`
    is the agent's folder, and None unless we share it. `asks` tells whether the approval mode could be set.
    """

    id: str
    resumed: bool
    accepts_images: bool
    workspace: Path | None
    asks: bool


@dataclass(frozen=True, slots=True)
class AgentStatus:
    state: Literal["starting", "ready", "down", "login_needed", "model_refused", "stopped"]
    sessions: int = 0
    restarts: int = 0
    last_error: str = ""


class AgentBridge(Protocol):
    """A back end. Calls fail with `AgentError`, may be cancelled, and come one turn at a time per session."""

    def start(self) -> None:
        """Starts or contacts the agent in the background, and keeps it up."""

    async def open_session(self, known_id: str | None, on_wait: OnWait | None = None) -> Session:
        """The known session, resumed if need be. A different id means that it is gone for good.

        `on_wait` is called if the back end is full, and the session has to wait for other turns to end.
        """

    def prompt(self, session_id: str, prompt: Prompt) -> AsyncGenerator[AgentEvent, None]:
        """Yields `Sending` exactly once before the prompt leaves, and `Ended` last.

        Dropping the generator after `Sending` does not stop the agent; `cancel` does.
        """

    def recover(self, session_id: str, handle: str | None) -> AsyncGenerator[AgentEvent, None]:
        """Follows, from its start, a turn that an earlier process sent. Fails as "lost" where that cannot be done.

        `handle` is None if that process died between `Sending` and storing `Accepted`.
        """

    async def decide(
        self, session_id: str, request_id: str, option_id: str | None, answers: Sequence[str] = ()
    ) -> None:
        """Settles a permission request; None cancels it. `answers` go with its questions, in order."""

    async def cancel(self, session_id: str) -> None:
        """Returns when the session has no turn in flight, by force after `cancel_timeout`. Never fails."""

    async def release(self, session_id: str) -> None:
        """Frees an idle session, which stays resumable. Never fails. Back ends also do so after `session_idle`."""

    def status(self) -> AgentStatus: ...

    async def close(self) -> None: ...
