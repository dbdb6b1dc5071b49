"""Calls to a platform: their form, retries and counts."""

import json
import math
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import structlog
from tenacity import RetryCallState, retry_if_exception

from bridge.kit.backoff import Backoff
from bridge.kit.faults import ApiError, Fault
from bridge.kit.retrying import retried
from bridge.model import Json, OutboundFile

log = structlog.get_logger()

T = TypeVar("T")


class Call(NamedTuple):
    """A call to a platform's API. It is plain JSON, so that one can be stored and made after a restart."""

    method: str
    name: str
    body: Json


def to_json(value: object) -> str:
    """Size limits count bytes, which escapes would double for Chinese."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def upload_name(file: OutboundFile) -> str:
    """Without control characters, which could break out of a form's header."""
    return "".join(character if character.isprintable() else "_" for character in file.name)


@dataclass(slots=True)
class LinkCounts:
    """For the metrics. `calls` is by API and outcome. A channel's clients share one, so a reload resets nothing."""

    calls: Counter[tuple[str, str]] = field(default_factory=Counter)
    reconnects: int = 0

    def called(self, channel: str, api: str, error: ApiError | None) -> None:
        outcome = error.fault.value if error else "ok"
        log.debug("api.called", channel=channel, api=api, outcome=outcome, code=error.code if error else "")
        self.calls[api, outcome] += 1


async def retried_call(work: Callable[[], Awaitable[T]], attempts: int, delay: float) -> T:
    """Repeats `work` after a transient `ApiError`. `delay` is the channel's `retry_delay`."""

    def throttled(state: RetryCallState) -> bool:
        error = state.outcome and state.outcome.exception()
        return isinstance(error, ApiError) and error.fault is Fault.THROTTLED

    growing = Backoff(delay * 1.5, math.inf, jitter=1 / 3)
    # A throttled call costs nothing and its limit is counted by the second, so it is tried often and evenly.
    steady = Backoff(delay * 3.75, math.inf, factor=1, jitter=1 / 3)
    return await retried(
        work,
        retry=retry_if_exception(lambda error: isinstance(error, ApiError) and error.transient),
        stop=lambda state: state.attempt_number >= (attempts**2 if throttled(state) else attempts),
        wait=lambda state: steady(state) if throttled(state) else growing(state),
    )
