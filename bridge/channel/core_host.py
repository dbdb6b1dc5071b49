"""The core as adapters and the console see it: the implementation of `Host` and `ConsoleHost`."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from bridge.channel.core import Core
from bridge.channel.host import History, Intake, LiveTurn, Verdict
from bridge.channel.registries import Channels
from bridge.channel.settings import CurrentSettings
from bridge.channel.signing import Signer
from bridge.kit.notes import Notes
from bridge.model import Chat, Envelope, Json, Language, Sender, StoreError
from bridge.settings import ChannelSettings, Limits
from bridge.store.store import Store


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
        self.history: History = store.history
        self._core = core
        self._store = store
        self._channels = channels
        self._settings = settings
        self._status = status

    @property
    def language(self) -> Language:
        return self._settings().language

    @property
    def limits(self) -> Limits:
        return self._settings().limits

    @property
    def state_dir(self) -> Path:
        return self._settings().state_dir

    @property
    def channels(self) -> Mapping[str, ChannelSettings]:
        return {name: channel.settings for name, channel in self._channels.enabled.items()}

    def notes(self, scope: str) -> Notes:
        return self._store.notes(scope)

    def mask(self, text: str) -> str:
        return self._settings().secrets.mask(text)

    def alert(self, key: str, text: str) -> None:
        self._core.alerts.alert(key, text)

    async def receive(self, channel: str, envelope: Envelope) -> Intake:
        return await self._core.reception.receive(channel, envelope)

    def is_command(self, channel: str, envelope: Envelope) -> bool:
        agents_own = self._channels.settings(channel).agent_commands
        return bool(self._core.commands.parse(channel, envelope)) or envelope.starts_with_command(agents_own)

    def stop(self, channel: str, turn_id: int, by: Sender) -> Verdict:
        return self._core.lanes.stop_for(by, channel, turn_id)

    def decide(self, channel: str, ask_id: str, by: Sender, values: Sequence[str]) -> Verdict:
        return self._core.approvals.decide(channel, ask_id, by, values)

    async def move_to_front(self, turn_id: int) -> bool:
        if turn := self._core.lanes.move_to_front(turn_id):
            with suppress(StoreError):  # Only a restart would bring the old order back.
                await self._store.turns.move_to_front(turn_id)
            self._core.watchers.stored(turn.conversation.id)
        return turn is not None

    async def open_conversation(self, channel: str, chat: Chat, sender: Sender) -> int:
        owner = self._channels.settings(channel).owner_of(chat, sender)
        conversation = await self._store.conversations.open(channel, chat, sender, owner)
        self._core.watchers.stored(conversation.id)
        return conversation.id

    async def delete_conversation(self, conversation_id: int) -> bool:
        return await self._core.deletion.delete(conversation_id)

    def live_turn(self, conversation_id: int) -> LiveTurn | None:
        lane = self._core.lanes.get(conversation_id)
        return lane.running if lane and lane.is_working else None

    def watch(self, conversation_id: int | None) -> AbstractContextManager[asyncio.Event]:
        return self._core.watchers.watch(conversation_id)

    async def status(self) -> Json:
        return await self._status()
