"""Which part of the work this process does. On one machine that is all of it."""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Sequence

from bridge.channel.core import Core
from bridge.channel.registries import Channel
from bridge.channel.reports import LinkStatus
from bridge.model import Json
from bridge.tasks import Tasks

# Work that only one node does at a time, such as firing schedules. It runs until it is cancelled.
Duty = Callable[[], Coroutine[None, None, None]]


class Sharing:
    """On one machine, nothing is shared. `Member` overrides this for one of several nodes."""

    def __init__(self, core: Core) -> None:
        self.core = core
        self._duties = Tasks()

    async def open_channels(self, channels: Sequence[Channel], unrecovered: Collection[str]) -> None:
        """Connects new channels. `unrecovered` names those whose stored work this process has not picked up."""
        await self.core.recovery.resume(lambda share: share.channel in unrecovered)
        await asyncio.gather(*(channel.connect() for channel in channels))

    def is_standby(self, channel: Channel) -> bool:
        """Whether it must stay unconnected, since its platform allows one connection and that is another node's."""
        return False

    def link_of(self, channel: Channel) -> LinkStatus:
        return channel.status()

    def describe_nodes(self) -> list[Json]:
        """For the status."""
        return []

    async def start(self, duties: Sequence[Duty], problems: Callable[[], list[str]]) -> None:
        for duty in duties:
            self._duties.spawn(duty())

    async def until_lost(self) -> str:
        """Returns, with the cause, when this node has to stop acting."""
        return await asyncio.Future[str]()

    async def begin_leaving(self) -> None:
        """Call it once no more turns start."""
        await self._duties.close()

    async def close(self) -> None:
        await self._duties.close()

    async def leave(self) -> None:
        """Call it once this process does nothing more."""
