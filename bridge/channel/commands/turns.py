"""Commands that act on a conversation's turns."""

import time

from bridge.channel.access import Access
from bridge.channel.approvals.asks import literal
from bridge.channel.commands.table import TURN_REFERENCE, CommandCall, ParsedCommand, command
from bridge.channel.registries import Agents, Channels, agent_for
from bridge.channel.sessions import address_of
from bridge.channel.turns.control import Phase
from bridge.channel.turns.lanes import Lane, Lanes
from bridge.channel.turns.running import RunningTurn
from bridge.model import Envelope, Outcome, conversation_key, turn_reference
from bridge.store.records import Turn
from bridge.store.sessions import Sessions
from bridge.store.turns import Caps, Turns


class TurnCommands:
    def __init__(
        self, lanes: Lanes, turns: Turns, channels: Channels, agents: Agents, sessions: Sessions, access: Access
    ) -> None:
        self._access = access
        self._sessions = sessions
        self._lanes = lanes
        self._turns = turns
        self._channels = channels
        self._agents = agents

    @command("new", aliases=("clear", "reset"), words=("新会话", "新对话"), ends_conversation=True, is_reserved=True)
    async def new(self, call: CommandCall) -> str:
        """The store has closed the conversation already. In a shared one, other people's turns still finish."""
        turns = self._lanes.turns_of(call.conversation.id)
        self._lanes.stop([turn for turn in turns if turn.sender_id == call.message.envelope.sender.id], Outcome.RESET)
        if call.conversation.owner:
            await self._stop_background_work(call)
        others = self._under_way(call, self._lanes.get(call.conversation.id))
        return "\n".join([call.say("new"), *([call.say("new_beside", items=others)] if others else [])])

    async def _means_stop(self, typed: ParsedCommand) -> ParsedCommand | None:
        """With nothing to stop, "/stop nginx" is something to ask the agent, and so is a bare word."""
        has_slash = typed.envelope.text.startswith(("/", "／"))
        return typed if (has_slash and not typed.argument) or typed.turn_id or self._stoppable(typed) else None

    @command(
        "stop",
        aliases=("cancel",),
        words=("停止", "停", "停下", "stop"),
        argument=".*",
        is_reserved=True,
        refine=_means_stop,
    )
    async def stop(self, call: CommandCall) -> str:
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
        if running or own:
            return ""
        return call.say("stop.background" if await self._stop_background_work(call) else "stop.none")

    async def _stop_background_work(self, call: CommandCall) -> bool:
        """Whether the conversation had any that the caller may stop. It is the work of whoever asked last."""
        found, sender = False, call.message.envelope.sender
        for name, session in (await self._sessions.latest(call.conversation.id)).items():
            if not (agent := self._agents.get(name)) or not agent.bridge.has_background_work(address_of(session)):
                continue
            last = await self._turns.last_sent_to(name, session.process_key, session.agents_id)
            # Cancelling also ends the turn that is under way in that session.
            affected = [*filter(None, [last]), *self._lanes.turns_under_way(call.conversation.id)]
            if all(self._lanes.may_stop(turn, sender) for turn in affected):
                await agent.bridge.cancel(address_of(session), background=True)
                found = True
        return found

    def _stoppable(self, typed: ParsedCommand) -> list[Turn]:
        """The turns in this chat that its sender may stop."""
        turns = [turn for lane in self._lanes.all(typed.channel) for turn in lane.turns]
        here = [turn for turn in turns if _is_in_chat(turn, typed.envelope)]
        return [turn for turn in here if self._lanes.may_stop(turn, typed.envelope.sender)]

    @command("retry", argument=f"(?:{TURN_REFERENCE})?", in_order=True, is_reserved=True)
    async def retry(self, call: CommandCall) -> str:
        settings = self._channels.settings(call.typed.channel)
        caps, agents = Caps.of(call.settings.limits, settings), settings.agents_in(call.conversation.chat_id)
        result = await self._turns.retry(call.conversation, call.message, caps, agents, call.typed.turn_id)
        if isinstance(result, str):
            return call.say(f"retry.{result}" if result in ("none", "busy") else f"declined.{result}")
        self._lanes.submit(result)
        return ""

    @command("status", is_reserved=True)
    async def status(self, call: CommandCall) -> str:
        lane, doing = self._lanes.get(call.conversation.id), call.say("status.idle")
        if lane and (running := lane.running) and running.control.phase < Phase.ENDING:
            doing = _doing(call, running)
            if not running.asks and (step := running.output.buffer.step):
                doing += call.say("status.step", step=step)
        agent = agent_for(call.conversation, self._channels, self._agents)
        report = call.say(
            "status.report",
            conversation=conversation_key(call.conversation.id),
            doing=doing,
            waiting=len(lane.waiting) if lane else 0,
            agent=call.say(f"agent.{agent.bridge.status().state}"),
        )
        if len(self._channels.settings(call.typed.channel).agents_in(call.conversation.chat_id)) > 1:
            report += "\n" + call.say("status.agent", name=agent.name)
        if call.conversation.is_planning:
            report += "\n" + call.say("status.planning")
        others = self._under_way(call, *(other for other in self._visible_lanes(call) if other is not lane))
        return f"{report}\n{call.say('status.others', items=others)}" if others else report

    def _visible_lanes(self, call: CommandCall) -> list[Lane]:
        """The caller's earlier conversations here. An admin sees all of a group's in it, and everyone's in a DM."""
        envelope, own = call.message.envelope, call.conversation
        lanes = list(self._lanes.all(own.channel))
        here = [lane for lane in lanes if lane.conversation.chat_id == own.chat_id]
        if envelope.sender.id in self._access.admins(own.channel):
            return here if envelope.chat.is_group else lanes
        return [lane for lane in here if lane.conversation.owner == own.owner]

    @staticmethod
    def _under_way(call: CommandCall, *lanes: Lane | None) -> str:
        lines = []
        for lane in lanes:
            if lane and (running := lane.running) and running.control.can_stop:
                name = literal(running.envelope.sender.name or running.envelope.sender.id, 30)
                lines.append(call.say("status.item", name=name, doing=_doing(call, running)))
        return "\n".join(lines)


def _is_in_chat(turn: Turn, envelope: Envelope) -> bool:
    """A DM that we opened ourselves had no id when its turn began."""
    chat_id = turn.asked_by.envelope.chat.id
    return chat_id == envelope.chat.id or (
        not chat_id and not envelope.chat.is_group and turn.sender_id == envelope.sender.id
    )


def _doing(call: CommandCall, running: RunningTurn) -> str:
    key = "status.asking" if running.asks else "status.waiting" if running.is_waiting else "status.working"
    return call.say(key, reference=turn_reference(running.id), seconds=round(time.monotonic() - running.started_at))
