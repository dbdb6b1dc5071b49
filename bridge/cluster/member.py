"""This process as one of several nodes: its heartbeat, and which shares of the work it keeps."""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version

import structlog

from bridge.channel.core import Core
from bridge.channel.registries import Channel, Channels
from bridge.channel.reports import LinkStatus
from bridge.cluster.mail import DUTIES, STRANGERS, WHOLE_CHANNEL, Mail
from bridge.cluster.mirrors import Mirrors
from bridge.cluster.moving import ChatMover
from bridge.cluster.own_shares import Owned, OwnShares
from bridge.cluster.peers import Peers
from bridge.cluster.requests import RequestsElsewhere
from bridge.cluster.sharing import Duty, Sharing
from bridge.kit.outages import Outage
from bridge.kit.sockets.pool import CONNECTED
from bridge.model import Json, StoreError
from bridge.store.connection import Connection
from bridge.store.postgres import nodes, shares
from bridge.store.postgres.engine import PostgresEngine
from bridge.store.postgres.lease import remove_expired
from bridge.store.postgres.notifications import listen, notify
from bridge.store.records import Share
from bridge.store.store import Store
from bridge.tasks import Tasks, at_most

log = structlog.get_logger()

_PAUSE_WHILE_LEAVING = 0.05
# On a node that is full while another has room, a chat that has been idle for this long may go there.
_IDLE_ON_A_FULL_NODE = 5
_BEATS_OF_AN_OUTAGE = 4
_AVOIDED_AFTER_A_FAILURE = 60


