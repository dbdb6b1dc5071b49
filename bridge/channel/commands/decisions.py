"""Settling a request by typing: which one a reply means, and what its writer is told."""

import re
from dataclasses import replace
from unicodedata import normalize

from bridge.channel.access import Access
from bridge.channel.approvals.asks import lasting_scope, offers, typed_answer
from bridge.channel.approvals.pending import Approvals, OpenAsk
from bridge.channel.approvals.words import PlainDecision, plain_decision
from bridge.channel.commands.table import CommandCall, ParsedCommand, command
from bridge.channel.registries import Channels
from bridge.model import Envelope, only_words
from bridge.store.requests import Requests
from bridge.tasks import at_most

# A platform can show a message, and bring us the reply, a moment before it confirms the send.
_CONFIRMATION_LAG = 0.2


class DecisionCommands:
    def __init__(self, approvals: Approvals, access: Access, earlier_requests: Requests, channels: Channels) -> None:
        self._approvals = approvals
        self._access = access
        self._earlier_requests = earlier_requests
        self._channels = channels

    async def in_plain_words(self, channel: str, envelope: Envelope) -> ParsedCommand | None:
        """A yes, a no or an answer to a question. Anything else from someone who is being asked gets a hint."""
        await self._approvals.catch_up_for(channel, envelope)
        own = [entry for entry in self._open_in_chat(channel, envelope) if entry.is_asked_by(envelope.sender)]
        seen = [entry for entry in own if await _is_seen(entry, envelope)]
        questions = [entry for entry in seen if entry.ask.kind == "question"]
        is_text = bool(envelope.text) and not envelope.attachments and only_words(envelope.parts)
        plain = plain_decision(envelope.text) if is_text else None
        if (
            plain
            and (plain.is_formal or not questions)
            and (typed := await self._as_decision(channel, envelope, plain))
        ):
            return typed
        if questions and is_text:
            return ParsedCommand(channel, envelope, "answer", requests=(questions[0].ask.id,))
        self._approvals.note_moved_on(channel, envelope)
        unhinted = [entry.ask.id for entry in seen if entry.ask.kind == "permission" and not entry.was_hinted]
        if unhinted and self._channels.settings(channel).busy != "steer":
            return ParsedCommand(channel, envelope, "hint", requests=tuple(unhinted), is_also_prompt=True)
        return None

    async def _as_decision(self, channel: str, envelope: Envelope, plain: PlainDecision) -> ParsedCommand | None:
        """None if the words are for the agent."""
        typed = ParsedCommand(channel, envelope, plain.command, plain.number, is_also_prompt=plain.has_reason)
        here, meant = self._open_in_chat(channel, envelope), self._open_to_sender(channel, envelope)
        if envelope.chat.is_group and not (plain.is_formal or plain.number):
            # An admin's "ok" in a group is for the agent that they talk to, not for a colleague's request.
            meant = [entry for entry in meant if entry.is_asked_by(envelope.sender)]
        elif not meant:
            # Someone who tries to settle another's request is told that they may not.
            meant = [
                each for each in here if str(each.number) == plain.number or self._is_same_conversation(each, envelope)
            ]
        if any(offers(entry.ask, plain.command) for entry in meant):
            return await self._with_requests(typed, among=meant)
        is_being_asked = any(entry.is_asked_by(envelope.sender) for entry in here)
        is_late = not is_being_asked and not plain.has_reason and await self._is_late(channel, envelope, plain)
        return typed if is_late else None

    async def _is_late(self, channel: str, envelope: Envelope, plain: PlainDecision) -> bool:
        """Whether it is meant for a request that has gone, rather than for something that the agent wrote."""
        if plain.is_formal and (plain.number or self._approvals.was_just_asked(channel, envelope)):
            return True
        owner = self._channels.settings(channel).owner_of(envelope.chat, envelope.sender)
        last = await self._earlier_requests.of_last_turn(channel, envelope.chat.id, owner, envelope.sender.id)
        return last.were_put and (plain.is_formal or not last.were_settled)

    async def _as_typed(self, typed: ParsedCommand) -> ParsedCommand:
        await self._approvals.catch_up_for(typed.channel, typed.envelope)
        return await self._with_requests(typed)

    async def _with_requests(self, typed: ParsedCommand, among: list[OpenAsk] | None = None) -> ParsedCommand:
        """Ties a reply to the requests that its writer had seen by now, so that it cannot land on a later one."""
        envelope, theirs = typed.envelope, among or self._open_to_sender(typed.channel, typed.envelope)
        seen = [entry for entry in self._open_in_chat(typed.channel, envelope) if await _is_seen(entry, envelope)]
        if number := _number_in(typed):
            meant = [entry for entry in seen if entry.number == number]
        else:
            meant = [entry for entry in seen if entry in theirs]
            meant = [entry for entry in meant if offers(entry.ask, typed.name)] or meant
        # The reason goes on as the next prompt, which only helps where that reaches the agent that asked.
        goes_to_agent = _gives_reason(typed) and len(meant) == 1 and self._is_same_conversation(meant[0], envelope)
        return replace(typed, requests=tuple(entry.ask.id for entry in meant), is_also_prompt=goes_to_agent)

    def _is_same_conversation(self, entry: OpenAsk, envelope: Envelope) -> bool:
        """Whether the message and the request have the same chat and the same owner."""
        conversation, chat = entry.turn.conversation, envelope.chat
        is_same_chat = conversation.chat_id == chat.id or not (conversation.is_group or chat.is_group)
        return is_same_chat and conversation.owner == self._channels.settings(entry.channel).owner_of(
            chat, envelope.sender
        )

    @command("hint", is_internal=True)
    async def hint(self, call: CommandCall) -> str:
        waiting = self._approvals.note_hinted(call.typed.channel, call.typed.requests)
        return call.say("decide.hint", number=waiting[0].number) if waiting else ""

    def _may_decide(self, call: CommandCall) -> bool:
        return self._channels.settings(call.typed.channel).approvers == "asker" or call.is_from_admin

    @command("approve", argument=".*", refine=_as_typed, is_reserved=True, works=_may_decide)
    @command("deny", argument=".*", refine=_as_typed, is_reserved=True, works=_may_decide)
    @command("approve-turn", argument=".*", refine=_as_typed, is_reserved=True, works=_may_decide)
    @command(
        "approve-always", argument=".*", refine=_as_typed, is_reserved=True, works=lambda _, call: call.is_from_admin
    )
    @command("answer", is_internal=True)
    async def decide(self, call: CommandCall) -> str:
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
        if _gives_reason(typed) and not typed.is_also_prompt and entry.envelope.chat.id != envelope.chat.id:
            await self._approvals.pass_on_reason(entry, envelope)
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


def _gives_reason(typed: ParsedCommand) -> bool:
    plain = plain_decision(typed.envelope.text)
    more_than_a_number = re.sub(r"#?[0-9]+", "", typed.argument, count=1).strip()
    return typed.name == "deny" and bool(plain.has_reason if plain else more_than_a_number)


def _number_in(typed: ParsedCommand) -> int | None:
    reason = r"(?:\W.*)?" if typed.name == "deny" else ""
    found = re.fullmatch(r"#?([0-9]{1,9})" + reason, normalize("NFKC", typed.argument), re.DOTALL)
    return int(found[1]) if found else None


async def _is_seen(entry: OpenAsk, envelope: Envelope) -> bool:
    copy = entry.copy_for(envelope)
    if not copy or not copy.attempts or copy.error:
        return False
    async with at_most(_CONFIRMATION_LAG):
        await copy.settled.wait()
    return copy.settled.is_set() and not copy.error
