"""The chat commands. They skip the queue."""

import time

import structlog

from bridge.channel.approvals.decisions import Decisions
from bridge.channel.command_line import DECISIONS, Command, parse_command
from bridge.channel.outbox.delivery import Delivery
from bridge.channel.outbox.replies import Addressee
from bridge.channel.shared import Shared
from bridge.channel.turns.lanes import Lanes
from bridge.model import Envelope, conversation_key, turn_reference
from bridge.store.database import StoreError
from bridge.store.inbox import Recorded
from bridge.store.records import Turn
from bridge.texts import local_time

log = structlog.get_logger()


class Commands:
    def __init__(self, shared: Shared, delivery: Delivery, lanes: Lanes, decisions: Decisions) -> None:
        self._shared = shared
        self._delivery = delivery
        self._lanes = lanes
        self._decisions = decisions

    async def recognise(self, channel: str, envelope: Envelope) -> Command | None:
        """A typed command, or plain words that settle a request open to this person."""
        command = parse_command(envelope)
        if not command or command.name in DECISIONS:
            return await self._decisions.recognise(channel, envelope, command)
        # "/stop it now" stops a turn. With none to stop, "/stop nginx" is something to ask the agent.
        if command.name == "stop" and command.argument and not command.turn_id:
            return command if self._stoppable(channel, envelope) else None
        return command

    async def run(self, command: Command, recorded: Recorded) -> None:
        log.info("command.received", command=command.name)
        channel = self._shared.channels[recorded.conversation.channel]
        if command.name in (*DECISIONS, "answer"):
            text = self._decisions.run(channel.name, recorded.message.envelope, command)
        elif command.name == "stop":
            text = self._stop(command, recorded)
        elif command.name == "new":
            text = self._new(recorded)
        elif command.name == "retry":
            text = await self._retry(command, recorded)
        elif command.name == "link":
            text = await self._link(recorded)
        elif command.name == "status":
            text = self._status(recorded)
        elif command.name == "whoami":
            text = self._whoami(recorded)
        elif command.name == "dropped":
            text = self._shared.say("command_dropped", time=local_time(recorded.message.received_at))
        else:
            text = self._shared.say("help")
        replies = Addressee.of(channel, recorded.message.envelope).notice(text) if text else []
        await self._delivery.post(channel.name, recorded.conversation.id, replies, answering=recorded.message.id)

    def _stoppable(self, channel: str, envelope: Envelope) -> list[Turn]:
        """The turns in this chat that its sender may stop."""
        turns = [turn for lane in self._lanes.all(channel) for turn in lane.turns]
        here = [turn for turn in turns if turn.asked_by.envelope.chat.id == envelope.chat.id]
        return [turn for turn in here if self._lanes.may_stop(turn, envelope.sender)]

    def _stop(self, command: Command, recorded: Recorded) -> str:
        say, channel, envelope = self._shared.say, recorded.conversation.channel, recorded.message.envelope
        if command.turn_id:
            named = self._lanes.find(command.turn_id)
            if not named or named.conversation.channel != channel or not self._lanes.may_stop(named, envelope.sender):
                return say("stop.none")
            self._lanes.stop([named], "stopped")
            # The turn's own ending tells its chat.
            is_elsewhere = named.asked_by.envelope.chat.id != envelope.chat.id
            return say("stop.done", reference=turn_reference(named.id)) if is_elsewhere else ""
        turns = self._stoppable(channel, envelope)
        own = [turn for turn in turns if turn.sender_id == envelope.sender.id]
        running = [turn for turn in own or turns if self._lanes.is_active(turn)]
        if len(running) > 1:
            items = "\n".join(f"{turn_reference(turn.id)} {turn.asked_by.envelope.sender.name}" for turn in running)
            return say("stop.which", reference=turn_reference(running[0].id), items=items)
        self._lanes.stop(running or own, "stopped")
        return "" if running or own else say("stop.none")

    def _new(self, recorded: Recorded) -> str:
        """The store has closed the conversation already. In a shared one, other people's turns still finish."""
        turns = self._lanes.lane(recorded.conversation.id).turns
        self._lanes.stop([turn for turn in turns if turn.sender_id == recorded.message.envelope.sender.id], "reset")
        return self._shared.say("new")

    async def _retry(self, command: Command, recorded: Recorded) -> str:
        shared, conversation = self._shared, recorded.conversation
        caps = shared.caps(conversation.channel)
        try:
            result = await shared.store.turns.retry(conversation, recorded.message, caps, command.turn_id)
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
        text = shared.say("link.url", url=shared.public_url + shared.console.share_path(recorded.conversation.id))
        if not envelope.chat.is_group:
            return text
        channel = shared.channels[recorded.conversation.channel]
        await self._delivery.post(channel.name, None, Addressee.privately(channel, envelope.sender.id).notice(text))
        return shared.say("link.sent")

    def _status(self, recorded: Recorded) -> str:
        say, lane = self._shared.say, self._lanes.lane(recorded.conversation.id)
        doing = say("status.idle")
        if (active := lane.active) and not active.is_over:
            key = "status.waiting" if active.is_waiting else "status.asking" if active.asks else "status.working"
            doing = say(key, reference=turn_reference(active.id), seconds=round(time.monotonic() - active.started))
        agent = self._shared.agents[self._shared.settings(recorded.conversation.channel).agent]
        state = say(f"agent.{agent.bridge.status().state}")
        conversation = conversation_key(recorded.conversation.id)
        return say("status.report", conversation=conversation, doing=doing, waiting=len(lane.waiting), agent=state)

    def _whoami(self, recorded: Recorded) -> str:
        say, envelope = self._shared.say, recorded.message.envelope
        lines = [say("whoami.id", id=envelope.sender.id)]
        if envelope.sender.id in self._shared.admins(recorded.conversation.channel):
            lines.append(say("whoami.admin"))
        if envelope.chat.is_group:
            lines.append(say("whoami.group", id=envelope.chat.id))
        return "\n".join(lines)
