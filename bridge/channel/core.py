"""Wiring: makes each part of the core, and hands it the parts that it uses."""

from collections.abc import Callable

from bridge.channel.access import Access
from bridge.channel.alerts import Alerts
from bridge.channel.approvals.pending import Approvals
from bridge.channel.commands.decisions import DecisionCommands
from bridge.channel.commands.people import PeopleCommands
from bridge.channel.commands.table import CommandTable
from bridge.channel.commands.turns import TurnCommands
from bridge.channel.console import Console
from bridge.channel.deletion import Deletion
from bridge.channel.fetching.downloads import Downloads
from bridge.channel.outbox.delivery import Delivery
from bridge.channel.outbox.progress import ProgressDisplays
from bridge.channel.prompts.assembly import PromptBuilder
from bridge.channel.reception import Reception
from bridge.channel.recovery import Recovery
from bridge.channel.registries import Agents, Channels, agent_for
from bridge.channel.sessions import SessionOpener
from bridge.channel.settings import CurrentSettings
from bridge.channel.signing import Signer
from bridge.channel.turns.lanes import Lanes
from bridge.channel.turns.recorder import TurnRecorder
from bridge.channel.turns.running import RunningTurn
from bridge.channel.watchers import Watchers
from bridge.store.records import Turn
from bridge.store.store import Store
from bridge.tasks import Tasks


class Core:
    """`on_alert` gets each alert's key and text. `console` is asked for on use, since it is made after the core."""

    def __init__(
        self,
        store: Store,
        channels: Channels,
        agents: Agents,
        settings: CurrentSettings,
        signer: Signer,
        console: Callable[[], Console | None] = lambda: None,
        on_alert: Callable[[str, str], object] = lambda _key, _text: None,
    ) -> None:
        def on_undeliverable(channel: str) -> None:
            self.alerts.alert(f"undeliverable:{channel}", settings().say("alert.undeliverable", name=channel))

        def share_path(conversation_id: int) -> str | None:
            return pages.share_path(conversation_id) if (pages := console()) else None

        def begin(turn: Turn) -> RunningTurn:
            return RunningTurn(
                turn,
                channels[turn.conversation.channel],
                agent_for(turn.conversation, channels, agents),
                settings(),
                sessions=sessions,
                prompts=prompts,
                approvals=approvals,
                recorder=recorder,
                displays=displays,
            )

        self._tasks = tasks = Tasks()
        self.watchers = watchers = Watchers()
        displays = ProgressDisplays(tasks)
        self.delivery = delivery = Delivery(store.outbox, channels, displays, watchers, on_undeliverable, settings)
        self.access = access = Access(store.pairings, channels, delivery, settings)
        self.alerts = Alerts(store.notes("alerts"), channels, access, delivery, on_alert, tasks, settings)
        self.approvals = approvals = Approvals(
            channels, access, delivery, store.turns, store.notes("approvals"), watchers, settings
        )
        self._downloads = downloads = Downloads(store.inbox, channels, watchers, settings)
        sessions = SessionOpener(store.sessions)
        prompts = PromptBuilder(store.turns, store.outbox, downloads, signer, settings)
        recorder = TurnRecorder(store.turns, delivery, channels, watchers, settings)
        self.lanes = lanes = Lanes(channels, access, downloads, recorder, begin, settings)
        decisions = DecisionCommands(approvals, access)
        groups = [
            TurnCommands(lanes, store.turns, channels, agents),
            PeopleCommands(channels, access, delivery, share_path),
            decisions,
        ]
        self.commands = commands = CommandTable(groups, decisions.in_plain_words, channels, access, delivery, settings)
        self.reception = Reception(store.inbox, channels, access, commands, lanes, delivery, watchers, tasks, settings)
        self.recovery = Recovery(store, self.reception, commands, lanes, downloads, delivery, tasks, settings)
        self.deletion = Deletion(store.conversations, store.sessions, lanes, agents, console, watchers, settings)

    async def load(self) -> None:
        await self.access.load()
        await self.alerts.load()
        await self.approvals.load()

    async def flush(self) -> None:
        """Returns when every reply is out, and every sign of progress taken back."""
        await self.delivery.flush()
        await self._tasks.wait()
        await self._downloads.flush()

    async def close(self) -> None:
        await self.lanes.close()
        await self._tasks.close()
        await self._downloads.close()
        await self.delivery.close()
