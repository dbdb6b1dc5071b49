"""What has to happen on a node when a chat comes to it or leaves it."""

import asyncio
import time
from collections.abc import Collection, Sequence

from bridge.channel.core import Core
from bridge.channel.recovery import STALE_AFTER
from bridge.channel.sessions import address_of
from bridge.channel.workspaces import workspace_of
from bridge.cluster.mail import Mail
from bridge.cluster.own_shares import Owned
from bridge.store.records import Conversation, Share
from bridge.store.store import Store
from bridge.store.unfinished import unfinished_work


class ChatMover:
    def __init__(self, store: Store, mail: Mail, core: Core) -> None:
        self._store = store
        self._mail = mail
        self._core = core

    async def shares_with_work(self) -> set[Share]:
        return {self._mail.widened(each.share) for each in await self._store.database.read(unfinished_work)}

    async def take_over(self, shares: Collection[Share]) -> None:
        def is_wanted(share: Share) -> bool:
            return self._mail.widened(share) in shares

        left = [each for each in await self._store.database.read(unfinished_work) if is_wanted(each.share)]
        for conversation in (each.conversation for each in left if each.conversation):
            for agent in list(self._core.agents.values()):
                if workspace := workspace_of(conversation, agent):
                    await workspace.break_locks()
        if left:
            await self._core.recovery.resume(is_wanted)

    def quiet_among(self, owned: Sequence[Owned], *, may_have_queue: bool) -> list[Owned]:
        """Those with no turn under way here. The others are noted as busy."""
        lanes = self._core.lanes.all()
        busy = {self._mail.widened(lane.conversation.share) for lane in lanes if lane.under_way or not may_have_queue}
        for each in owned:
            each.last_busy = time.monotonic() if each.share in busy else each.last_busy
        return [each for each in owned if each.share not in busy]

    async def make_ready(self, owned: Sequence[Owned], *, hands_over: bool) -> list[Owned]:
        """Those that can go, with their agents stopped. Queued turns can go along only if it `hands_over`."""
        work = await self._store.database.read_in_order(unfinished_work)
        unfinished = {self._mail.widened(each.share) for each in work if not (hands_over and each.is_queued)}
        finished = [each for each in self.quiet_among(owned, may_have_queue=hands_over) if each.share not in unfinished]
        have_stopped = await asyncio.gather(*(self._stop_agents(each) for each in finished))
        stopped = [each for each, has_stopped in zip(finished, have_stopped, strict=True) if has_stopped]
        ready = self.quiet_among(stopped, may_have_queue=hands_over)
        going = {each.share for each in ready}
        for lane in self._core.lanes.all():
            if self._mail.widened(lane.conversation.share) in going:
                self._core.lanes.forget(lane)
        return ready

    async def _stop_agents(self, owned: Owned) -> bool:
        """False if one still works in the background. A session left open here would miss what is said elsewhere."""
        # A turn that came with its chat may have been queued well before.
        conversations = await self._store.conversations.of_share(owned.share, owned.since - STALE_AFTER)
        agents = dict(self._core.agents)
        sessions = [
            (agents[name].bridge, address_of(session))
            for conversation in conversations
            for name, session in (await self._store.sessions.latest(conversation.id)).items()
            if name in agents
        ]
        if any(bridge.has_background_work(address) for bridge, address in sessions):
            owned.last_busy = time.monotonic()
            return False
        for bridge, address in sessions:
            if not address.process_key:
                await bridge.release(address)
        return all([await self._leave_workspaces(each) for each in conversations])

    async def _leave_workspaces(self, conversation: Conversation) -> bool:
        for agent in list(self._core.agents.values()):
            if workspace := workspace_of(conversation, agent):
                if not await agent.bridge.stop_process(workspace.key):
                    return False
                workspace.expect_changes()
        return True
