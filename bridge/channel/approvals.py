"""An agent's permission requests and questions, put to the people who may settle them."""

import asyncio
import itertools
import math
import re
import secrets
import time
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import structlog

from bridge.agents.events import AgentError, PermissionOption, PermissionRequest, Question
from bridge.channel.active import ActiveTurn, well_formed
from bridge.channel.delivery import Delivery, Parcel
from bridge.channel.host import AskOutcome, Verdict
from bridge.channel.replies import Addressee
from bridge.channel.shared import Shared
from bridge.model import Ask, Choice, Envelope, Sender
from bridge.store.database import StoreError
from bridge.store.records import Step

log = structlog.get_logger()

_LONGEST_DETAIL = 3000
_OPTION_KINDS = {
    "approve": "allow_once",
    "approve-turn": "allow_once",
    "approve-always": "allow_always",
    "deny": "reject_once",
}


@dataclass(frozen=True, slots=True)
class Decision:
    outcome: AskOutcome
    values: Sequence[str] = ()
    by: str = ""


@dataclass(eq=False)
class OpenAsk:
    """`number` is what people type to tell requests apart."""

    ask: Ask
    number: int
    active: ActiveTurn
    request: PermissionRequest
    parcel: Parcel | None = None
    decision: asyncio.Future[Decision] = field(default_factory=asyncio.Future)

    @property
    def is_seen(self) -> bool:
        """A reply cannot be meant for a request that has not left us yet."""
        return bool(self.parcel and self.parcel.attempts) and not self.decision.done()

    def option(self, choice: str) -> PermissionOption | None:
        return _option(self.request, choice)


