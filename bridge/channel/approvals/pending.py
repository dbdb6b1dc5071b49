"""An agent's permission requests and questions, put to the people who may settle them."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import structlog

from bridge.agents.events import AgentError, PermissionRequest
from bridge.channel.access import Access
from bridge.channel.active import ActiveTurn
from bridge.channel.approvals.asks import literal, masked, option_for, permission_ask, question_ask, wording
from bridge.channel.host import AskOutcome, Verdict
from bridge.channel.outbox.delivery import Delivery, Parcel
from bridge.channel.outbox.replies import Addressee
from bridge.channel.shared import Shared
from bridge.model import Ask, Envelope, Sender
from bridge.store.database import StoreError
from bridge.store.records import Step

log = structlog.get_logger()

_LARGEST_NUMBER = 9999


@dataclass(frozen=True, slots=True)
class Decision:
    outcome: AskOutcome
    values: Sequence[str] = ()
    by: str = ""


@dataclass(eq=False)
class OpenAsk:
    """`number` is what people type to tell requests apart. `parcels` carry it to its chat, and to any admins."""

    ask: Ask
    number: int
    active: ActiveTurn
    request: PermissionRequest
    parcels: list[Parcel] = field(default_factory=list)
    decision: asyncio.Future[Decision] = field(default_factory=asyncio.Future)

    def is_asked_by(self, person: Sender) -> bool:
        return self.active.envelope.sender.id == person.id

    def parcel_for(self, envelope: Envelope) -> Parcel | None:
        """The copy that goes to the chat where this was written."""
        for parcel in self.parcels:
            reply = parcel.outgoing.reply
            is_their_dm = not envelope.chat.is_group and reply.recipient and reply.recipient.id == envelope.sender.id
            if reply.chat.id == envelope.chat.id or (not reply.chat.id and is_their_dm):
                return parcel
        return None


class Approvals:
    def __init__(self, shared: Shared, access: Access, delivery: Delivery) -> None:
        self._shared = shared
        self._access = access
        self._delivery = delivery
        self._open: dict[str, OpenAsk] = {}
        self._notes = shared.store.notes("approvals")
        self._last_number = 0

    async def load(self) -> None:
        """Numbers go on from the last run, whose requests are still on people's screens."""
        self._last_number = (await self._notes.all()).get("last_number", 0)

    def open_in(self, channel: str) -> list[OpenAsk]:
        return [e for e in self._open.values() if e.active.channel.name == channel and not e.decision.done()]

    def decide(self, channel: str, ask_id: str, by: Sender, values: Sequence[str]) -> Verdict:
        entry = self._open.get(ask_id)
        if not entry or entry.decision.done() or entry.active.channel.name != channel or not values:
            return "gone"
        settings, is_question = self._shared.settings(channel), entry.ask.kind == "question"
        is_asker = entry.is_asked_by(by) and self._access.admits(channel, entry.active.envelope)
        asker_may = is_question or (settings.approvers == "asker" and values[0] != "approve-always")
        if not (by.id in self._shared.admins(channel) or (is_asker and asker_may)):
            return "forbidden"
        labels = {choice.value: choice.label for choice in entry.ask.choices}
        if values[0] == "deny":
            entry.decision.set_result(Decision("denied", ["deny"], by.id))
        elif is_question:
            entry.decision.set_result(Decision("answered", [labels.get(value, value) for value in values], by.id))
        elif values[0] in labels:
            entry.decision.set_result(Decision("approved", values[:1], by.id))
            if values[0] == "approve-turn":
                self._approve_rest(entry.active, by.id)
        else:
            return "forbidden"
        return "done"

    def withdraw(self, active: ActiveTurn, request_id: str) -> None:
        for entry in self._open.values():
            if entry.active is active and entry.request.id == request_id and not entry.decision.done():
                entry.decision.set_result(Decision("cancelled"))

    async def settle(self, active: ActiveTurn, request: PermissionRequest) -> None:
        """Gets a decision and gives it to the agent. Silence denies."""
        answers, request = [], masked(request, self._shared.secrets)
        for question in request.questions:
            decision = await self._ask(active, request, question_ask(question))
            if decision.outcome != "answered":
                break
            answers.append(", ".join(decision.values))
        if not request.questions:
            decision = await self._ask(active, request, permission_ask(request, self._shared.language))
        if decision.outcome == "cancelled":
            return
        active.was_denied = decision.outcome in ("denied", "expired")
        choice = "deny" if active.was_denied else "approve" if request.questions else decision.values[0]
        option = option_for(request, choice)
        try:
            await active.agent.bridge.decide(
                active.session_id or "", request.id, option.id if option else None, () if active.was_denied else answers
            )
        except AgentError as error:
            log.warning("approval.undelivered", failure=error.failure, detail=str(error))
        # The agent goes on at once; the slot only holds back turns that have not begun.
        if not active.asks:
            await active.take_slot()

    def _approve_rest(self, active: ActiveTurn, by: str) -> None:
        active.approved_by = by
        for entry in self._open.values():
            if entry.active is active and self._is_covered(entry) and not entry.decision.done():
                entry.decision.set_result(Decision("approved", ["approve-turn"], by))

    def _is_covered(self, entry: OpenAsk) -> bool:
        active = entry.active
        is_approvable = entry.ask.kind == "permission" and option_for(entry.request, "approve")
        return bool(active.approved_by and is_approvable and self._access.admits(active.channel.name, active.envelope))

    async def _ask(self, active: ActiveTurn, request: PermissionRequest, ask: Ask) -> Decision:
        self._last_number = self._last_number % _LARGEST_NUMBER + 1
        entry = OpenAsk(ask, self._last_number, active, request)
        decision = Decision("cancelled")
        self._open[ask.id] = entry
        active.asks.append(ask)
        active.expect_life()
        try:
            if self._is_covered(entry):
                decision = Decision("approved", ["approve-turn"], active.approved_by)
            else:
                active.give_slot()
                log.info("approval.requested", kind=ask.kind, number=entry.number)
                decision = await self._put_to_chat(entry)
        finally:
            del self._open[ask.id]
            for parcel in entry.parcels:
                parcel.is_withdrawn = True
            active.asks.remove(ask)
            active.expect_life()
            if active.progress:
                active.progress.settled(ask.id, decision.outcome)
            choice = decision.values[0] if decision.values and ask.kind == "permission" else ""
            log.info("approval.settled", number=entry.number, outcome=decision.outcome, by=decision.by, choice=choice)
            data = {"title": ask.title, "detail": ask.detail, "outcome": decision.outcome, "by": decision.by}
            with suppress(StoreError):
                await self._shared.store.turns.add_steps(
                    active.id, [Step(time.time(), "ask", data | {"choice": choice})]
                )
            self._shared.watchers.stored(active.turn.conversation.id)
        return decision

    async def _put_to_chat(self, entry: OpenAsk) -> Decision:
        active, say, channel = entry.active, self._shared.say, entry.active.channel
        conversation_id = active.turn.conversation.id
        text = wording(entry.ask, entry.request, entry.number, channel.settings, self._shared.language)
        with suppress(StoreError):
            await self._notes.put("last_number", self._last_number)
        *_, own = await self._delivery.post(channel.name, conversation_id, active.asker.notice(text, entry.ask))
        entry.parcels.append(own)
        if self._is_forwarded(entry):
            sender = active.envelope.sender
            text = f"{say('ask.forwarded', name=literal(sender.name or sender.id))}\n{text}"
            for admin in self._shared.admins(channel.name):
                copy = Addressee.privately(channel, admin).notice(text)
                entry.parcels += (await self._delivery.post(channel.name, None, copy))[-1:]
        # The clock starts on delivery, and a request that cannot be delivered gets no longer than that again.
        patience = channel.settings.approval_timeout
        sending = active.tasks.spawn(own.settled.wait())
        either: list[asyncio.Future[Any]] = [sending, entry.decision]
        await asyncio.wait(either, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
        was_shown = sending.done() and not own.error
        sending.cancel()
        if was_shown:
            await asyncio.wait([entry.decision], timeout=patience)
        if not entry.decision.done():
            entry.decision.set_result(Decision("expired"))
            text = say("ask.expired" if was_shown else "ask.unshown", number=entry.number)
            await self._delivery.post(
                channel.name, conversation_id, active.asker.notice(self._shared.cite(text, active.id))
            )
        return entry.decision.result()

    def _is_forwarded(self, entry: OpenAsk) -> bool:
        """Whether only admins may decide a request that sits in someone else's DM."""
        settings, envelope = entry.active.channel.settings, entry.active.envelope
        is_hidden = not envelope.chat.is_group and envelope.sender.id not in self._shared.admins(
            entry.active.channel.name
        )
        return is_hidden and settings.approvers == "admins" and entry.ask.kind == "permission"
