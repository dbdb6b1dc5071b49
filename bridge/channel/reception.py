"""The way in: admit, record, and only then act."""

import asyncio
import time
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Protocol
from weakref import WeakValueDictionary

import structlog

from bridge.addresses import without_address_lines
from bridge.channel.access import Access, Stranger
from bridge.channel.admission import Admission
from bridge.channel.commands.table import CommandTable, ParsedCommand
from bridge.channel.fetching.spool import spool_shorthand
from bridge.channel.host import Intake, NotRecorded
from bridge.channel.outbox.delivery import Delivery
from bridge.channel.outbox.replies import Addressee
from bridge.channel.registries import Channels
from bridge.channel.settings import CurrentSettings
from bridge.channel.turns.lanes import Lanes
from bridge.channel.watchers import Watchers
from bridge.model import Envelope, StoreError, conversation_key, only_words, turn_reference
from bridge.store.connection import Unwritable
from bridge.store.inbox import Arrival, Inbox, Recorded
from bridge.store.turns import Caps
from bridge.tasks import Tasks

log = structlog.get_logger()

_TITLE_CHARACTERS = 80
_BURST_SECONDS = 30
# The acknowledgement waits meanwhile, and platforms allow that only a few seconds.
_LONGEST_WAIT_FOR_A_COMMAND = 2


class OtherReceptions(Protocol):
    """The way to the node that owns a message's chat, which may be this one. Its calls raise `StoreError`."""

    async def pass_message(self, channel: str, envelope: Envelope) -> Intake: ...

    async def pass_refusal(self, channel: str, envelope: Envelope) -> None: ...


