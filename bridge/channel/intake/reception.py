"""The way in: admit, record, and only then act."""

import asyncio
import time
from dataclasses import replace
from functools import partial

import structlog

from bridge.channel.access import Access
from bridge.channel.command_line import Command
from bridge.channel.fetching.spool import spool_shorthand
from bridge.channel.host import Intake, NotRecorded
from bridge.channel.intake.commands import Commands
from bridge.channel.outbox.delivery import Delivery
from bridge.channel.outbox.replies import Addressee
from bridge.channel.prompts.addresses import without_address_lines
from bridge.channel.shared import Shared, owner_of
from bridge.channel.turns.lanes import Lanes
from bridge.model import Envelope, conversation_key, only_words, turn_reference
from bridge.store.database import StoreError
from bridge.store.inbox import Arrival, Recorded
from bridge.tasks import Tasks

log = structlog.get_logger()

_TITLE_CHARACTERS = 80
_BURST_SECONDS = 30


class Reception:
    def __init__(
        self, shared: Shared, access: Access, delivery: Delivery, lanes: Lanes, commands: Commands, tasks: Tasks
    ) -> None:
        self._shared = shared
        self._access = access
        self._delivery = delivery
        self._lanes = lanes
        self._commands = commands
        self._tasks = tasks
        self._in_order = asyncio.Lock()
        self._told: dict[tuple[str, ...], float] = {}
        self.last_message_at: dict[str, float] = {}

    async def receive(self, channel: str, envelope: Envelope) -> Intake:
        with structlog.contextvars.bound_contextvars(channel=channel, message_id=envelope.message_id):
            self.last_message_at[channel] = time.time()
            if stranger := self._access.stranger(channel, envelope):
                await self._access.refuse(channel, envelope, stranger)
                return Intake("refused")
            try:
                recorded = await self._record(channel, envelope)
            except Exception as error:
                is_known = isinstance(error, StoreError | OSError)
                log.error("message.not_recorded", detail=str(error) if is_known else "", exc_info=not is_known)
                sender = Addressee.of(self._shared.channels[channel], envelope)
                if self._starts_burst(channel, envelope, "not_recorded"):
                    self._delivery.send_unstored(channel, None, sender.notice(self._shared.say("not_recorded")))
                raise NotRecorded(str(error)) from error
        if not recorded:
            return Intake("duplicate")
        if recorded.turn:
            return Intake("queued", recorded.conversation.id, recorded.turn.id)
        return Intake("declined" if recorded.declined else "command", recorded.conversation.id)

    async def _record(self, channel: str, envelope: Envelope) -> Recorded | None:
        async with self._in_order:
            if envelope.image_base64 and envelope.image_mime_type:
                envelope = await asyncio.to_thread(spool_shorthand, envelope, self._shared.state_dir)
            elif envelope.image_base64 or envelope.image_mime_type:
                envelope = replace(envelope, image_base64=None, image_mime_type=None)
            command = await self._commands.recognise(channel, envelope)
            written = self._shared.store.inbox.record(self._arrival(channel, envelope, command))
        # A callback, so that what was recorded is acted on, in order, even if the adapter has stopped waiting.
        written.add_done_callback(partial(self._act, command))
        return await asyncio.shield(written)

    def _arrival(self, name: str, envelope: Envelope, command: Command | None) -> Arrival:
        shared, channel = self._shared, self._shared.channels[name]
        return Arrival(
            name,
            channel.settings.identity or name,
            owner_of(channel.settings, envelope),
            envelope,
            title=" ".join(without_address_lines(envelope.text[:4000]).split())[:_TITLE_CHARACTERS],
            caps=shared.caps(name),
            is_command=command is not None,
            ends_conversation=command == Command("new"),
            declined=_reason_to_decline(envelope),
        )

    def _act(self, command: Command | None, written: asyncio.Future[Recorded | None]) -> None:
        if written.exception():
            return
        if recorded := written.result():
            self._tasks.spawn(self._dispatch(recorded, command))
        else:
            log.info("message.duplicate")

    async def _dispatch(self, recorded: Recorded, command: Command | None) -> None:
        conversation, turn, envelope = recorded.conversation, recorded.turn, recorded.message.envelope
        structlog.contextvars.bind_contextvars(conversation=conversation_key(conversation.id))
        self._shared.watchers.stored(conversation.id)
        if turn:
            log.info("message.received", turn=turn_reference(turn.id), attachments=len(turn.attachments))
            self._lanes.submit(turn, steers=self._shared.settings(conversation.channel).busy == "steer")
        elif recorded.declined:
            log.info("message.declined", reason=recorded.declined, type=envelope.unsupported[:40])
            await self.decline(recorded)
        elif command:
            await self._commands.run(command, recorded)

    async def decline(self, recorded: Recorded) -> None:
        channel, envelope, reason = recorded.conversation.channel, recorded.message.envelope, recorded.declined
        is_told = reason in ("unsupported", "empty") or self._starts_burst(channel, envelope, reason)
        sender = Addressee.of(self._shared.channels[channel], envelope)
        replies = sender.notice(self._shared.say(f"declined.{reason}")) if is_told else []
        await self._delivery.post(channel, recorded.conversation.id, replies, answering=recorded.message.id)

    def _starts_burst(self, channel: str, envelope: Envelope, reason: str) -> bool:
        """Whether this person has not just been told the same. One notice covers a burst of messages."""
        now, key = time.monotonic(), (channel, envelope.chat.id, envelope.sender.id, reason)
        self._told = {key: at for key, at in self._told.items() if now - at < _BURST_SECONDS}
        is_first = key not in self._told
        self._told.setdefault(key, now)
        return is_first


def _reason_to_decline(envelope: Envelope) -> str:
    if envelope.withheld:
        return "withheld"
    if envelope.unsupported:
        return "unsupported"
    return "" if envelope.text or not only_words(envelope.content) else "empty"
