"""The channel machinery wired together, and offered to adapters as their `Host`."""

import asyncio
import shutil
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import structlog

from bridge.channel.access import Access
from bridge.channel.approvals.decisions import Decisions
from bridge.channel.approvals.pending import Approvals
from bridge.channel.command_line import Command, parse_command
from bridge.channel.fetching.downloads import Downloads
from bridge.channel.host import Intake, LiveTurn, Verdict
from bridge.channel.intake.commands import Commands
from bridge.channel.intake.reception import Reception
from bridge.channel.outbox.alerts import Alerts
from bridge.channel.outbox.delivery import Delivery
from bridge.channel.shared import Shared, owner_of
from bridge.channel.signing import Signer
from bridge.channel.turns.lanes import Lanes
from bridge.channel.turns.runner import Runner
from bridge.media.workspace import remove_copies
from bridge.model import Chat, Envelope, Json, Language, Sender, TurnState, conversation_key
from bridge.settings import ChannelSettings, Limits
from bridge.store.history import History
from bridge.store.notes import Notes
from bridge.tasks import Tasks

log = structlog.get_logger()

_STALE_AFTER = 3600
CONVERSATION_FOLDERS = ("media", "uploads")


class Hub:
    def __init__(self, shared: Shared, status: Callable[[], Awaitable[Json]]) -> None:
        self.shared = shared
        self.status = status
        self._tasks = Tasks()
        self.delivery = Delivery(shared, self._delivery_trouble)
        self.access = Access(shared, self.delivery)
        self.alerts = Alerts(shared, self.delivery, self._tasks)
        self._approvals = Approvals(shared, self.access, self.delivery)
        self._downloads = Downloads(shared)
        runner = Runner(shared, self.delivery, self._downloads, self._approvals, self._tasks)
        self.lanes = Lanes(shared, self.access, self._downloads, runner)
        self._commands = Commands(shared, self.delivery, self.lanes, Decisions(shared, self._approvals))
        self.reception = Reception(shared, self.access, self.delivery, self.lanes, self._commands, self._tasks)

    async def load(self) -> None:
        await self.access.load()
        await self.alerts.load()
        await self._approvals.load()

    async def resume(self, channels: Collection[str]) -> None:
        """Picks up what an earlier process left of these channels. Call it before they connect."""
        store = self.shared.store
        replies = await store.outbox.pending(channels)
        turns = await store.turns.unfinished(channels)
        commands = await store.inbox.unhandled_commands(channels)
        unfetched = await store.inbox.unfetched(channels)
        for parcel in self.delivery.send(replies):
            parcel.is_withdrawn = parcel.outgoing.reply.ask is not None  # A request does not outlive its process.
        restored_at = (await store.notes("bridge").all()).get("restored_at", 0)
        stale_before = time.time() - _STALE_AFTER
        for turn in turns:
            is_queued = turn.state is TurnState.QUEUED
            if turn.queued_at < restored_at:
                self.lanes.end_unrun(turn, "restored")
            elif is_queued and turn.queued_at < stale_before:
                self.lanes.end_unrun(turn, "stale")
            elif is_queued and turn.was_preparing:
                self.lanes.end_unrun(turn, "unpreparable")
            else:
                self.lanes.submit(turn)
        for recorded in unfetched:
            self._downloads.start(recorded.conversation.channel, recorded.conversation.id, recorded.message)
        for recorded in commands:
            if recorded.declined:
                self._tasks.spawn(self.reception.decline(recorded))
                continue
            # Plain words that settled a request: it went with the old process, and no later one is open yet.
            command = parse_command(recorded.message.envelope) or Command("deny")
            is_current = recorded.message.received_at > max(restored_at, stale_before)
            self._tasks.spawn(self._commands.run(command if is_current else Command("dropped"), recorded))
        if replies or turns:
            log.info("bridge.resumed", turns=len(turns), replies=len(replies))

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

    def _delivery_trouble(self, channel: str) -> None:
        self.alert(f"undeliverable:{channel}", self.shared.say("alert.undeliverable", name=channel))

    # The Host protocol

    @property
    def language(self) -> Language:
        return self.shared.language

    @property
    def limits(self) -> Limits:
        return self.shared.limits

    @property
    def state_dir(self) -> Path:
        return self.shared.state_dir

    @property
    def channels(self) -> Mapping[str, ChannelSettings]:
        return {
            name: channel.settings for name, channel in self.shared.channels.items() if name not in self.shared.retired
        }

    @property
    def history(self) -> History:
        return self.shared.store.history

    @property
    def signer(self) -> Signer:
        return self.shared.signer

    def notes(self, scope: str) -> Notes:
        return self.shared.store.notes(scope)

    async def receive(self, channel: str, envelope: Envelope) -> Intake:
        return await self.reception.receive(channel, envelope)

    async def open_conversation(self, channel: str, chat: Chat, sender: Sender) -> int:
        owner = owner_of(self.shared.settings(channel), Envelope("", chat, sender))
        conversation = await self.shared.store.conversations.open(channel, chat, sender, owner)
        self.shared.watchers.stored(conversation.id)
        return conversation.id

    async def delete_conversation(self, conversation_id: int) -> bool:
        # From here on, the chat's messages join a new conversation.
        await self.shared.store.conversations.close(conversation_id)
        self.lanes.stop(self.lanes.lane(conversation_id).turns, "deleted")
        conversation = await self.shared.store.conversations.delete(conversation_id)
        self.lanes.stop(self.lanes.lane(conversation_id).turns, "deleted")
        if not conversation:
            return False
        await asyncio.to_thread(self.remove_files, conversation_id, conversation.workspace)
        log.info("conversation.deleted", channel=conversation.channel, conversation=conversation_key(conversation_id))
        self.shared.watchers.stored(conversation_id)
        return True

    def remove_files(self, conversation_id: int, workspace: str | None = None) -> None:
        key = conversation_key(conversation_id)
        workspaces = {workspace, *(agent.settings.cwd for agent in list(self.shared.agents.values()))}
        for folder in filter(None, workspaces):
            try:
                remove_copies(Path(folder), key)
            except OSError as error:
                log.warning("media.copies_not_removed", conversation=key, detail=error.strerror)
        for name in CONVERSATION_FOLDERS:
            shutil.rmtree(self.state_dir / name / key, ignore_errors=True)

    def stop(self, channel: str, turn_id: int, by: Sender) -> Verdict:
        turn = self.lanes.find(turn_id)
        if not turn or turn.conversation.channel != channel:
            return "gone"
        if not self.lanes.may_stop(turn, by):
            return "forbidden"
        self.lanes.stop([turn], "stopped")
        return "done"

    def decide(self, channel: str, ask_id: str, by: Sender, values: Sequence[str]) -> Verdict:
        return self._approvals.decide(channel, ask_id, by, values)

    async def move_to_front(self, turn_id: int) -> bool:
        return await self.lanes.move_to_front(turn_id)

    def live_turn(self, conversation_id: int) -> LiveTurn | None:
        active = self.lanes.lane(conversation_id).active
        return active if active and not active.is_committed and not active.is_waiting else None

    def watch(self, conversation_id: int | None) -> AbstractContextManager[asyncio.Event]:
        return self.shared.watchers.watch(conversation_id)

    def mask(self, text: str) -> str:
        return self.shared.secrets.mask(text)

    def alert(self, key: str, text: str) -> None:
        self.alerts.alert(key, text)
