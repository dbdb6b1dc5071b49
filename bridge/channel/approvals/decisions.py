"""Settling a request by typing: which one a reply means, and what its writer is told."""

import asyncio
import re
import unicodedata
from contextlib import suppress

from bridge.channel.approvals.asks import lasting_scope, offers, typed_answer
from bridge.channel.approvals.pending import Approvals, OpenAsk
from bridge.channel.command_line import Command
from bridge.channel.shared import Shared
from bridge.model import Envelope, only_words

_PLAIN_WORDS = {"同意": "approve", "拒绝": "deny", "approve": "approve", "deny": "deny"}
_PLAIN = re.compile(rf"({'|'.join(_PLAIN_WORDS)}) ?([0-9]{{0,9}})[.。!]*")
# A platform can show a message, and bring us the reply, a moment before it confirms the send.
_CONFIRMATION_LAG = 0.2


class Decisions:
    def __init__(self, shared: Shared, approvals: Approvals) -> None:
        self._shared = shared
        self._approvals = approvals

    async def recognise(self, channel: str, envelope: Envelope, typed: Command | None) -> Command | None:
        """Ties a reply to the requests that its writer had seen by now, so that it cannot land on a later one."""
        here = [
            entry
            for entry in self._approvals.open_in(channel)
            if entry.active.envelope.chat.id == envelope.chat.id or entry.parcel_for(envelope)
        ]
        is_admin = envelope.sender.id in self._shared.admins(channel)
        theirs = [entry for entry in here if is_admin or entry.is_asked_by(envelope.sender)]
        if not typed and (not theirs or envelope.attachments or not only_words(envelope.parts)):
            return None
        seen = [entry for entry in here if await _is_seen(entry, envelope)]
        command = typed or _plain_decision(envelope, theirs)
        if not command:
            asked = [entry for entry in seen if entry.ask.kind == "question" and entry.is_asked_by(envelope.sender)]
            return Command("answer", requests=(asked[0].ask.id,)) if asked and envelope.text else None
        if number := _number_in(command):
            meant = [entry for entry in seen if entry.number == number]
        else:
            meant = [entry for entry in seen if entry in theirs]
            meant = [entry for entry in meant if offers(entry.ask, command.name)] or meant
        return command._replace(requests=tuple(entry.ask.id for entry in meant))

    def run(self, channel: str, envelope: Envelope, command: Command) -> str:
        say = self._shared.say
        meant = [entry for entry in self._approvals.open_in(channel) if entry.ask.id in command.requests]
        if not meant:
            return say("decide.none")
        entry = meant[0]
        if len(command.requests) > 1:
            items = "\n".join(f"{entry.number}. {entry.ask.title}" for entry in meant)
            return say("decide.which", command=command.name, number=entry.number, items=items)
        # "/approve but not the second part" is no approval.
        if command.argument and not _number_in(command) and command.name != "deny":
            return say("decide.exactly", command=command.name, number=entry.number)
        if not offers(entry.ask, command.name):
            return say("decide.not_offered")
        values = typed_answer(entry.ask, envelope.text) if command.name == "answer" else [command.name]
        verdict = self._approvals.decide(channel, entry.ask.id, envelope.sender, values)
        if verdict != "done":
            return say("decide.forbidden" if verdict == "forbidden" else "decide.none")
        scope = lasting_scope(entry.request)
        return say(f"decided.{command.name}", number=entry.number, agent=entry.active.agent.name, scope=scope)


def _number_in(command: Command) -> int | None:
    found = re.fullmatch(r"#?([0-9]{1,9})", command.argument)
    return int(found[1]) if found else None


def _plain_decision(envelope: Envelope, candidates: list[OpenAsk]) -> Command | None:
    plain = _PLAIN.fullmatch(unicodedata.normalize("NFKC", envelope.text).lower())
    if plain and any(offers(entry.ask, _PLAIN_WORDS[plain[1]]) for entry in candidates):
        return Command(_PLAIN_WORDS[plain[1]], plain[2])
    return None


async def _is_seen(entry: OpenAsk, envelope: Envelope) -> bool:
    parcel = entry.parcel_for(envelope)
    if not parcel or not parcel.attempts or parcel.error:
        return False
    if not parcel.settled.is_set():
        with suppress(TimeoutError):
            await asyncio.wait_for(parcel.settled.wait(), _CONFIRMATION_LAG)
    return parcel.settled.is_set() and not parcel.error
