"""Wiring: makes each part of the core, and hands it the parts that it uses."""

from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from bridge.agents.tools.host import ToolHost
from bridge.channel.access import Access
from bridge.channel.admission import Admission
from bridge.channel.agent_tools import AgentTools, in_running_turn
from bridge.channel.alerts import Alerts
from bridge.channel.approvals.pending import Approvals
from bridge.channel.commands.conversations import ConversationCommands
from bridge.channel.commands.decisions import DecisionCommands
from bridge.channel.commands.people import PeopleCommands
from bridge.channel.commands.table import CommandTable
from bridge.channel.commands.turns import TurnCommands
from bridge.channel.commands.usage import UsageCommands
from bridge.channel.commands.workspace import WorkspaceCommands
from bridge.channel.console import Console
from bridge.channel.deletion import Deletion
from bridge.channel.fetching.downloads import Downloads
from bridge.channel.outbox.delivery import Delivery, OtherOutboxes
from bridge.channel.outbox.progress import ProgressDisplays
from bridge.channel.prompts.assembly import PromptBuilder
from bridge.channel.reception import OtherReceptions, Reception
from bridge.channel.recovery import Recovery
from bridge.channel.registries import Agents, Channels, RunningAgent, agent_of
from bridge.channel.schedules.commands import ScheduleCommands
from bridge.channel.schedules.scheduler import Scheduler
from bridge.channel.schedules.schedules import Schedules
from bridge.channel.schedules.tools import ScheduleTools
from bridge.channel.sessions import SessionOpener
from bridge.channel.settings import CurrentSettings
from bridge.channel.signing import Signer
from bridge.channel.triggers.follow_ups import QuotesAndFollowUps
from bridge.channel.triggers.starting import Triggers
from bridge.channel.turns.lanes import Lanes
from bridge.channel.turns.preparation import Preparer
from bridge.channel.turns.recorder import TurnRecorder
from bridge.channel.turns.running import Events, RunningTurn
from bridge.channel.turns.unprompted import UnpromptedTurns
from bridge.channel.watchers import Watchers
from bridge.channel.workspaces import WorkspaceNews
from bridge.kit.nodes import Nodes
from bridge.model import StoreError
from bridge.store.records import Turn
from bridge.store.store import Store
from bridge.tasks import Tasks


class Elsewhere(OtherReceptions, OtherOutboxes, Protocol):
    pass


class Core:
    """`on_alert` gets each alert's key and text. `console` is asked for on use, since it is made after the core.

    `nodes` and `elsewhere` are given only when the bridge runs as several nodes.
    """

    def __init__(
        self,
        store: Store,
        channels: Channels,
        agents: Agents,
        settings: CurrentSettings,
        signer: Signer,
        console: Callable[[], Console | None] = lambda: None,
        on_alert: Callable[[str, str], object] = lambda _key, _text: None,
        nodes: Nodes | None = None,
        elsewhere: Elsewhere | None = None,
    ) -> None:
        def on_undeliverable(channel: str) -> None:
            self.alerts.alert(f"undeliverable:{channel}", settings().say("alert.undeliverable", name=channel))

        def share_path(conversation_id: int) -> str | None:
            return pages.share_path(conversation_id) if (pages := console()) else None

        def begin(turn: Turn) -> RunningTurn | None:
            return follow(turn, agent, None) if (agent := agent_of(turn, channels, agents)) else None

        def follow(turn: Turn, agent: RunningAgent, unprompted: Events | None) -> RunningTurn:
            return RunningTurn(
                turn,
                channels[turn.conversation.channel],
                agent,
                settings(),
                unprompted,
                preparer=preparer,
                approvals=approvals,
                remembered=store.requests,
                recorder=recorder,
                displays=displays,
            )

        async def warm_up(turn: Turn) -> None:
            if agent := agent_of(turn, channels, agents):
                await preparer.warm_up(turn, agent)

        self.agents = agents
        self.nodes = nodes = nodes or Nodes()
        self._tasks = tasks = Tasks()
        self.watchers = watchers = Watchers()
        displays = ProgressDisplays(tasks)
        self.delivery = delivery = Delivery(
            store.outbox, channels, displays, watchers, on_undeliverable, settings, elsewhere
        )
        self.access = access = Access(store.pairings, channels)
        self.admission = admission = Admission(access, channels, delivery, settings)
        self.alerts = Alerts(store.notes("alerts"), channels, access, delivery, on_alert, tasks, settings, nodes.name)
        self.approvals = approvals = Approvals(
            channels, access, delivery, store.turns, store.notes("approvals"), watchers, settings
        )
        self._downloads = downloads = Downloads(store.inbox, channels, watchers, settings)
        self.schedules = schedules = Schedules(store.schedules, channels, access, delivery, settings)
        tools = [*AgentTools(store.turns, delivery).all(), *ScheduleTools(schedules).all()]
        self._tools = ToolHost([in_running_turn(tool, lambda: lanes) for tool in tools])
        sessions = SessionOpener(store.sessions, self._tools.server_for)
        quotes = QuotesAndFollowUps(store.quoted, store.triggers)
        prompts = PromptBuilder(store.turns, store.history, quotes, downloads, signer, settings)
        recorder = TurnRecorder(store.turns, downloads, delivery, channels, watchers, settings)
        news = WorkspaceNews(store.notes("workspace_news"), tasks)
        preparer = Preparer(sessions, prompts, news, recorder)
        self.lanes = lanes = Lanes(channels, access, downloads, recorder, begin, warm_up, settings)
        self.unprompted = UnpromptedTurns(store.turns, lanes, access, follow, tasks)
        decisions = DecisionCommands(approvals, access, store.requests, channels)
        groups = [
            TurnCommands(lanes, store.turns, channels, agents, store.sessions, nodes, settings),
            WorkspaceCommands(channels, agents, news, store.history, delivery),
            ConversationCommands(store.conversations, sessions, channels, agents),
            ScheduleCommands(schedules, channels),
            UsageCommands(store.usage),
            PeopleCommands(channels, access, admission, delivery, share_path),
            decisions,
        ]
        self.commands = commands = CommandTable(groups, decisions.in_plain_words, channels, access, delivery, settings)
        self.reception = Reception(
            store.inbox, channels, access, admission, commands, lanes, delivery, watchers, tasks, settings, elsewhere
        )
        self.triggers = Triggers(store.triggers, channels, self.reception.receive, settings)
        self.scheduler = Scheduler(schedules, self.triggers, store.triggers, store.notes("bridge"))
        self.recovery = Recovery(store, self.reception, commands, lanes, downloads, delivery, tasks, settings)
        self.deletion = Deletion(
            store.conversations, store.sessions, lanes, agents, console, self._tools.forget, watchers, settings, nodes
        )

    async def load(self) -> None:
        await self.access.load()
        self.admission.load()
        await self.alerts.load()
        await self.approvals.load()
        await self.scheduler.load()

    async def after_configuring(self) -> None:
        """Call it once a start or a reload has made the channels match the config."""
        self.triggers.note_channels_ready()
        await self.drop_revoked()
        self.schedules.changed.set()

    async def drop_revoked(self) -> None:
        self.lanes.drop_revoked()
        with suppress(StoreError):  # Each schedule is checked again when it is due.
            await self.schedules.end_revoked()

    async def flush(self) -> None:
        """Returns when every reply is out, and every sign of progress taken back."""
        await self.delivery.flush()
        await self._tasks.wait()
        await self._downloads.flush()

    async def close(self) -> None:
        await self.lanes.close()
        await self._tools.close()
        await self.admission.close()
        await self._tasks.close()
        await self._downloads.close()
        await self.delivery.close()
