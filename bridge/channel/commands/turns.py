"""Commands that act on a conversation's turns."""

import time

from bridge.channel.commands.table import TURN_REFERENCE, Call, Typed, command
from bridge.channel.registries import Agents, Channels, agent_for
from bridge.channel.turns.control import Phase
from bridge.channel.turns.lanes import Lanes
from bridge.model import Outcome, conversation_key, turn_reference
from bridge.store.records import Turn
from bridge.store.turns import Caps, Turns


class TurnCommands:
    def __init__(self, lanes: Lanes, turns: Turns, channels: Channels, agents: Agents) -> None:
        self._lanes = lanes
        self._turns = turns
        self._channels = channels
        self._agents = agents

    @command("new", ends_conversation=True)
    async def new(self, call: Call) -> str:
        """The store has closed the conversation already. In a shared one, other people's turns still finish."""
        turns = self._lanes.turns_of(call.conversation.id)
        self._lanes.stop([turn for turn in turns if turn.sender_id == call.message.envelope.sender.id], Outcome.RESET)
        return call.say("new")

    async def _means_stop(self, typed: Typed) -> Typed | None:
        """With nothing to stop, "/stop nginx" is something to ask the agent."""
        return typed if not typed.argument or typed.turn_id or self._stoppable(typed) else None

    @command("stop", argument=".*", confirm=_means_stop)
    async def stop(self, call: Call) -> str:
        """A stopped turn's own ending tells its chat."""
        typed, sender = call.typed, call.message.envelope.sender
        if typed.turn_id:
            named = self._lanes.find(typed.turn_id)
            if not named or self._lanes.stop_for(sender, typed.channel, named.id) != "done":
                return call.say("stop.none")
            is_elsewhere = named.asked_by.envelope.chat.id != typed.envelope.chat.id
            return call.say("stop.done", reference=turn_reference(named.id)) if is_elsewhere else ""
        turns = self._stoppable(typed)
        own = [turn for turn in turns if turn.sender_id == sender.id]
        running = [turn for turn in own or turns if self._lanes.is_running(turn)]
        if len(running) > 1:
            items = "\n".join(f"{turn_reference(turn.id)} {turn.asked_by.envelope.sender.name}" for turn in running)
            return call.say("stop.which", reference=turn_reference(running[0].id), items=items)
        self._lanes.stop(running or own, Outcome.STOPPED)
        return "" if running or own else call.say("stop.none")

    def _stoppable(self, typed: Typed) -> list[Turn]:
        """The turns in this chat that its sender may stop."""
        turns = [turn for lane in self._lanes.all(typed.channel) for turn in lane.turns]
        here = [turn for turn in turns if turn.asked_by.envelope.chat.id == typed.envelope.chat.id]
        return [turn for turn in here if self._lanes.may_stop(turn, typed.envelope.sender)]

    @command("retry", argument=f"(?:{TURN_REFERENCE})?")
    async def retry(self, call: Call) -> str:
        caps = Caps.of(call.settings.limits, self._channels.settings(call.typed.channel))
        result = await self._turns.retry(call.conversation, call.message, caps, call.typed.turn_id)
        if isinstance(result, str):
            return call.say(f"retry.{result}" if result in ("none", "busy") else f"declined.{result}")
        self._lanes.submit(result)
        return ""

    @command("status")
    async def status(self, call: Call) -> str:
        lane, doing = self._lanes.get(call.conversation.id), call.say("status.idle")
        if lane and (running := lane.running) and running.control.phase < Phase.ENDING:
            key = "status.asking" if running.asks else "status.working" if lane.is_working else "status.waiting"
            seconds = round(time.monotonic() - running.started_at)
            doing = call.say(key, reference=turn_reference(running.id), seconds=seconds)
        agent = agent_for(call.conversation, self._channels, self._agents)
        return call.say(
            "status.report",
            conversation=conversation_key(call.conversation.id),
            doing=doing,
            waiting=len(lane.waiting) if lane else 0,
            agent=call.say(f"agent.{agent.bridge.status().state}"),
        )