class Member(Sharing):
    def __init__(
        self, make_core: Callable[[Peers, Mail], Core], store: Store, engine: PostgresEngine, channels: Channels
    ) -> None:
        peers = Peers(store.database, engine)
        mail = Mail(store.database, engine, peers, channels)
        super().__init__(core := make_core(peers, mail))
        self._database = store.database
        self._engine = engine
        self._peers = peers
        self._mail = mail
        self._channels = channels
        self._between_beats = engine.lease.seconds / nodes.BEATS_PER_LEASE
        self._about = {"version": version("dingbridge"), "started_at": time.time()}
        self._wanted_duties: Sequence[Duty] = ()
        self._problems: Callable[[], list[str]] = list
        self._opened: dict[str, Channel] = {}
        self._connected_here: set[Channel] = set()
        self._nodes: list[nodes.NodeRecord] = []
        self._outages: dict[str, tuple[Outage, ...]] = {}
        self._failed_at: float | None = None
        self._is_started = self._is_leaving = False
        self._beat_now, self._is_listening = asyncio.Event(), asyncio.Event()
        self._tasks, self._heart = Tasks(self._give_up_after), Tasks(self._give_up_after)
        self._mover = ChatMover(store, mail, core)
        self._own = OwnShares(store.database, peers, mail, core, channels, self._take_over)
        self._mirrors = Mirrors(peers, core, self._tasks)
        core.approvals.fetch_elsewhere = RequestsElsewhere(peers, mail, core.approvals, self._tasks).fetch
        peers.on("mail", lambda said: self._own.note_mail(said["share"], is_ours=said["owner"] == peers.run))
        peers.on("shares", lambda _: self._own.may_have_changed.set())
        peers.on("nodes", lambda _: self._beat_now.set())
        self._heart.spawn(self._beat_forever())
        self._tasks.spawn(mail.follow_forever())
        self._tasks.spawn(listen(engine, peers.hear, self._on_listening))

    async def open_channels(self, channels: Sequence[Channel], unrecovered: Collection[str]) -> None:
        """A channel with one connection is connected by the node that gets its share."""
        self._opened |= {channel.name: channel for channel in channels}
        await asyncio.gather(*(self._connect(channel) for channel in channels if not self.is_standby(channel)))
        if self._is_started:
            await self._offer_to_work()

    def is_standby(self, channel: Channel) -> bool:
        is_ours = channel in self._connected_here or self._own.serves(Share(channel.name, WHOLE_CHANNEL))
        return channel.has_one_connection and not is_ours

    def link_of(self, channel: Channel) -> LinkStatus:
        """An outage is a time in which no node was connected."""
        link = LinkStatus(healthy=True, connections=("standby",)) if self.is_standby(channel) else channel.status()
        return replace(link, outages=self._outages.get(channel.name, ()))

    def describe_nodes(self) -> list[Json]:
        return [
            {
                "name": node.name,
                "is_this": node.run == self._peers.run,
                **(self._report() if node.run == self._peers.run else node.presence.report),
                **({"state": "silent"} if node.is_late else {}),
            }
            for node in self._nodes
            if node.presence.report
        ]

    async def start(self, duties: Sequence[Duty], problems: Callable[[], list[str]]) -> None:
        await self._is_listening.wait()
        self._wanted_duties, self._problems, self._is_started = duties, problems, True
        await self._offer_to_work()
        await self._own.look()
        self._tasks.spawn(self._look_forever())
        self._tasks.spawn(self._tidy_forever())

    async def begin_leaving(self) -> None:
        """From here on, each chat goes to another node as soon as it has no turn under way."""
        self._is_leaving = True
        await self._duties.close()
        await self._beat(tells_others=True)
        staying = [node for node in self._nodes if node.presence.channels and not node.is_late]
        heard_elsewhere = {name for node in staying for name in node.presence.report["listening"]}
        channels = [each for each in self._channels.values() if not each.has_one_connection]
        await asyncio.gather(*(each.stop_intake() for each in channels if each.name in heard_elsewhere))

    async def close(self) -> None:
        """Its lease lasts until `leave`."""
        await super().close()
        await self._tasks.close()
        await self._own.close()
        await self._peers.close()

    async def leave(self) -> None:
        """What it still owns goes to the others at once."""

        def leave(db: Connection) -> None:
            nodes.remove_node(db, self._peers.run)
            notify(db, self._engine, "nodes")

        with suppress(StoreError):  # The others then wait for its lease to run out.
            await self._own.delete_read_mail()
            await self._database.write(leave)
        self._engine.give_up()
        await self._heart.close()

    # The heartbeat

    async def until_lost(self) -> str:
        while time_left := self._engine.lease.time_left:
            await asyncio.sleep(min(time_left, self._between_beats))
        self._engine.give_up()
        return self._engine.lease.cause

    def _give_up_after(self, error: BaseException) -> None:
        """A node that lacks one of its tasks would keep its chats and not serve them. So it joins afresh."""
        self._engine.lease.lose(f"a task died of {type(error).__name__}")

    async def _beat_forever(self) -> None:
        while True:
            self._beat_now.clear()
            await asyncio.gather(self._beat(), self._own.delete_read_mail())
            async with at_most(self._between_beats):
                await self._beat_now.wait()

    async def _beat(self, *, tells_others: bool = False) -> None:
        run, presence = self._peers.run, self._presence()

        def beat(db: Connection) -> tuple[list[nodes.NodeRecord], dict[str, tuple[Outage, ...]], set[str]]:
            nodes.announce(db, run, presence)
            if remove_expired(db) or tells_others:
                notify(db, self._engine, "nodes")
            if (given_to := shares.give_out_free_shares(db, run)) - {run}:
                notify(db, self._engine, "shares")
            shortest = self._between_beats * _BEATS_OF_AN_OUTAGE
            outages = nodes.note_listening(db, self._peers.name, presence.report["listening"], shortest)
            return nodes.running_nodes(db), outages, given_to

        before = {node.run: node.name for node in self._nodes}
        self._nodes, self._outages, given_to = await self._database.write(beat)
        self._peers.note_others([node.run for node in self._nodes if node.run != run])
        for gone in before.keys() - {run, *self._peers.others}:
            log.info("node.gone", name=before[gone])
        if run in given_to:
            self._own.may_have_changed.set()

    def _presence(self) -> nodes.Presence:
        takes_work = self._is_started and not self._is_leaving
        channels = [DUTIES.channel, *(name for name in self._channels.enabled if name in self._opened)]
        agents = self.core.agents.values()
        slots = sum(agent.settings.max_turns for agent in agents) or 1
        return nodes.Presence(channels if takes_work else [], slots, self._is_full, self._is_failing(), self._report())

    def _report(self) -> Json:
        lanes = list(self.core.lanes.all())
        problems = self._problems()
        state = "stopping" if self._is_leaving else "unhealthy" if problems else "healthy"
        return self._about | {
            "state": state if self._is_started else "starting",
            "problems": problems,
            "listening": [
                name for name, channel in self._channels.items() if CONNECTED in channel.status().connections
            ],
            "chats": len(self._chats()),
            "running": sum(lane.is_working for lane in lanes),
            "waiting": sum(lane.waiting_count for lane in lanes),
        }

    def _is_failing(self) -> bool:
        """Only a turn shows that an agent works again, so a node with no chats is given another try now and then."""
        states = {agent.bridge.status().state for agent in self.core.agents.values()}
        if states <= {"ready", "starting"}:
            self._failed_at = None
        elif self._failed_at is None or self._chats():
            self._failed_at = time.monotonic()
        return self._failed_at is not None and time.monotonic() - self._failed_at < _AVOIDED_AFTER_A_FAILURE

    @property
    def _is_full(self) -> bool:
        return any(lane.running and lane.running.is_waiting for lane in self.core.lanes.all())

    # Taking shares

    def _on_listening(self) -> None:
        self._is_listening.set()
        self._mirrors.load_again()
        self._own.may_have_changed.set()

    async def _connect(self, channel: Channel) -> None:
        if channel.has_one_connection:
            self._connected_here.add(channel)
        await channel.connect()

    async def _offer_to_work(self) -> None:
        """Work from before a restore, a migration or a disabled channel has no share yet."""
        await self._beat(tells_others=True)
        wanted = {share for share in await self._mover.shares_with_work() if share.channel in self._channels.enabled}
        wanted |= {Share(name, WHOLE_CHANNEL) for name, each in self._opened.items() if each.has_one_connection}

        def ask_for_owners(db: Connection) -> None:
            for share in (DUTIES, *sorted(wanted)):
                shares.owner_of(db, share, self._peers.run)
            notify(db, self._engine, "shares")

        await self._database.write(ask_for_owners)
        self._own.may_have_changed.set()

    async def _look_forever(self) -> None:
        while True:
            async with at_most(self._engine.lease.seconds):
                await self._own.may_have_changed.wait()
            await self._own.look()

    async def _take_over(self, new: Collection[Share]) -> None:
        if self._is_leaving:
            return  # They were given out just before the others knew, and go on untouched.
        running = [share for share in new if share.channel in self._channels]
        await self._mover.take_over(running)
        if any(share.name in (STRANGERS, WHOLE_CHANNEL) for share in running):
            self.core.admission.load()
        for share in running:
            if share.name == WHOLE_CHANNEL and (channel := self._channels[share.channel]) not in self._connected_here:
                self._tasks.spawn(self._connect(channel))
        if DUTIES in new:
            for duty in self._wanted_duties:
                self._duties.spawn(duty())

    # Letting shares go

    def _chats(self) -> list[Owned]:
        return [each for each in self._own.all() if each.share.is_chat]

    async def _tidy_forever(self) -> None:
        while True:
            await asyncio.sleep(_PAUSE_WHILE_LEAVING if self._is_leaving else self._between_beats)
            await self._hand_over_unserved()
            await (self._hand_over_chats() if self._is_leaving else self._drop_idle_chats())

    async def _hand_over_unserved(self) -> None:
        """Those of a channel that a reload has removed here, and those that hold no turn if this node is leaving."""
        unserved = [
            each
            for each in self._own.all()
            if (each.share != DUTIES and each.share.channel not in self._channels)
            or (self._is_leaving and each.share.name in (DUTIES.name, STRANGERS))
        ]

        async def all_of_them() -> list[Owned]:
            return unserved

        if unserved:
            await self._own.let_go(unserved, all_of_them, hands_over=True)
            self._beat_now.set()

    async def _hand_over_chats(self) -> None:
        taken_elsewhere = {name for node in self._nodes for name in node.presence.channels}
        chats = [each for each in self._chats() if each.share.channel in taken_elsewhere]
        quiet = self._mover.quiet_among(chats, may_have_queue=True)
        make_ready = partial(self._mover.make_ready, quiet, hands_over=True)
        if quiet and await self._own.let_go(quiet, make_ready, hands_over=True):
            self._beat_now.set()

    async def _drop_idle_chats(self) -> None:
        """A chat stays for as long as its agent is warm, unless it would wait or fail here and not elsewhere."""
        kept_for = max((agent.settings.session_idle for agent in self.core.agents.values()), default=0)
        working = [node.presence for node in self._nodes if node.presence.channels and not node.presence.is_failing]
        if working and self._is_failing():
            kept_for = 0
        elif self._is_full and not all(each.is_full for each in working):
            kept_for = min(kept_for, _IDLE_ON_A_FULL_NODE)
        quiet = self._mover.quiet_among(self._chats(), may_have_queue=False)
        if idle := [each for each in quiet if time.monotonic() - each.last_busy > kept_for]:
            await self._own.let_go(idle, partial(self._mover.make_ready, idle, hands_over=False), hands_over=False)
            for each in idle:  # One that had to stay is not tried again at once.
                each.last_busy = time.monotonic()