class Reception:
    def __init__(
        self,
        inbox: Inbox,
        channels: Channels,
        access: Access,
        admission: Admission,
        commands: CommandTable,
        lanes: Lanes,
        delivery: Delivery,
        watchers: Watchers,
        tasks: Tasks,
        settings: CurrentSettings,
        elsewhere: OtherReceptions | None = None,
    ) -> None:
        self._elsewhere = elsewhere
        self.last_message_at: dict[str, float] = {}
        self._inbox = inbox
        self._channels = channels
        self._access = access
        self._admission = admission
        self._commands = commands
        self._lanes = lanes
        self._delivery = delivery
        self._watchers = watchers
        self._tasks = tasks
        self._settings = settings
        self._in_order: WeakValueDictionary[tuple[str, str, str], asyncio.Lock] = WeakValueDictionary()
        self._told_at: dict[tuple[str, str, str], tuple[str, float]] = {}

    async def receive(self, channel: str, envelope: Envelope) -> Intake:
        if not envelope.trigger:  # A schedule must not make a dead connection look alive.
            self.last_message_at[channel] = time.time()
        if not self._elsewhere:
            return await self.receive_here(channel, envelope)
        with _logged_as(channel, envelope):
            try:
                if await self._stranger(channel, envelope):
                    await self._elsewhere.pass_refusal(channel, self._without_content(channel, envelope))
                    return Intake("refused")
                return await self._elsewhere.pass_message(channel, envelope)
            except Exception as error:
                raise self._not_recorded(channel, envelope, error) from None

    async def receive_here(self, channel: str, envelope: Envelope, *, is_stale: bool = False) -> Intake:
        """For a message whose chat this node owns. One that `is_stale` has waited too long for a node to run it."""
        if await self._refuse_if_stranger(channel, envelope):
            return Intake("refused")
        with _logged_as(channel, envelope):
            # In a task of its own, so that what is recorded is acted on even if the adapter stops waiting.
            intake = await asyncio.shield(self._tasks.spawn(self._take_in(channel, envelope, is_stale)))
        if isinstance(intake, NotRecorded):
            raise intake
        return intake

    async def refuse_here(self, channel: str, envelope: Envelope) -> None:
        """For a message that another node took for a stranger's, and whose content it has therefore dropped."""
        if not await self._refuse_if_stranger(channel, envelope):
            with _logged_as(channel, envelope):
                self._not_recorded(channel, envelope, StoreError("another node does not admit its sender yet"))

    async def _refuse_if_stranger(self, channel: str, envelope: Envelope) -> bool:
        if stranger := await self._stranger(channel, envelope):
            with _logged_as(channel, envelope):
                await self._admission.refuse(
                    channel, envelope, stranger, asks_for_id=self._asks_for_id(channel, envelope)
                )
        return stranger is not None

    async def _stranger(self, channel: str, envelope: Envelope) -> Stranger | None:
        if self._elsewhere and self._access.stranger(channel, envelope):
            await self._access.load()  # Another node may have admitted them a moment ago.
        return self._access.stranger(channel, envelope)

    def _asks_for_id(self, channel: str, envelope: Envelope) -> bool:
        return bool((typed := self._commands.parse(channel, envelope)) and typed.name == "whoami")

    def _without_content(self, channel: str, envelope: Envelope) -> Envelope:
        """What a stranger writes is never stored."""
        parts = ("/whoami",) if self._asks_for_id(channel, envelope) else ()
        return Envelope(envelope.message_id, envelope.chat, envelope.sender, parts, route=envelope.route)

    async def _take_in(self, channel: str, envelope: Envelope, is_stale: bool) -> Intake | NotRecorded:
        """The messages of one conversation are recorded and queued one at a time, in the order that they came."""
        owner = self._channels.settings(channel).owner_of(envelope.chat, envelope.sender)
        async with self._in_order.setdefault((channel, envelope.chat.id, owner), asyncio.Lock()):
            try:
                envelope = await self._with_inline_picture_on_disk(envelope)
                typed = None if envelope.trigger or is_stale else await self._commands.recognise(channel, envelope)
                arrival = self._arrival(channel, owner, envelope, typed)
                recorded = await self._inbox.record(replace(arrival, declined="stale") if is_stale else arrival)
            except Exception as error:
                if self._elsewhere and isinstance(error, Unwritable):
                    raise  # It is still in the mail, where the chat's next owner finds it.
                return self._not_recorded(channel, envelope, error)
            if isinstance(recorded, Recorded):
                intake = self._act_on(recorded)
                if typed and typed.name == "hint":
                    self._lanes.note_told_of_queue(recorded.conversation.id, envelope.sender.id)
                if typed and (not recorded.declined or (typed.is_also_prompt and typed.name != "hint")):
                    running = self._tasks.spawn(self._commands.run(typed, recorded.conversation, recorded.message))
                    if self._commands.command_of(typed).in_order:
                        await asyncio.wait([running], timeout=_LONGEST_WAIT_FOR_A_COMMAND)
                return intake
            log.info("message.duplicate")
            return Intake("duplicate", reason=recorded.declined)

    async def _with_inline_picture_on_disk(self, envelope: Envelope) -> Envelope:
        if envelope.image_base64 and envelope.image_mime_type:
            return await asyncio.to_thread(spool_shorthand, envelope, self._settings().files_dir)
        return replace(envelope, image_base64=None, image_mime_type=None)

    def _arrival(self, channel: str, owner: str, envelope: Envelope, typed: ParsedCommand | None) -> Arrival:
        settings = self._channels.settings(channel)
        agents = settings.agents_in(envelope.chat.id)
        return Arrival(
            channel,
            settings.identity or channel,
            owner,
            envelope,
            title=" ".join(without_address_lines(envelope.text[:4000]).split())[:_TITLE_CHARACTERS],
            caps=Caps.of(self._settings().limits, settings),
            agents=(envelope.trigger.agent,) if envelope.trigger and envelope.trigger.agent in agents else agents,
            is_command=typed is not None and not typed.is_also_prompt,
            ends_conversation=typed is not None and self._commands.command_of(typed).ends_conversation,
            starts_planning=typed is not None and typed.starts_planning,
            declined=_reason_to_decline(envelope),
        )

    def _act_on(self, recorded: Recorded) -> Intake:
        conversation, turn = recorded.conversation, recorded.turn
        structlog.contextvars.bind_contextvars(conversation=conversation_key(conversation.id))
        self._watchers.stored(conversation.id)
        if turn:
            log.info("message.received", turn=turn_reference(turn.id), attachments=len(turn.attachments))
            self._told_at.pop((conversation.channel, conversation.chat_id, turn.sender_id), None)
            self._lanes.submit(turn, steers=self._channels.settings(conversation.channel).busy == "steer")
            return Intake("queued", conversation.id, turn.id)
        if not recorded.declined:
            return Intake("command", conversation.id)
        log.info("message.declined", reason=recorded.declined, type=recorded.message.envelope.unsupported[:40])
        self._tasks.spawn(self.tell_of_declined(recorded))
        return Intake("declined", conversation.id, reason=recorded.declined)

    async def tell_of_declined(self, recorded: Recorded) -> None:
        channel, reason = recorded.conversation.channel, recorded.declined
        is_told = self._starts_burst(channel, recorded.message.envelope, reason)
        text = self._settings().say(f"declined.{reason}") if is_told else ""
        await self._commands.reply(recorded.conversation, recorded.message, text)

    def _not_recorded(self, channel: str, envelope: Envelope, error: Exception) -> NotRecorded:
        detail = str(error) if isinstance(error, StoreError | OSError) else type(error).__name__
        log.error("message.not_recorded", detail=detail)
        if self._starts_burst(channel, envelope, "not_recorded"):
            notice = Addressee.of(self._channels[channel], envelope).notice(self._settings().say("not_recorded"))
            self._delivery.send_unstored(channel, None, notice)
        return NotRecorded(detail)

    def _starts_burst(self, channel: str, envelope: Envelope, reason: str) -> bool:
        """False if this person has just been told the same, and no message of theirs has been taken since."""
        now, key = time.monotonic(), (channel, envelope.chat.id, envelope.sender.id)
        self._told_at = {who: told for who, told in self._told_at.items() if now - told[1] < _BURST_SECONDS}
        if is_first := self._told_at.get(key, ("",))[0] != reason:
            self._told_at[key] = reason, now
        return is_first


def _logged_as(channel: str, envelope: Envelope) -> AbstractContextManager[object]:
    return structlog.contextvars.bound_contextvars(channel=channel, message_id=envelope.message_id)


def _reason_to_decline(envelope: Envelope) -> str:
    if envelope.withheld:
        return "withheld"
    if envelope.unsupported:
        return "unsupported"
    return "" if envelope.text or not only_words(envelope.content) else "empty"
