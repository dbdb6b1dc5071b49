"""The daemon's health, and the one policy for trying a request again."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Literal, TypeVar

import structlog
from tenacity import RetryCallState, retry_if_exception

from bridge.agents.events import AgentError, Failure
from bridge.agents.permissions import PLANNING_MODE
from bridge.kit.backoff import Backoff
from bridge.kit.retrying import retried
from bridge.settings import DaemonSettings
from daemon_client import (
    Capabilities,
    DaemonClient,
    DaemonError,
    InvalidClientId,
    MalformedReply,
    Refused,
    SessionNotFound,
    Unauthorized,
    Unreachable,
)

log = structlog.get_logger()
T = TypeVar("T")

NOT_LIVE = (SessionNotFound, InvalidClientId)
_CHECK_TIMEOUT = 10
_FEATURES = {
    "non_blocking_prompt",
    "session_approval_mode_control",
    "session_attachments",
    "session_id_override",
    "session_resume",
    "session_scope_override",
    "session_turn_status",
}
RETRIES = Backoff(first=0.15, longest=3, jitter=0.4)


class _NoAnswer(DaemonError):
    transient = True


class _Unsuitable(DaemonError):
    """It answers, but cannot serve this configuration."""


def as_agent_error(error: DaemonError, failure: Failure | None = None) -> AgentError:
    if isinstance(error, Unauthorized):
        return AgentError("login", str(error))
    absent = error.transient or isinstance(error, MalformedReply | _Unsuitable)
    return AgentError(failure or ("unavailable" if absent else "rejected"), str(error))


class DaemonLink:
    def __init__(self, name: str, settings: DaemonSettings) -> None:
        self.client = DaemonClient(settings.url, settings.token.get_secret_value() if settings.token else None)
        self.settings = settings
        self.state: Literal["starting", "ready", "down", "login_needed"] = "starting"
        self.last_error = ""
        self.model_refusal = ""
        self.outages = 0
        self.features: frozenset[str] = frozenset()
        self.workspace = str(settings.cwd or "")
        self._name = name
        self._down_since = time.monotonic()

    async def check(self) -> None:
        """Raises unless the daemon is there, takes our token and can do what we need."""
        try:
            async with asyncio.timeout(_CHECK_TIMEOUT):
                capabilities = await self._suitable()
        except TimeoutError:
            silence = _NoAnswer(f"the daemon did not answer in {_CHECK_TIMEOUT} s")
            self._went_down(silence)
            raise silence from None
        except DaemonError as error:
            self._went_down(error)
            raise
        self.features = capabilities.features
        self.workspace = self.workspace or capabilities.workspace_cwd
        if self.state != "ready":
            log.info("agent.ready", agent=self._name, version=capabilities.qwen_code_version)
            self.state, self.last_error = "ready", ""

    def mode(self, *, plans: bool) -> str:
        return PLANNING_MODE if plans else self.settings.approval_mode

    def note(self, error: DaemonError) -> None:
        """Lets the status show at once what a request found out."""
        if isinstance(error, Unauthorized) or (isinstance(error, Unreachable) and not error.maybe_applied):
            self._went_down(error)

    async def retry(self, request: Callable[[], Awaitable[T]], attempts: int | None = None) -> T:
        """Repeats a request that failed for a temporary reason, for up to `start_timeout`.

        That time counts from the start of an outage, so a long one fails turns at once. `attempts` limits the
        failures that came with no `Retry-After` and outside an outage.
        """
        failures, started = 0, time.monotonic()

        def should_stop(state: RetryCallState) -> bool:
            nonlocal failures
            failures += _retry_after(state) is None and self.state == "ready"
            since = started if self.state == "ready" else min(started, self._down_since)
            return failures == attempts or time.monotonic() - since >= self.settings.start_timeout

        def pause(state: RetryCallState) -> float:
            return min(max(_retry_after(state) or 0, RETRIES(state)), self.settings.start_timeout)

        async def attempt() -> T:
            if self.state != "ready":
                await self.check()
            try:
                return await request()
            except DaemonError as error:
                self.note(error)
                raise

        transient = retry_if_exception(lambda error: isinstance(error, DaemonError) and error.transient)
        return await retried(attempt, retry=transient, stop=should_stop, wait=pause)

    async def _suitable(self) -> Capabilities:
        capabilities = await self.client.capabilities()
        if missing := sorted(_FEATURES - capabilities.features):
            raise _Unsuitable(f"the daemon lacks {', '.join(missing)}; use Qwen Code 0.24.4 or newer")
        if self.settings.cwd and self.state != "ready":
            try:
                await self.client.live_sessions(self.workspace)
            except Refused as error:
                if error.code == "workspace_mismatch":
                    raise _Unsuitable("the daemon does not serve cwd; name it in `qwen serve --workspace`") from None
                raise
        return capabilities

    def _went_down(self, error: DaemonError) -> None:
        if self.state == "ready":
            self.outages += 1
            self._down_since = time.monotonic()
        if self.state == "ready" or str(error) != self.last_error:
            log.warning("agent.down", agent=self._name, reason=str(error))
        self.state = "login_needed" if isinstance(error, Unauthorized) else "down"
        self.last_error = str(error)


def _retry_after(state: RetryCallState) -> float | None:
    error = state.outcome.exception() if state.outcome else None
    return error.retry_after if isinstance(error, DaemonError) else None
