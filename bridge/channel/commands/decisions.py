"""Settling a request by typing: which one a reply means, and what its writer is told."""

import asyncio
import re
import unicodedata
from contextlib import suppress
from dataclasses import replace

from bridge.channel.access import Access
from bridge.channel.approvals.asks import lasting_scope, offers, typed_answer
from bridge.channel.approvals.pending import Approvals, OpenAsk
from bridge.channel.commands.table import Call, Typed, command
from bridge.model import Envelope, only_words

_PLAIN_WORDS = {"同意": "approve", "拒绝": "deny", "approve": "approve", "deny": "deny"}
_PLAIN = re.compile(rf"({'|'.join(_PLAIN_WORDS)}) ?([0-9]{{0,9}})[.。!]*")
# A platform can show a message, and bring us the reply, a moment before it confirms the send.
_CONFIRMATION_LAG = 0.2


class DecisionCommands:
    def __init__(self, approvals: Approvals, access: Access) -> None:
        self._approvals = approvals
        self._access = access

    async def in_plain_words(self, channel: str, envelope: Envelope) -> Typed | None:
        """A yes, a no or an answer to a question, from someone to whom a request is open."""
        theirs = self._theirs(channel, envelope)
        if not theirs or envelope.attachments or not only_words(envelope.parts) or not envelope.text:
            return None
        plain = _PLAIN.fullmatch(unicodedata.normalize("NFKC", envelope.text).lower())
        if plain and any(offers(entry.ask, _PLAIN_WORDS[plain[1]]) for entry in theirs):
            return await self._with_requests(Typed(channel, envelope, _PLAIN_WORDS[plain[1]], plain[2]))
        for entry in theirs:
            if entry.ask.kind == "question" and entry.is_asked_by(envelope.sender) and await _is_seen(entry, envelope):
                return Typed(channel, envelope, "answer", requests=(entry.ask.id,))
        return None

    async def _with_requests(self, typed: Typed) -> Typed:
        """Ties a reply to the requests that its writer had seen by now, so that it cannot land on a later one."""
        envelope, theirs = typed.envelope, self._theirs(typed.channel, typed.envelope)
        seen = [entry for entry in self._here(typed.channel, envelope) if await _is_seen(entry, envelope)]
        if number := _number_in(typed):
            meant = [entry for entry in seen if entry.number == number]
        else:
            meant = [entry for entry in seen if entry in theirs]
            meant = [entry for entry in meant if offers(entry.ask, typed.name)] or meant
        return replace(typed, requests=tuple(entry.ask.id for entry in meant))

    @command("approve", argument=".*", confirm=_with_requests)
    @command("deny", argument=".*", confirm=_with_requests)
    @command("approve-turn", argument=".*", confirm=_with_requests)
    @command("approve-always", argument=".*", confirm=_with_requests)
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
        verdict = self._approvals.decide(typed.channel, entry.ask.id, envelope.sender, values)
        if verdict != "done":
            return call.say("decide.forbidden" if verdict == "forbidden" else "decide.none")
        scope = lasting_scope(entry.request)
        return call.say(f"decided.{typed.name}", number=entry.number, agent=entry.agent_name, scope=scope)

    def _here(self, channel: str, envelope: Envelope) -> list[OpenAsk]:
        entries = self._approvals.open_in(channel)
        return [entry for entry in entries if entry.envelope.chat.id == envelope.chat.id or entry.copy_for(envelope)]

    def _theirs(self, channel: str, envelope: Envelope) -> list[OpenAsk]:
        here = self._here(channel, envelope)
        is_admin = here and envelope.sender.id in self._access.admins(channel)
        return [entry for entry in here if is_admin or entry.is_asked_by(envelope.sender)]


def _number_in(typed: Typed) -> int | None:
    found = re.fullmatch(r"#?([0-9]{1,9})", typed.argument)
    return int(found[1]) if found else None


async def _is_seen(entry: OpenAsk, envelope: Envelope) -> bool:
    copy = entry.copy_for(envelope)
    if not copy or not copy.attempts or copy.error:
        return False
    if not copy.settled.is_set():
        with suppress(TimeoutError):
            await asyncio.wait_for(copy.settled.wait(), _CONFIRMATION_LAG)
    return copy.settled.is_set() and not copy.error