class Approvals:
    def __init__(self, shared: Shared, delivery: Delivery) -> None:
        self._shared = shared
        self._delivery = delivery
        self._open: dict[str, OpenAsk] = {}
        self._numbers = itertools.cycle(range(1, 10_000))

    def open_to(self, channel: str, envelope: Envelope, number: int | None = None) -> list[OpenAsk]:
        """What this person could mean: the numbered request, else their own here, else for an admin the others."""
        here = [entry for entry in self._open.values() if entry.active.channel.name == channel and entry.is_seen]
        if number is not None:
            return [entry for entry in here if entry.number == number]
        in_chat = [entry for entry in here if entry.active.envelope.chat.id == envelope.chat.id]
        own = [entry for entry in in_chat if entry.active.envelope.sender.id == envelope.sender.id]
        if own or envelope.sender.id not in self._shared.settings(channel).admins:
            return own
        return in_chat or [entry for entry in here if not envelope.chat.is_group and self._is_forwarded(entry)]

    def decide(self, channel: str, ask_id: str, by: Sender, values: Sequence[str]) -> Verdict:
        entry = self._open.get(ask_id)
        if not entry or entry.decision.done() or entry.active.channel.name != channel or not values:
            return "gone"
        settings, is_question = self._shared.settings(channel), entry.ask.kind == "question"
        is_asker = by.id == entry.active.envelope.sender.id
        asker_may = is_question or (settings.approvers == "asker" and values[0] != "approve-always")
        if not (by.id in settings.admins or (is_asker and asker_may)):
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
        answers = []
        for question in request.questions:
            decision = await self._ask(active, request, self._question(active, question))
            if decision.outcome != "answered":
                break
            answers.append(", ".join(decision.values))
        if not request.questions:
            decision = await self._ask(active, request, self._permission(active, request))
        if decision.outcome == "cancelled":
            return
        active.was_denied = decision.outcome in ("denied", "expired")
        choice = "deny" if active.was_denied else "approve" if request.questions else decision.values[0]
        option = _option(request, choice)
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

    @staticmethod
    def _is_covered(entry: OpenAsk) -> bool:
        return bool(entry.active.approved_by and entry.ask.kind == "permission" and entry.option("approve"))

    async def _ask(self, active: ActiveTurn, request: PermissionRequest, ask: Ask) -> Decision:
        entry = OpenAsk(ask, next(self._numbers), active, request)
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
        active, text = entry.active, self._wording(entry)
        channel, conversation_id = active.channel, active.turn.conversation.id
        *_, entry.parcel = await self._delivery.post(
            channel.name, conversation_id, active.asker.notice(text, entry.ask)
        )
        self._shared.watchers.streamed(conversation_id)
        if self._is_forwarded(entry):
            sender = active.envelope.sender
            text = f"{self._shared.say('ask.forwarded', name=_literal(sender.name or sender.id, 80, ''))}\n{text}"
            for admin in channel.settings.admins:
                await self._delivery.post(channel.name, None, Addressee.privately(channel, admin).notice(text))
        # The clock starts on delivery, and a request that cannot be delivered gets no longer than that again.
        patience = channel.settings.approval_timeout
        delivered = active.tasks.spawn(entry.parcel.settled.wait())
        either: list[asyncio.Future[Any]] = [delivered, entry.decision]
        await asyncio.wait(either, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
        if delivered.done() and not entry.parcel.error:
            await asyncio.wait([entry.decision], timeout=patience)
        delivered.cancel()
        if not entry.decision.done():
            entry.decision.set_result(Decision("expired"))
            expired = active.asker.notice(self._shared.say("ask.expired", number=entry.number))
            await self._delivery.post(channel.name, conversation_id, expired)
        return entry.decision.result()

    def _is_forwarded(self, entry: OpenAsk) -> bool:
        """Whether only admins may decide a request that sits in someone else's DM."""
        settings, envelope = entry.active.channel.settings, entry.active.envelope
        is_hidden = not envelope.chat.is_group and envelope.sender.id not in settings.admins
        return is_hidden and settings.approvers == "admins" and entry.ask.kind == "permission"

    def _permission(self, active: ActiveTurn, request: PermissionRequest) -> Ask:
        say = self._shared.say
        offered = [choice for choice in _OPTION_KINDS if choice == "deny" or _option(request, choice)]
        choices = tuple(Choice(choice, say(f"choice.{choice}")) for choice in offered)
        detail = _literal(
            request.detail, _LONGEST_DETAIL, say("ask.omitted", count=len(request.detail) - _LONGEST_DETAIL)
        )
        return Ask(_ask_id(active), "permission", _literal(request.title, 200, "…"), detail, choices)

    def _question(self, active: ActiveTurn, question: Question) -> Ask:
        choices = tuple(Choice(str(n), _literal(label, 200, "…")) for n, label in enumerate(question.options[:20], 1))
        return Ask(_ask_id(active), "question", _literal(question.text, 1000, "…"), "", choices, question.multiple)

    def _wording(self, entry: OpenAsk) -> str:
        say, ask, settings = self._shared.say, entry.ask, entry.active.channel.settings
        if ask.kind == "question":
            options = "\n".join(f"{choice.value}. {choice.label}" for choice in ask.choices)
            title = ask.title + (say("ask.multiple") if ask.multiple else "")
            return say("ask.question", title=title, options=options, number=entry.number)
        what = ask.detail if ask.detail.startswith(ask.title) else f"{ask.title}\n\n{ask.detail}".strip()
        how = say("ask.how", number=entry.number, minutes=math.ceil(settings.approval_timeout / 60))
        who = f"\n{say('ask.admins_only')}" if settings.approvers == "admins" else ""
        return f"{say('ask.permission', number=entry.number, what=what)}\n\n{how}{who}"


def typed_answer(ask: Ask, text: str) -> list[str]:
    """The numbers of the choices, if that is all that was typed; else the person's own words."""
    numbers = re.split(r"[\s,、]+", unicodedata.normalize("NFKC", text).strip(" .。"))
    are_choices = set(numbers) <= {choice.value for choice in ask.choices} and (ask.multiple or len(numbers) == 1)
    return numbers if are_choices else [text]


def _option(request: PermissionRequest, choice: str) -> PermissionOption | None:
    return next((option for option in request.options if option.kind == _OPTION_KINDS[choice]), None)


def _ask_id(active: ActiveTurn) -> str:
    return f"{active.id}-{secrets.token_hex(6)}"


def _literal(text: str, longest: int, gap: str) -> str:
    """Shows both ends of a long text, and spells out the invisible characters that could disguise a command."""
    if len(text) > longest:
        text = f"{text[: longest * 2 // 3]}{gap}{text[-(longest // 3) :]}"
    return "".join(
        char.encode("unicode_escape").decode()
        if unicodedata.category(char) in ("Cc", "Cf") and char not in "\n\t"
        else char
        for char in well_formed(text)
    )
