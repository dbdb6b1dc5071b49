"""Settling a request by typing: which one a reply means, and what its writer is told."""

import asyncio
import re
from contextlib import suppress
from dataclasses import replace

from bridge.channel.access import Access
from bridge.channel.approvals.asks import lasting_scope, offers, typed_answer
from bridge.channel.approvals.pending import Approvals, OpenAsk
from bridge.channel.approvals.words import PlainDecision, plain_decision
from bridge.channel.commands.table import Call, Typed, command
from bridge.channel.registries import Channels
from bridge.model import Envelope, only_words
from bridge.store.requests import Requests

# A platform can show a message, and bring us the reply, a moment before it confirms the send.
_CONFIRMATION_LAG = 0.2


class DecisionCommands:
    def __init__(self, approvals: Approvals, access: Access, past: Requests, channels: Channels) -> None:
        self._approvals = approvals
        self._access = access
        self._past = past
        self._channels = channels

    async def in_plain_words(self, channel: str, envelope: Envelope) -> Typed | None:
        """A yes, a no or an answer to a question. Anything else from someone who is being asked gets a hint."""
        theirs = self._open_to_sender(channel, envelope)
        is_text = bool(envelope.text) and not envelope.attachments and only_words(envelope.parts)
        plain = plain_decision(envelope.text) if is_text else None
        own = [entry for entry in theirs if entry.is_asked_by(envelope.sender)]
        questions = [entry for entry in own if entry.ask.kind == "question" and await _is_seen(entry, envelope)]
        if plain and (plain.is_formal or not questions):
            # An admin's "ok" in a group is for the agent that they talk to, not for a colleague's request.
            meant = (
                theirs
                if plain.is_formal or plain.number
                else [e for e in theirs if e in own or not envelope.chat.is_group]
            )
            if any(offers(entry.ask, plain.command) for entry in meant):
                typed = Typed(channel, envelope, plain.command, plain.number, is_also_prompt=plain.has_reason)
                return await self._with_requests(typed, among=meant)
            if not own and not plain.has_reason and await self._is_late(channel, envelope, plain):
                return Typed(channel, envelope, plain.command)
        if questions and is_text:
            return Typed(channel, envelope, "answer", requests=(questions[0].ask.id,))
        unhinted = [entry.ask.id for entry in own if not entry.was_hinted and await _is_seen(entry, envelope)]
        if unhinted and self._channels.settings(channel).busy != "steer":
            return Typed(channel, envelope, "hint", requests=tuple(unhinted), is_also_prompt=True)
        return None

    async def _is_late(self, channel: str, envelope: Envelope, plain: PlainDecision) -> bool:
        """Whether it is meant for a request that has gone, rather than for something that the agent wrote."""
        if plain.is_formal and plain.number:
            return True
        owner = self._channels.settings(channel).owner_of(envelope.chat, envelope.sender)
        last = await self._past.of_last_turn(channel, envelope.chat.id, owner, envelope.sender.id)
        return last.were_put and (plain.is_formal or not last.were_settled)

    async def _with_requests(self, typed: Typed, among: list[OpenAsk] | None = None) -> Typed:
        """Ties a reply to the requests that its writer had seen by now, so that it cannot land on a later one."""
        envelope, theirs = typed.envelope, among or self._open_to_sender(typed.channel, typed.envelope)
        seen = [entry for entry in self._open_in_chat(typed.channel, envelope) if await _is_seen(entry, envelope)]
        if number := _number_in(typed):
            meant = [entry for entry in seen if entry.number == number]
        else:
            meant = [entry for entry in seen if entry in theirs]
            meant = [entry for entry in meant if offers(entry.ask, typed.name)] or meant
        has_reason = typed.is_also_prompt or (
            typed.name == "deny" and bool(re.sub(r"#?[0-9]+", "", typed.argument, count=1).strip())
        )
        return replace(
            typed, requests=tuple(entry.ask.id for entry in meant), is_also_prompt=has_reason and len(meant) == 1
        )

    @command("hint", is_listed=False)
    async def hint(self, call: Call) -> str:
        waiting = [
            entry for entry in self._approvals.open_in(call.typed.channel) if entry.ask.id in call.typed.requests
        ]
        for entry in waiting:
            entry.was_hinted = True
        return call.say("decide.hint", number=waiting[0].number) if waiting else ""

    def _is_admin(self, call: Call) -> bool:
        return call.message.envelope.sender.id in self._access.admins(call.typed.channel)

    @command("approve", argument=".*", confirm=_with_requests, is_reserved=True)
    @command("deny", argument=".*", confirm=_with_requests, is_reserved=True)
    @command("approve-turn", argument=".*", confirm=_with_requests, is_reserved=True)
    @command("approve-always", argument=".*", confirm=_with_requests, is_reserved=True, works=_is_admin)
    @command("answer", is_listed=False)
    async def decide(self, call: Call) -> str:
        typed, envelope = call.typed, call.message.envelope
        meant = [entry for entry in self._approvals.open_in(typed.channel) if entry.ask.id in typed.requests]
        if not meant:
            return call.say("decide.none")
        entry = meant[0]
        if len(typed.requests) > 1:
            items = "\n".join(f"{entry.number}. {entry.ask.title}" for entry in meant)
            return call.say("decide.which", command=typed.name, number=entry.number, items=items)
        # "/approve but not the second part" is no approval.
        if typed.argument and not _number_in(typed) and typed.name != "deny":
            return call.say("decide.exactly", command=typed.name, number=entry.number)
        if not offers(entry.ask, typed.name):
            return call.say("decide.not_offered")
        values = typed_answer(entry.ask, envelope.text) if typed.name == "answer" else [typed.name]
        verdict = self._approvals.decide(
            typed.channel, entry.ask.id, envelope.sender, values, has_reason=typed.is_also_prompt
        )
        if verdict != "done":
            return call.say("decide.forbidden" if verdict == "forbidden" else "decide.none")
        needs_words = typed.name == "approve-always" or self._open_to_sender(typed.channel, envelope)
        if not needs_words and typed.name != "deny" and await self._channels[typed.channel].react(envelope):
            return ""
        scope = lasting_scope(entry.request)
        return call.say(f"decided.{typed.name}", number=entry.number, agent=entry.agent_name, scope=scope)

    def _open_in_chat(self, channel: str, envelope: Envelope) -> list[OpenAsk]:
        entries = self._approvals.open_in(channel)
        return [entry for entry in entries if entry.envelope.chat.id == envelope.chat.id or entry.copy_for(envelope)]

    def _open_to_sender(self, channel: str, envelope: Envelope) -> list[OpenAsk]:
        here = self._open_in_chat(channel, envelope)
        is_admin = here and envelope.sender.id in self._access.admins(channel)
        return [entry for entry in here if is_admin or entry.is_asked_by(envelope.sender)]


def _number_in(typed: Typed) -> int | None:
    found = re.fullmatch(r"#?([0-9]{1,9})" + (r"(?:\W.*)?" if typed.name == "deny" else ""), typed.argument, re.DOTALL)
    return int(found[1]) if found else None


async def _is_seen(entry: OpenAsk, envelope: Envelope) -> bool:
    copy = entry.copy_for(envelope)
    if not copy or not copy.attempts or copy.error:
        return False
    if not copy.settled.is_set():
        with suppress(TimeoutError):
            await asyncio.wait_for(copy.settled.wait(), _CONFIRMATION_LAG)
    return copy.settled.is_set() and not copy.error
