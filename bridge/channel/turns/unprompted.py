"""Output that an agent gives with no prompt open, such as a background task's result, made into a turn."""

from collections.abc import Callable

import structlog

from bridge.agents.protocol import SessionAddress
from bridge.channel.access import Access
from bridge.channel.registries import RunningAgent
from bridge.channel.turns.lanes import Lanes
from bridge.channel.turns.running import Events, RunningTurn
from bridge.model import StoreError
from bridge.store.records import Turn
from bridge.store.turns import Turns
from bridge.tasks import Tasks

log = structlog.get_logger()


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
        try:
            last = await self._turns.last_sent_to(agent.name, address.process_key, address.id)
            is_wanted = last and self._access.admits(last.conversation.channel, last.asked_by.envelope)
            turn = await self._turns.add_unprompted(last) if last and is_wanted else None
        except StoreError as error:
            log.error("store.failed", detail=str(error))
            turn = None
        if turn:
            self._lanes.submit_running(turn, lambda: self._begin(turn, agent, events))
        else:
            await events.aclose()
            await agent.bridge.cancel(address, background=True)
