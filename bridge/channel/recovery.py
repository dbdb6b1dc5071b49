"""Picking up what an earlier process, or another node, left unfinished."""

import time

import structlog

from bridge.channel.commands.table import CommandTable, ParsedCommand
from bridge.channel.fetching.downloads import Downloads
from bridge.channel.outbox.delivery import Delivery
from bridge.channel.reception import Reception
from bridge.channel.settings import CurrentSettings
from bridge.channel.turns.lanes import Lanes
from bridge.model import Outcome, TurnState
from bridge.store.inbox import Recorded
from bridge.store.records import Turn, Wanted
from bridge.store.store import Store
from bridge.tasks import Tasks
from bridge.texts import local_time

log = structlog.get_logger()

STALE_AFTER = 3600


class Recovery:
    def __init__(
        self,
        store: Store,
        reception: Reception,
        commands: CommandTable,
        lanes: Lanes,
        downloads: Downloads,
        delivery: Delivery,
        tasks: Tasks,
        settings: CurrentSettings,
    ) -> None:
        self._store = store
        self._reception = reception
        self._commands = commands
        self._lanes = lanes
        self._downloads = downloads
        self._delivery = delivery
        self._tasks = tasks
        self._settings = settings

    async def resume(self, wanted: Wanted) -> None:
        """Call it before those chats get any new message."""
        store = self._store
        restored_at = (await store.notes("bridge").all()).get("restored_at", 0)
        replies = await store.outbox.pending(wanted)
        turns = await store.turns.unfinished(wanted)
        unhandled = await store.inbox.unhandled(wanted)
        unfetched = await store.inbox.unfetched(wanted)
        for pending in self._delivery.send(replies):
            if pending.outgoing.reply.ask:  # A request does not outlive its process.
                pending.withdraw()
        dropped: dict[Outcome, list[Turn]] = {}
        for turn in turns:
            if outcome := _reason_not_to_run(turn, restored_at):
                dropped.setdefault(outcome, []).append(turn)
            else:
                self._lanes.submit(turn)
        for outcome, unrun in dropped.items():
            self._lanes.end_without_running(unrun, outcome)
        for recorded in unfetched:
            self._downloads.start(recorded.conversation, recorded.message)
        for recorded in unhandled:
            self._tasks.spawn(self._handle(recorded, restored_at))
        if replies or turns:
            log.info("bridge.resumed", turns=len(turns), replies=len(replies))

    async def _handle(self, recorded: Recorded, restored_at: float) -> None:
        conversation, message = recorded.conversation, recorded.message
        # What does not parse was a reply in plain words. Its request has gone, and the handler says so.
        channel, envelope = conversation.channel, message.envelope
        typed = self._commands.parse(channel, envelope) or ParsedCommand(channel, envelope, "deny")
        if recorded.declined:
            await self._reception.tell_of_declined(recorded)
        elif message.received_at < max(restored_at, time.time() - STALE_AFTER):
            text = self._settings().say("command_dropped", time=local_time(message.received_at))
            await self._commands.reply(conversation, message, text)
        elif self._commands.command_of(typed).is_repeatable:
            await self._commands.run(typed, conversation, message)
        else:
            await self._commands.reply(conversation, message, self._settings().say("command_unsure", name=typed.name))


def _reason_not_to_run(turn: Turn, restored_at: float) -> Outcome | None:
    if turn.queued_at < restored_at:
        return Outcome.RESTORED
    if turn.state is TurnState.RUNNING:
        return None
    if time.time() - turn.queued_at > STALE_AFTER:
        return Outcome.STALE
    return Outcome.UNPREPARABLE if turn.was_preparing else None
