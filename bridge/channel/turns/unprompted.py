"""Output that an agent gives with no prompt open, such as a background task's result, made into a turn."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace

import structlog

from bridge.agents.protocol import SessionAddress
from bridge.channel.access import Access
from bridge.channel.registries import RunningAgent
from bridge.channel.turns.lanes import Lanes
from bridge.channel.turns.running import Events, RunningTurn
from bridge.kit.backoff import Backoff
from bridge.model import StoreError, TurnState
from bridge.store.records import Turn
from bridge.store.turns import UNSTORED, Turns
from bridge.tasks import Tasks

log = structlog.get_logger()

_PAUSES = Backoff(0.5, 60)


class UnpromptedTurns:
    def __init__(
        self,
        turns: Turns,
        lanes: Lanes,
        access: Access,
        begin: Callable[[Turn, RunningAgent, Events], RunningTurn],
        tasks: Tasks,
    ) -> None:
        self._turns = turns
        self._lanes = lanes
        self._access = access
        self._begin = begin
        self._tasks = tasks

    def take(self, agent: RunningAgent, address: SessionAddress, events: Events) -> None:
        self._tasks.spawn(self._record(agent, address, events), detached=True)

    async def _record(self, agent: RunningAgent, address: SessionAddress, events: Events) -> None:
        """It answers the last message that its session was sent, and so goes to that person in that chat."""
        last = await self._last_sent_to(agent, address)
        is_wanted = last and self._access.admits(last.conversation.channel, last.asked_by.envelope)
        if last and is_wanted and (turn_id := await self._store_after(last)) is not None:
            turn = replace(
                last, id=turn_id, queued_at=time.time(), origin="agent", agent=agent.name, state=TurnState.RUNNING
            )
            running = self._begin(turn, agent, events)
            running.began_in(address)
            self._lanes.submit_unprompted(running)
        else:
            await events.aclose()
            await agent.bridge.cancel(address, background=True)

    async def _last_sent_to(self, agent: RunningAgent, address: SessionAddress) -> Turn | None:
        """Only the store knows the chat, so the output waits for as long as that cannot be read."""
        failures = 0
        while True:
            try:
                return await self._turns.last_sent_to(agent.name, address.process_key, address.id)
            except StoreError as error:
                log.error("store.failed", detail=str(error))
                await asyncio.sleep(_PAUSES.after(failures := failures + 1))

    async def _store_after(self, last: Turn) -> int | None:
        try:
            return await self._turns.add_unprompted(last.id)
        except StoreError as error:
            log.error("store.failed", detail=str(error))
            return UNSTORED
