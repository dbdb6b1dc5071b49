"""How far a running turn has got, and the ways to end it early."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, TypeVar

from bridge.model import Outcome

T = TypeVar("T")


class Phase(IntEnum):
    """In order. Only `prepare_again` goes back, from PREPARING to WAITING."""

    WAITING = 1  # for one of the agent's slots
    PREPARING = 2  # the session, the downloads and the prompt; the agent has seen nothing
    SENT = 3  # being stored as running, after which the prompt may be with the agent
    ENDING = 4  # too late to stop
    ENDED = 5  # the ending is stored


class Stopped(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class TurnControl:
    """Runs a turn's work in a task of its own. Stopping, preparing again and the silence clock all cancel that task."""

    def __init__(self, longest_silence: Callable[[], float]) -> None:
        self.phase = Phase.WAITING
        self.stopped_as: Outcome | None = None
        self._longest_silence = longest_silence
        self._work: asyncio.Future[Any] | None = None
        self._heard_at = 0.0
        self._prepares_again = False
        self._pauses = 0
        self._alarm: asyncio.TimerHandle | None = None

    @property
    def can_stop(self) -> bool:
        return self.stopped_as is None and self.phase < Phase.ENDING

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Raises `Stopped` if the turn is stopped before `work` returns. `prepare_again` calls `work` anew."""
        owner = asyncio.current_task()
        try:
            while self.stopped_as is None:
                self.phase, self._prepares_again = Phase.WAITING, False
                # Not in a local, which would form a cycle with its error and hold the whole turn.
                self._work = asyncio.ensure_future(work())
                try:
                    result: T = await self._work
                except asyncio.CancelledError:
                    if (owner and owner.cancelling()) or not (self.stopped_as or self._prepares_again):
                        raise
                except Exception:
                    if not self._prepares_again:  # Otherwise words have joined the turn since it failed.
                        raise
                else:
                    return result
            raise Stopped(self.stopped_as)
        finally:
            self.phase, self._work = Phase.ENDING, None
            if self._alarm:
                self._alarm.cancel()

    def stop(self, outcome: Outcome) -> None:
        if self.can_stop:
            self.stopped_as = outcome
            self._cancel_work()

    def prepare_again(self) -> None:
        """Has the prompt built again. Only for a turn that has not been sent."""
        assert self.phase < Phase.SENT
        self._prepares_again = True
        self._cancel_work()

    def mark_preparing(self) -> None:
        self.phase = Phase.PREPARING

    def mark_sent(self) -> None:
        """Starts the silence clock."""
        self.phase = Phase.SENT
        self.heard()
        self._check_silence()

    def mark_ending(self) -> None:
        self.phase = Phase.ENDING

    def mark_ended(self) -> None:
        self.phase = Phase.ENDED

    def heard(self) -> None:
        self._heard_at = asyncio.get_running_loop().time()

    @contextmanager
    def clock_paused(self) -> Iterator[None]:
        """The agent is not silent while it waits for a person."""
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            self.heard()

    def _cancel_work(self) -> None:
        if self._work:
            self._work.cancel()

    def _check_silence(self) -> None:
        loop = asyncio.get_running_loop()
        left = self._longest_silence() - (0 if self._pauses else loop.time() - self._heard_at)
        if left > 0:
            self._alarm = loop.call_later(left, self._check_silence)
        else:
            self.stop(Outcome.TIMEOUT)
