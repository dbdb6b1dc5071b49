"""An agent's permission requests and questions, put to the people who may settle them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import structlog

from bridge.agents.events import PermissionRequest
from bridge.channel.access import Access
from bridge.channel.approvals.asks import wording
from bridge.channel.host import AskOutcome, Verdict
from bridge.channel.outbox.delivery import Delivery, PendingReply
from bridge.channel.outbox.literal import literal
from bridge.channel.outbox.replies import Addressee
from bridge.channel.registries import Channels
from bridge.channel.settings import CurrentSettings
from bridge.channel.watchers import Watchers
from bridge.kit.notes import Notes
from bridge.model import Ask, Chat, Envelope, Sender, StoreError
from bridge.records import Step
from bridge.store.records import Turn
from bridge.store.turns import Turns

log = structlog.get_logger()

_LARGEST_NUMBER = 9999
# A turn's requests that were made within this many seconds expire together, with one notice.
_MADE_TOGETHER = 10
# Long enough for the message that it was fetched for.
_STAND_IN_LASTS = 10


@dataclass(frozen=True, slots=True)
class Decision:
    """`is_first_hand` is false if nobody read this request, because an earlier "approve-turn" covered it."""

    outcome: AskOutcome
    values: Sequence[str] = ()
    by: str = ""
    has_reason: bool = False
    is_first_hand: bool = True


@dataclass(eq=False)
class OpenAsk:
    """`number` is what people type to tell requests apart. `copies` carry it to its chat, and to any admins."""

    ask: Ask
    number: int
    turn: Turn
    agent_name: str
    request: PermissionRequest
    was_hinted: bool = False
    opened_at: float = field(default_factory=time.monotonic)
    copies: list[PendingReply] = field(default_factory=list)
    decision: asyncio.Future[Decision] = field(default_factory=asyncio.Future)

    @property
    def channel(self) -> str:
        return self.turn.conversation.channel

    @property
    def envelope(self) -> Envelope:
        return self.turn.asked_by.envelope

    def is_asked_by(self, person: Sender) -> bool:
        return self.turn.sender_id == person.id

    def decide(self, decision: Decision) -> None:
        if not self.decision.done():
            self.decision.set_result(decision)

    def copy_for(self, envelope: Envelope) -> PendingReply | None:
        """The copy that goes to the chat where this was written."""
        for copy in self.copies:
            reply = copy.outgoing.reply
            is_their_dm = not envelope.chat.is_group and reply.recipient and reply.recipient.id == envelope.sender.id
            if reply.chat.id == envelope.chat.id or (not reply.chat.id and is_their_dm):
                return copy
        return None


class Approvals:
    """Owns the requests that are open in all chats."""

    def __init__(
        self,
        channels: Channels,
        access: Access,
        delivery: Delivery,
        turns: Turns,
        notes: Notes,
        watchers: Watchers,
        settings: CurrentSettings,
    ) -> None:
        self._channels = channels
        self._access = access
        self._delivery = delivery
        self._turns = turns
        self._notes = notes
        self._watchers = watchers
        self._settings = settings
        self._open: dict[str, OpenAsk] = {}
        self._just_asked: set[tuple[str, str, str]] = set()
        self._last_number = 0
        self._unstored_numbers = 0
        # Stand-ins for the requests of other nodes, by the channel and the admin to whom they were forwarded.
        self._elsewhere: dict[tuple[str, str], list[OpenAsk]] = {}
        self.fetch_elsewhere: Callable[[str, Envelope], Awaitable[None]] | None = None

    async def load(self) -> None:
        """Numbers go on from the last run, whose requests are still on people's screens."""
        self._last_number = await self._notes.get("last_number") or 0

    def open_here(self, channel: str) -> list[OpenAsk]:
        return [entry for entry in self._open.values() if entry.channel == channel and not entry.decision.done()]

    def open_in(self, channel: str) -> list[OpenAsk]:
        stand_ins = (each for (name, _), entries in self._elsewhere.items() if name == channel for each in entries)
        fresh = (each for each in stand_ins if time.monotonic() - each.opened_at < _STAND_IN_LASTS)
        return [*self.open_here(channel), *(each for each in fresh if not each.decision.done())]

    async def catch_up_for(self, channel: str, envelope: Envelope) -> None:
        """Call it before reading a message. An admin's DM also gets the requests of chats on other nodes."""
        is_forwarded_to = self._channels.settings(channel).approvers == "admins" and not envelope.chat.is_group
        if self.fetch_elsewhere and is_forwarded_to and envelope.sender.id in self._access.admins(channel):
            await self.fetch_elsewhere(channel, envelope)

    def replace_elsewhere(self, channel: str, admin: str, stand_ins: list[OpenAsk]) -> None:
        self._elsewhere[channel, admin] = stand_ins

    def note_just_asked(self, channel: str, admin: str) -> None:
        self._just_asked.add(_reader(channel, Chat(""), admin))

    def take_just_asked(self, channel: str, admin: str) -> bool:
        """For the node that reads that admin's DM, which remembers it from here on."""
        if was_asked := (reader := _reader(channel, Chat(""), admin)) in self._just_asked:
            self._just_asked.remove(reader)
        return was_asked

    def is_asker_admitted(self, turn: Turn) -> bool:
        return self._access.admits(turn.conversation.channel, turn.asked_by.envelope)

    def was_just_asked(self, channel: str, envelope: Envelope) -> bool:
        """Whether its sender has been asked for permission in that chat, and has said nothing else there since."""
        return _reader(channel, envelope.chat, envelope.sender.id) in self._just_asked

    def note_moved_on(self, channel: str, envelope: Envelope) -> None:
        self._just_asked.discard(_reader(channel, envelope.chat, envelope.sender.id))

    def note_hinted(self, channel: str, ask_ids: Sequence[str]) -> list[OpenAsk]:
        """Each request gets one hint on how to answer it. Returns those of them that are still open."""
        entries = [entry for entry in self.open_in(channel) if entry.ask.id in ask_ids]
        for entry in entries:
            entry.was_hinted = True
        return entries

    async def pass_on_reason(self, entry: OpenAsk, denial: Envelope) -> None:
        """Tells the asker what an admin wrote in another chat."""
        say, channel = self._settings().say, self._channels[entry.channel]
        reason = say("status.item", name=literal(denial.sender.name or denial.sender.id), doing=denial.text)
        text = f"{say('decided.deny', number=entry.number)}\n{reason}"
        asker = Addressee.of(channel, entry.envelope, entry.turn.id)
        await self._delivery.post(channel.name, entry.turn.conversation.id, asker.notice(text))

    def decide(
        self, channel: str, ask_id: str, by: Sender, values: Sequence[str], *, has_reason: bool = False
    ) -> Verdict:
        entry = next((each for each in self.open_in(channel) if each.ask.id == ask_id), None)
        if not entry or not values:
            return "gone"
        settings, is_question = self._channels.settings(channel), entry.ask.kind == "question"
        is_asker = entry.is_asked_by(by) and self.is_asker_admitted(entry.turn)
        asker_may = is_question or (settings.approvers == "asker" and values[0] != "approve-always")
        if not (by.id in self._access.admins(channel) or (is_asker and asker_may)):
            return "forbidden"
        labels = {choice.value: choice.label for choice in entry.ask.choices}
        if values[0] == "deny":
            entry.decide(Decision("denied", ["deny"], by.id, has_reason))
        elif is_question:
            entry.decide(Decision("answered", [labels.get(value, value) for value in values], by.id))
        elif values[0] in labels:
            entry.decide(Decision("approved", values[:1], by.id))
        else:
            return "forbidden"
        return "done"

    def open(self, turn: Turn, agent_name: str, request: PermissionRequest, ask: Ask) -> OpenAsk:
        """It gets its number when it is put to its chat."""
        self._open[ask.id] = OpenAsk(ask, 0, turn, agent_name, request)
        return self._open[ask.id]

    async def close(self, entry: OpenAsk, decision: Decision) -> None:
        """Takes back the copies that are not out yet, and stores what became of the request."""
        ask = self._open.pop(entry.ask.id).ask
        for copy in entry.copies:
            copy.withdraw()
            reply = copy.outgoing.reply
            if ask.kind == "permission" and reply.recipient and copy.attempts:
                self._just_asked.add(_reader(entry.channel, reply.chat, reply.recipient.id))
        choice = decision.values[0] if decision.values and ask.kind == "permission" else ""
        log.info("approval.settled", number=entry.number, outcome=decision.outcome, by=decision.by, choice=choice)
        data = {"title": ask.title, "detail": ask.detail, "outcome": decision.outcome, "by": decision.by}
        if decision.outcome == "answered":
            data["answer"] = self._settings().secrets.mask(", ".join(decision.values))
        with suppress(StoreError):
            await self._turns.add_steps(entry.turn.id, [Step(time.time(), "ask", data | {"choice": choice})])
        self._watchers.stored(entry.turn.conversation.id)

    async def put_to_chat(self, entry: OpenAsk) -> None:
        """Returns once it is decided. Silence denies."""
        entry.number = await self._next_number()
        log.info("approval.requested", kind=entry.ask.kind, number=entry.number)
        settings, channel, turn = self._settings(), self._channels[entry.channel], entry.turn
        asker = Addressee.of(channel, entry.envelope, turn.id)
        text = wording(
            entry.ask,
            entry.request,
            entry.number,
            channel.settings,
            settings.language,
            in_group=entry.envelope.chat.is_group,
        )
        if trigger := entry.envelope.trigger:  # Nobody has just written, so the request says where it comes from.
            text = f"{trigger.label}\n\n{text}"
            if trigger.is_ownerless and channel.settings.approvers != "admins":
                text += f"\n{settings.say('ask.admins_only')}"
        *_, own = await self._delivery.post(channel.name, turn.conversation.id, asker.notice(text, entry.ask))
        entry.copies.append(own)
        await self._forward_to_admins(entry, text)
        was_shown = await _wait_for_decision(entry, own, channel.settings.approval_timeout)
        if not entry.decision.done():
            for other in self.open_in(entry.channel) if was_shown else [entry]:
                if other.turn is turn and other.opened_at - entry.opened_at < _MADE_TOGETHER:
                    other.decide(Decision("expired"))
            text = settings.say("ask.expired" if was_shown else "ask.unshown", number=entry.number)
            await self._delivery.post(channel.name, turn.conversation.id, asker.notice(settings.cite(text, turn.id)))

    async def _next_number(self) -> int:
        """All nodes count together. While the disk is full, the count goes on in memory."""
        skipped, self._unstored_numbers = self._unstored_numbers, 0
        try:
            self._last_number = await self._notes.change("last_number", lambda last: _after((last or 0) + skipped))
        except StoreError:
            self._unstored_numbers += skipped + 1
            self._last_number = _after(self._last_number)
        return self._last_number

    async def _forward_to_admins(self, entry: OpenAsk, text: str) -> None:
        """Needed where only admins may decide, and the request sits in someone else's DM."""
        channel, admins, sender = (
            self._channels[entry.channel],
            self._access.admins(entry.channel),
            entry.envelope.sender,
        )
        is_hidden = not entry.envelope.chat.is_group and sender.id not in admins
        if is_hidden and channel.settings.approvers == "admins" and entry.ask.kind == "permission":
            text = f"{self._settings().say('ask.forwarded', name=literal(sender.name or sender.id))}\n{text}"
            for admin in admins:
                copy = Addressee.privately(channel, admin).notice(text)
                entry.copies += (await self._delivery.post(channel.name, None, copy))[-1:]


def _after(number: int) -> int:
    return number % _LARGEST_NUMBER + 1


def _reader(channel: str, chat: Chat, person: str) -> tuple[str, str, str]:
    """A DM that we open ourselves has no id, so DMs go by the person alone."""
    return channel, chat.id if chat.is_group else "", person


async def _wait_for_decision(entry: OpenAsk, shown: PendingReply, timeout: float) -> bool:
    """Whether it reached the chat. The timeout counts from then, and delivery itself may take as long again."""
    sending = asyncio.create_task(shown.settled.wait())
    either: list[asyncio.Future[Any]] = [sending, entry.decision]
    try:
        await asyncio.wait(either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    finally:
        sending.cancel()
    if was_shown := shown.settled.is_set() and not shown.error:
        await asyncio.wait([entry.decision], timeout=timeout)
    return was_shown
