"""What the core asks of an agent back end."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from bridge.agents.events import AgentEvent
from bridge.model import Prompt

# Awaited when the back end is full, and the call has to wait for other turns to end.
OnWait = Callable[[], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class Launch:
    """How to start a process. `environment` is all that it gets."""

    command: tuple[str, ...]
    cwd: Path
    environment: Mapping[str, str] = field(repr=False)


# Called with the process key before each start. It may raise `AgentError`.
Launcher = Callable[[str], Awaitable[Launch]]


@dataclass(frozen=True, slots=True)
class ToolServer:
    """An MCP server that the agent starts and talks to over stdio.

    Calls of `approved_tools` need no approval. `listed` is set while an agent is connected and has read the tools.
    """

    name: str
    command: tuple[str, ...]
    env: Mapping[str, str] = field(repr=False)
    approved_tools: tuple[str, ...] = ()
    listed: asyncio.Event | None = field(default=None, compare=False)
    grant: object = field(default=None, compare=False, repr=False)  # Its token works while this is held.


@dataclass(frozen=True, slots=True)
class SessionSpec:
    """The session that a turn needs. With no `folder`, it works in the cwd of the agent's process.

    `folder` and `tool_servers` take effect when the session is made or resumed. `model` is an id or a name, and is
    ignored unless the agent offers it. With `plans`, the session stays in the agent's plan mode: requests to edit or to
    leave it are refused, and the plan comes as `Text`. A daemon ignores `folder` and `tool_servers`.
    """

    process_key: str = ""
    resume: str | None = None
    folder: Path | None = None
    model: str | None = None
    tool_servers: tuple[ToolServer, ...] = ()
    plans: bool = False


@dataclass(frozen=True, slots=True)
class SessionAddress:
    """An agent chooses its own ids, so an id means something only together with its process."""

    process_key: str
    id: str


# Gets each stretch of output that comes with no prompt open. It must not block: the events wait until they are read.
OnUnprompted = Callable[[SessionAddress, AsyncGenerator[AgentEvent, None]], None]


@dataclass(frozen=True, slots=True)
class Model:
    id: str
    name: str


@dataclass(frozen=True, slots=True)
class Session:
    """An agent session that is ready for a prompt.

    `resumed` holds from a resume until the next prompt is sent: the model may have lost its pictures. `workspace`
    is the agent's folder, and None unless we share it. `asks` tells whether the approval mode could be set,
    `plans` whether the plan mode could, and `has_tools` whether it got its tool servers. `model` is the current id.
    """

    address: SessionAddress
    resumed: bool
    accepts_images: bool
    workspace: Path | None
    asks: bool
    resume_drops_pictures: bool = False  # Known to hold for this agent; of others it cannot be relied on.
    plans: bool = False
    has_tools: bool = False
    models: tuple[Model, ...] = ()
    model: str = ""
    spec: SessionSpec | None = field(default=None, compare=False, repr=False)  # In case `prepare` must resume it.


class SessionChanged(Exception):
    """The model has lost its pictures, or everything, since `open_session`. Open it again and build another prompt."""


@dataclass(frozen=True, slots=True)
class AgentStatus:
    state: Literal["starting", "ready", "down", "login_needed", "model_refused", "stopped"]
    sessions: int = 0
    restarts: int = 0
    last_error: str = ""
    processes: int = 0


class PreparedPrompt(Protocol):
    def send(self) -> AsyncGenerator[AgentEvent, None]:
        """Nothing leaves before this is iterated, and `Ended` comes last. Read it inside the `prepare` block.

        Dropping the generator does not stop the agent; `cancel` does.
        """


class AgentBridge(Protocol):
    """A back end. Calls fail with `AgentError`, may be cancelled, and come one turn at a time per session."""

    def start(self, on_unprompted: OnUnprompted | None = None) -> None:
        """Starts or contacts the agent in the background, and keeps it up."""

    def warm(self, process_key: str) -> None:
        """Starts that process in the background, if there is room or an idle one can go."""

    async def stop_process(self, process_key: str) -> bool:
        """Ends that process until it is needed again. False if it is busy, or is the one that is always kept up."""

    async def open_session(self, spec: SessionSpec, on_wait: OnWait | None = None) -> Session:
        """Makes or resumes a session. Another id than `spec.resume` means that the old one is gone for good.

        Its process counts as busy until the prompt ends, or until `cancel` or `release` says that none will come.
        If `prepare` is not called within `start_timeout`, the process may have to give way to another.
        """

    def prepare(
        self, session: Session, prompt: Prompt, on_wait: OnWait | None = None, *, accept_change: bool = False
    ) -> AbstractAsyncContextManager[PreparedPrompt]:
        """Waits and uploads. Raises `SessionChanged` unless `accept_change`. Leaving without `send` undoes it.

        A stretch of unprompted output ends here. What follows it comes in this turn, open requests under new ids.
        """

    def recover(self, address: SessionAddress, handle: str | None) -> AsyncGenerator[AgentEvent, None]:
        """Follows, from its start, a turn that an earlier process sent. Fails as "lost" where that cannot be done.

        `handle` is None if that process died between sending the prompt and storing `Accepted`.
        """

    async def decide(
        self, address: SessionAddress, request_id: str, option_id: str | None, answers: Sequence[str] = ()
    ) -> None:
        """Settles a permission request; None cancels it. `answers` go with its questions, in order."""

    async def cancel(self, address: SessionAddress, *, background: bool = False) -> None:
        """Returns when the session has no turn in flight, by force after `cancel_timeout`. Never fails.

        It also stops a stretch of unprompted output whose reading has begun. With `background` it stops any stretch,
        and tasks in the background too, by closing the session. That stays resumable.
        """

    def has_background_work(self, address: SessionAddress) -> bool:
        """Such a session, and its process, do not count as idle for the first hour of that work."""

    async def release(self, address: SessionAddress) -> None:
        """Frees an idle session, which stays resumable. Never fails. Back ends also do so after `session_idle`."""

    def status(self) -> AgentStatus: ...

    async def close(self, *, at_once: bool = False) -> None:
        """With `at_once`, its processes get no time to finish what they are doing."""
