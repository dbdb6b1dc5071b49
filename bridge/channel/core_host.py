"""The core as adapters and the console see it: the implementation of `Host` and `ConsoleHost`."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from datetime import date
from pathlib import Path

from bridge.channel.console import NoDiff, ShownTurn
from bridge.channel.core import Core
from bridge.channel.host import History, Intake, Verdict
from bridge.channel.registries import Channels
from bridge.channel.settings import CurrentSettings
from bridge.channel.signing import Signer
from bridge.channel.turns_anywhere import TurnsAnywhere
from bridge.channel.workspaces import explain_error
from bridge.kit.notes import Notes
from bridge.model import Chat, Envelope, Json, Language, ScheduleSummary, Sender, StoreError
from bridge.settings import ChannelSettings, Limits
from bridge.store.pairings import Pairing
from bridge.store.store import Store
from bridge.store.usage import UsageRow
from bridge.workspaces.changes import Diff
from bridge.workspaces.errors import Reason, WorkspaceError
from bridge.workspaces.inventory import Summary, list_workspaces
from bridge.workspaces.layout import WORKSPACES, Layout
from bridge.workspaces.record import load


class CoreHost:
    def __init__(
        self,
        core: Core,
        store: Store,
        channels: Channels,
        settings: CurrentSettings,
        signer: Signer,
        status: Callable[[], Awaitable[Json]],
    ) -> None:
        self.signer = signer
        self.nodes = core.nodes
        self.history: History = store.history
        self._core = core
        self._store = store
        self._channels = channels
        self._settings = settings
        self._status = status
        self._turns = TurnsAnywhere(core, store.turns, channels)
        self._last_message_before_start: dict[str, float | None] = {}

    @property
    def language(self) -> Language:
        return self._settings().language

    @property
    def limits(self) -> Limits:
        return self._settings().limits

    @property
    def state_dir(self) -> Path:
        return self._settings().files_dir

    @property
    def channels(self) -> Mapping[str, ChannelSettings]:
        return {name: channel.settings for name, channel in self._channels.enabled.items()}

    @property
    def public_url(self) -> str | None:
        return self._settings().public_url

    @property
    def server_folders(self) -> Sequence[Path]:
        projects = (agent.settings.cwd for agent in self._core.agents.values())
        return [self.state_dir, Path.home(), *filter(None, projects)]

    def notes(self, scope: str) -> Notes:
        return self._store.notes(scope)

    def mask(self, text: str) -> str:
        return self._settings().secrets.mask(text)

    def alert(self, key: str, text: str) -> None:
        self._core.alerts.alert(key, text)

    async def receive(self, channel: str, envelope: Envelope) -> Intake:
        return await self._core.reception.receive(channel, envelope)

    def admits(self, channel: str, envelope: Envelope) -> bool:
        return not self._core.access.stranger(channel, envelope)

    def is_command(self, channel: str, envelope: Envelope) -> bool:
        agents_own = self._channels.settings(channel).agent_commands
        return bool(self._core.commands.parse(channel, envelope)) or envelope.starts_with_command(agents_own)

    def stop(self, channel: str, turn_id: int, by: Sender) -> Verdict:
        return self._core.lanes.stop_for(by, channel, turn_id)

    def decide(self, channel: str, ask_id: str, by: Sender, values: Sequence[str]) -> Verdict:
        return self._turns.decide_here(channel, ask_id, by, values)

    async def move_to_front(self, turn_id: int) -> bool:
        return await self._turns.move_to_front(turn_id)

    async def stop_anywhere(self, channel: str, turn_id: int, by: Sender) -> Verdict:
        return await self._turns.stop(channel, turn_id, by)

    async def decide_anywhere(self, channel: str, ask_id: str, by: Sender, values: Sequence[str]) -> Verdict:
        return await self._turns.decide(channel, ask_id, by, values)

    async def open_conversation(self, channel: str, chat: Chat, sender: Sender) -> int:
        owner = self._channels.settings(channel).owner_of(chat, sender)
        conversation = await self._store.conversations.open(channel, chat, sender, owner)
        self._core.watchers.stored(conversation.id)
        return conversation.id

    async def delete_conversation(self, conversation_id: int) -> bool:
        return await self._core.deletion.delete(conversation_id)

    async def live_turn(self, conversation_id: int, *, with_text: bool = True) -> ShownTurn | None:
        return await self._turns.live(conversation_id, with_text=with_text)

    async def asking_turns(self) -> dict[int, int]:
        return await self._turns.asking()

    def watch(self, conversation_id: int | None) -> AbstractContextManager[asyncio.Event]:
        return self._core.watchers.watch(conversation_id)

    async def status(self) -> Json:
        report, stored = await self._status(), self._last_message_before_start
        for name, channel in report["channels"].items():
            if not channel["last_message_at"] and name not in stored:
                with suppress(StoreError):  # The report names the damage.
                    stored[name] = await self._store.history.last_message_at(name)
            channel["last_message_at"] = channel["last_message_at"] or stored.get(name)
        return report

    async def usage(self, first_day: date, by: Sequence[str]) -> list[UsageRow]:
        return await self._store.usage.sums(first_day, by)

    def access_requests(self) -> list[Pairing]:
        requests = (each for each in self._core.access.pairings() if not each.approved_at)
        return sorted(requests, key=lambda each: each.requested_at, reverse=True)

    async def admit(self, channel: str, code: str, *, with_members: bool) -> bool:
        return bool(await self._core.admission.admit(code, extra="members" if with_members else "", channel=channel))

    def schedules(self) -> list[ScheduleSummary]:
        return self._core.schedules.all()

    async def cancel_schedule(self, schedule_id: int) -> bool:
        return await self._core.schedules.cancel(schedule_id)

    async def workspaces(self) -> list[Summary]:
        return await list_workspaces(self.state_dir / WORKSPACES)

    async def diff(self, key: str) -> Diff | None:
        try:
            diff = await self._unmasked_diff(key)
        except WorkspaceError as error:
            raise NoDiff(explain_error(error, self._settings())) from None
        if not diff or not diff.patch:
            return diff
        return replace(diff, patch=await asyncio.to_thread(self._settings().secrets.mask_bytes, diff.patch))

    async def _unmasked_diff(self, key: str) -> Diff | None:
        record = await asyncio.to_thread(load, Layout(self.state_dir / WORKSPACES, key))
        if not record or not (agent := self._core.agents.get(record.agent)):
            return None
        if not agent.workspaces or not agent.has_private_workspaces:
            raise WorkspaceError(Reason.SHARED)
        # Asking one that is not set up yet would run its setup.
        return await agent.workspaces.get(record.owner).diff() if record.set_up else Diff((), b"")
