"""The chat commands. They skip the queue."""

import re
import time
import unicodedata
from typing import NamedTuple

import structlog

from bridge.channel.approvals import Approvals, OpenAsk, typed_answer
from bridge.channel.delivery import Delivery
from bridge.channel.lanes import Lanes
from bridge.channel.replies import Addressee
from bridge.channel.shared import Shared
from bridge.model import Envelope, conversation_key, turn_reference
from bridge.store.database import StoreError
from bridge.store.inbox import Recorded
from bridge.store.records import Turn
from bridge.store.turns import Caps

log = structlog.get_logger()

_DECISIONS = ("approve", "approve-turn", "approve-always", "deny")
_BARE = ("help", "new", "retry", "status", "whoami", "link")
_PLAIN_WORDS = {"同意": "approve", "拒绝": "deny", "approve": "approve", "deny": "deny"}
_PLAIN = re.compile(rf"({'|'.join(_PLAIN_WORDS)}) ?([0-9]{{0,9}})[.。!]*")


class Command(NamedTuple):
    name: str
    argument: str = ""


def parse_command(envelope: Envelope) -> Command | None:
    """With an attachment, or as in "/help me write this", it is a message, so that nothing in it is lost."""
    text = envelope.text
    if not text.startswith(("/", "／")) or not all(isinstance(part, str) for part in envelope.parts):
        return None
    name, *rest = unicodedata.normalize("NFKC", text[:200])[1:].lower().split(maxsplit=1) or [""]
    if name in (*_DECISIONS, "stop") or (name in _BARE and not rest):
        return Command(name, "".join(rest).strip())
    return None


