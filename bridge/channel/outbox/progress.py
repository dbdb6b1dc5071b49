"""The signs of progress that adapters show for turns under way, such as reactions and live cards."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from bridge.channel.host import AskOutcome, LiveTurn, Progress
from bridge.channel.registries import Channel
from bridge.model import Reply, TurnState
from bridge.tasks import Tasks

_LONGEST_WAIT_FOR_DELIVERY = 30


class _OnItsWay(Protocol):
    @property
    def settled(self) -> asyncio.Event: ...


class ProgressDisplays:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._shown: dict[int | None, Progress] = {}

    def open(self, channel: Channel, turn: LiveTurn) -> None:
        if turn.id not in self._shown and (progress := channel.show_progress(turn)):
            self._shown[turn.id] = progress

    def changed(self, turn_id: int) -> None:
        if progress := self._shown.get(turn_id):
            progress.changed()

    def settled(self, turn_id: int, ask_id: str, outcome: AskOutcome) -> None:
        if progress := self._shown.get(turn_id):
            progress.settled(ask_id, outcome)

    async def offer(self, reply: Reply) -> str | None:
        """The receipt, if the progress of the reply's turn has shown it. Taking replies is an optional ability."""
        take = getattr(self._shown.get(reply.turn_id), "take", None)
        return await take(reply) if take else None

    def close(self, turn_id: int, state: TurnState, replies: Sequence[_OnItsWay] = ()) -> None:
        """Closes it in the background, once the first of the turn's last replies is out."""
        if turn_id in self._shown:
            self._tasks.spawn(self._close(turn_id, state, replies))

    async def _close(self, turn_id: int, state: TurnState, replies: Sequence[_OnItsWay]) -> None:
        if replies:
            with suppress(TimeoutError):
                await asyncio.wait_for(replies[0].settled.wait(), _LONGEST_WAIT_FOR_DELIVERY)
        await self._shown.pop(turn_id).close(state)
