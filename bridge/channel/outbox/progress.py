"""The signs of progress that adapters show for turns under way, such as reactions and live cards."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

import structlog

from bridge.channel.host import AskOutcome, LiveTurn, Progress
from bridge.channel.registries import Channel
from bridge.model import Reply, SendError, TurnState
from bridge.tasks import Tasks, at_most

log = structlog.get_logger()

_LONGEST_WAIT_FOR_DELIVERY = 30


class _PendingReply(Protocol):
    @property
    def settled(self) -> asyncio.Event: ...


class ProgressDisplays:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._shown: dict[int | None, Progress] = {}

    def open(self, channel: Channel, turn: LiveTurn) -> None:
        with _harmless():
            if turn.id not in self._shown and (progress := channel.show_progress(turn)):
                self._shown[turn.id] = progress

    def changed(self, turn_id: int) -> None:
        if progress := self._shown.get(turn_id):
            with _harmless():
                progress.changed()

    def settled(self, turn_id: int, ask_id: str, outcome: AskOutcome) -> None:
        if progress := self._shown.get(turn_id):
            with _harmless():
                progress.settled(ask_id, outcome)

    async def offer(self, reply: Reply) -> str | None:
        """The receipt, if the progress of the reply's turn has shown it. Taking replies is an optional ability."""
        if take := getattr(self._shown.get(reply.turn_id), "take", None):
            with _harmless(but=SendError):  # The outbox tries a failed send again.
                receipt: str | None = await take(reply)
                return receipt
        return None

    def close(self, turn_id: int, state: TurnState, replies: Sequence[_PendingReply] = ()) -> None:
        """Closes it in the background, once the first of the turn's last replies is out."""
        if turn_id in self._shown:
            self._tasks.spawn(self._close(turn_id, state, replies))

    async def _close(self, turn_id: int, state: TurnState, replies: Sequence[_PendingReply]) -> None:
        if replies:
            async with at_most(_LONGEST_WAIT_FOR_DELIVERY):
                await replies[0].settled.wait()
        with _harmless():
            await self._shown.pop(turn_id).close(state)


@contextmanager
def _harmless(but: type[Exception] | tuple[()] = ()) -> Iterator[None]:
    """An adapter's fault in showing progress costs only that."""
    try:
        yield
    except but:
        raise
    except Exception:
        log.exception("progress.crashed")