class Commands:
    def __init__(self, shared: Shared, delivery: Delivery, lanes: Lanes, approvals: Approvals) -> None:
        self._shared = shared
        self._delivery = delivery
        self._lanes = lanes
        self._approvals = approvals

    def recognise(self, channel: str, envelope: Envelope) -> Command | None:
        """A typed command, or plain words that settle a request open to this person."""
        if command := parse_command(envelope):
            return command
        if not envelope.text or not all(isinstance(part, str) for part in envelope.parts):
            return None
        candidates = self._approvals.open_to(channel, envelope)
        if not candidates:
            return None
        plain = _PLAIN.fullmatch(unicodedata.normalize("NFKC", envelope.text).lower())
        if plain and any(_offers(entry, _PLAIN_WORDS[plain[1]]) for entry in candidates):
            return Command(_PLAIN_WORDS[plain[1]], plain[2])
        for entry in candidates:
            if entry.ask.kind == "question" and entry.active.envelope.sender.id == envelope.sender.id:
                return Command("answer", str(entry.number))
        return None

    async def run(self, command: Command, recorded: Recorded) -> None:
        log.info("command.received", command=command.name)
        channel = self._shared.channels[recorded.conversation.channel]
        if command.name in (*_DECISIONS, "answer"):
            text = self._decide(command, recorded)
        elif command.name == "stop":
            text = self._stop(command.argument, recorded)
        elif command.name == "new":
            text = self._new(recorded)
        elif command.name == "retry":
            text = await self._retry(recorded)
        elif command.name == "link":
            text = await self._link(recorded)
        elif command.name == "status":
            text = self._status(recorded)
        elif command.name == "whoami":
            text = self._whoami(recorded)
        else:
            text = self._shared.say("help")
        replies = Addressee.of(channel, recorded.message.envelope).notice(text) if text else []
        await self._delivery.post(channel.name, recorded.conversation.id, replies, answering=recorded.message.id)

    def _decide(self, command: Command, recorded: Recorded) -> str:
        say, channel, envelope = self._shared.say, recorded.conversation.channel, recorded.message.envelope
        number = re.fullmatch(r"#?([0-9]{1,9})", command.argument)
        candidates = self._approvals.open_to(channel, envelope, int(number[1]) if number else None)
        if not candidates:
            return say("decide.none")
        # "/approve but not the second part" is no approval.
        if len(candidates) > 1 or (command.argument and not number and command.name != "deny"):
            items = "\n".join(f"{entry.number}. {entry.ask.title}" for entry in candidates)
            return say("decide.which", command=command.name, number=candidates[0].number, items=items)
        (entry,) = candidates
        if not _offers(entry, command.name):
            return say("decide.not_offered")
        values = typed_answer(entry.ask, envelope.text) if command.name == "answer" else [command.name]
        verdict = self._approvals.decide(channel, entry.ask.id, envelope.sender, values)
        if verdict != "done":
            return say("decide.forbidden" if verdict == "forbidden" else "decide.none")
        lasting = entry.option("approve-always")
        scope = lasting.name[:100].encode(errors="replace").decode() if lasting else ""
        return say(
            f"decided.{command.name}",
            number=entry.number,
            agent=entry.active.agent.name,
            scope=scope or entry.ask.title,
        )

    def _stop(self, argument: str, recorded: Recorded) -> str:
        say, channel, envelope = self._shared.say, recorded.conversation.channel, recorded.message.envelope
        if reference := re.fullmatch(r"t([0-9]{1,18})", argument):
            named = self._lanes.find(int(reference[1]))
            turns = [named] if named and named.conversation.channel == channel else []
        else:
            lane = self._lanes.lane(recorded.conversation.id)
            turns = [turn for turn in lane.turns if self._lanes.may_stop(turn, envelope.sender)][:1]
            turns = turns or [
                turn for turn in self._running(channel) if turn.asked_by.envelope.chat.id == envelope.chat.id
            ]
        turns = [turn for turn in turns if self._lanes.may_stop(turn, envelope.sender)]
        if not turns:
            return say("stop.none")
        if len(turns) > 1:
            items = "\n".join(f"{turn_reference(turn.id)} {turn.asked_by.envelope.sender.name}" for turn in turns)
            return say("stop.which", reference=turn_reference(turns[0].id), items=items)
        self._lanes.stop(turns[0], "stopped")
        # The turn's own ending tells its chat.
        is_elsewhere = turns[0].asked_by.envelope.chat.id != envelope.chat.id
        return say("stop.done", reference=turn_reference(turns[0].id)) if is_elsewhere else ""

    def _running(self, channel: str) -> list[Turn]:
        return [lane.active.turn for lane in self._lanes.all(channel) if lane.active and lane.active.turn in lane.turns]

    def _new(self, recorded: Recorded) -> str:
        """The store has closed the conversation already. In a shared one, other people's turns still finish."""
        for turn in reversed(self._lanes.lane(recorded.conversation.id).turns):
            if turn.asked_by.envelope.sender.id == recorded.message.envelope.sender.id:
                self._lanes.stop(turn, "reset")
        return self._shared.say("new")

    async def _retry(self, recorded: Recorded) -> str:
        shared, conversation = self._shared, recorded.conversation
        caps = Caps(shared.limits.waiting_messages, shared.settings(conversation.channel).daily_limit)
        try:
            result = await shared.store.turns.retry(conversation, recorded.message, caps)
        except StoreError:
            return shared.say("not_recorded")
        if isinstance(result, str):
            return shared.say(f"retry.{result}" if result in ("none", "busy") else f"declined.{result}")
        self._lanes.submit(result)
        return ""

    async def _link(self, recorded: Recorded) -> str:
        shared, envelope = self._shared, recorded.message.envelope
        if not shared.public_url or not shared.console:
            return shared.say("link.unset")
        text = shared.say("link", url=shared.public_url + shared.console.share_path(recorded.conversation.id))
        if not envelope.chat.is_group:
            return text
        channel = shared.channels[recorded.conversation.channel]
        await self._delivery.post(channel.name, None, Addressee.privately(channel, envelope.sender.id).notice(text))
        return shared.say("link.sent")

    def _status(self, recorded: Recorded) -> str:
        say, lane = self._shared.say, self._lanes.lane(recorded.conversation.id)
        doing = say("status.idle")
        if (active := lane.active) and not active.is_over:
            key = "status.asking" if active.asks else "status.working"
            doing = say(key, reference=turn_reference(active.id), seconds=round(time.time() - active.started))
        agent = self._shared.agents[self._shared.settings(recorded.conversation.channel).agent]
        state = say(f"agent.{agent.bridge.status().state}")
        conversation = conversation_key(recorded.conversation.id)
        return say("status", conversation=conversation, doing=doing, waiting=len(lane.waiting), agent=state)

    def _whoami(self, recorded: Recorded) -> str:
        say, envelope = self._shared.say, recorded.message.envelope
        lines = [say("whoami", id=envelope.sender.id)]
        if envelope.sender.id in self._shared.settings(recorded.conversation.channel).admins:
            lines.append(say("whoami.admin"))
        if envelope.chat.is_group:
            lines.append(say("whoami.group", id=envelope.chat.id))
        return "\n".join(lines)


def _offers(entry: OpenAsk, name: str) -> bool:
    if entry.ask.kind == "question":
        return name in ("answer", "deny")
    return any(choice.value == name for choice in entry.ask.choices)
