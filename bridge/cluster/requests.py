"""Lets an admin settle, in their own DM, a request that is open in a chat on another node."""

import asyncio
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pydantic import TypeAdapter

from bridge.agents.events import PermissionRequest
from bridge.channel.approvals.pending import Approvals, Decision, OpenAsk
from bridge.cluster.mail import Mail
from bridge.cluster.peers import Peers
from bridge.model import Ask, Envelope, Json
from bridge.store.records import Outgoing, Turn
from bridge.tasks import Tasks


@dataclass(frozen=True, slots=True)
class _Forwarded:
    """`copy` is the message that carries it to the admin who asks."""

    ask: Ask
    number: int
    turn: Turn
    agent_name: str
    request: PermissionRequest
    copy: Outgoing


_FORWARDED = TypeAdapter(list[_Forwarded])
_DECISION = TypeAdapter(Decision)


class RequestsElsewhere:
    def __init__(self, peers: Peers, mail: Mail, approvals: Approvals, tasks: Tasks) -> None:
        self._peers = peers
        self._mail = mail
        self._approvals = approvals
        self._tasks = tasks
        peers.answer("requests", self._list)
        peers.on("decided", self._apply)

    async def fetch(self, channel: str, envelope: Envelope) -> None:
        """Call it before reading an admin's message, which may be meant for one of them."""
        admin, entries = envelope.sender.id, []
        for answer in await self._peers.ask_all("requests", {"channel": channel, "admin": admin}):
            if answer["was_just_asked"]:
                self._approvals.note_just_asked(channel, admin)
            for each in _FORWARDED.validate_python(answer["open"]):
                entry = OpenAsk(each.ask, each.number, each.turn, each.agent_name, each.request)
                entry.copies = self._mail.follow([each.copy])
                entry.decision.add_done_callback(partial(self._pass_on, channel, each.ask.id))
                entries.append(entry)
        if entries:
            await self._mail.look_at_followed()
        for entry in entries:  # A copy counts as under way, so that a quick "yes" waits to learn whether it arrived.
            entry.copies[0].attempts = entry.copies[0].attempts or 1
        self._approvals.replace_elsewhere(channel, admin, entries)

    async def _list(self, question: Json) -> Any:
        channel, admin = question["channel"], question["admin"]
        forwarded = [
            _Forwarded(each.ask, each.number, replace(each.turn, messages=[]), each.agent_name, each.request, copy)
            for each in self._approvals.open_here(channel)
            for copy in (pending.outgoing for pending in each.copies[1:])
            if copy.reply.recipient and copy.reply.recipient.id == admin
        ]
        was_just_asked = self._approvals.take_just_asked(channel, admin)
        return {"open": _FORWARDED.dump_python(forwarded, mode="json"), "was_just_asked": was_just_asked}

    def _pass_on(self, channel: str, ask_id: str, decided: asyncio.Future[Decision]) -> None:
        decision = _DECISION.dump_python(decided.result(), mode="json")
        self._tasks.spawn(self._peers.tell("decided", channel=channel, ask=ask_id, decision=decision))

    def _apply(self, message: Json) -> None:
        for entry in self._approvals.open_here(message["channel"]):
            if entry.ask.id == message["ask"]:
                entry.decide(_DECISION.validate_python(message["decision"]))
