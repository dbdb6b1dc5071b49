"""Commands that act on a conversation's turns."""

import time

from bridge.channel.commands.table import TURN_REFERENCE, CommandCall, ParsedCommand, command
from bridge.channel.host import Verdict
from bridge.channel.outbox.literal import literal
from bridge.channel.registries import Agents, Channels, agent_for
from bridge.channel.sessions import address_of
from bridge.channel.settings import CoreSettings, CurrentSettings
from bridge.channel.turns.control import Phase
from bridge.channel.turns.lanes import Lane, Lanes
from bridge.channel.turns.running import RunningTurn
from bridge.kit.nodes import Nodes
from bridge.model import Envelope, Outcome, Sender, conversation_key, turn_reference
from bridge.store.records import Turn
from bridge.store.sessions import Sessions
from bridge.store.turns import Caps, Turns


class TurnCommands:
    def __init__(
        self,
        lanes: Lanes,
        turns: Turns,
        channels: Channels,
        agents: Agents,
        sessions: Sessions,
        nodes: Nodes,
        settings: CurrentSettings,
    ) -> None:
        self._nodes = nodes
        self._settings = settings
        self._sessions = sessions
        self._lanes = lanes
        self._turns = turns
        self._channels = channels
        self._agents = agents
        nodes.answer("stop command", self._stop_for_another_node)
        nodes.answer("status command", self._list_for_another_node)

    @command("new", aliases=("clear", "reset"), words=("新会话", "新对话"), ends_conversation=True, is_reserved=True)
    async def new(self, call: CommandCall) -> str:
        """The store has closed the conversation already. In a shared one, other people's turns still finish."""
        turns = self._lanes.turns_of(call.conversation.id)
        self._lanes.stop([turn for turn in turns if turn.sender_id == call.message.envelope.sender.id], Outcome.RESET)
        if call.conversation.owner:
            await self._stop_background_work(call)
        others = _under_way(call.settings, self._lanes.get(call.conversation.id))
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
        """It says nothing where the chat will get the stopped turn's own notice."""
        typed, sender = call.typed, call.message.envelope.sender
        if typed.turn_id:
            named, question = self._lanes.find(typed.turn_id), [sender.id, typed.channel, typed.turn_id]
            verdict = self._lanes.stop_for(sender, typed.channel, named.id) if named else None
            if (verdict or await self._nodes.ask("stop command", question)) != "done":
                return call.say("stop.none")
            is_in_this_chat = named and named.asked_by.envelope.chat.id == typed.envelope.chat.id
            return "" if is_in_this_chat else call.say("stop.done", reference=turn_reference(typed.turn_id))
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

    async def _stop_for_another_node(self, question: tuple[str, str, int]) -> Verdict | None:
        person, channel, turn_id = question
        return self._lanes.stop_for(Sender(person), channel, turn_id) if self._lanes.find(turn_id) else None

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
            doing = _doing(call.settings, running)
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
        others = _under_way(call.settings, *(other for other in self._visible_lanes(call) if other is not lane))
        if call.is_from_admin and not call.conversation.is_group:
            others = "\n".join(filter(None, [others, *await self._nodes.ask_all("status command", call.typed.channel)]))
        return f"{report}\n{call.say('status.others', items=others)}" if others else report

    async def _list_for_another_node(self, channel: str) -> str:
        return _under_way(self._settings(), *self._lanes.all(channel))

    def _visible_lanes(self, call: CommandCall) -> list[Lane]:
        """The caller's earlier conversations here. An admin sees all of a group's in it, and everyone's in a DM."""
        envelope, own = call.message.envelope, call.conversation
        lanes = list(self._lanes.all(own.channel))
        here = [lane for lane in lanes if lane.conversation.chat_id == own.chat_id]
        if call.is_from_admin:
            return here if envelope.chat.is_group else lanes
        return [lane for lane in here if lane.conversation.owner == own.owner]


def _under_way(settings: CoreSettings, *lanes: Lane | None) -> str:
    lines = []
    for lane in lanes:
        if lane and (running := lane.running) and running.control.can_stop:
            name = literal(running.envelope.sender.name or running.envelope.sender.id, 30)
            lines.append(settings.say("status.item", name=name, doing=_doing(settings, running)))
    return "\n".join(lines)


def _is_in_chat(turn: Turn, envelope: Envelope) -> bool:
    """A DM that we opened ourselves had no id when its turn began."""
    chat_id = turn.asked_by.envelope.chat.id
    return chat_id == envelope.chat.id or (
        not chat_id and not envelope.chat.is_group and turn.sender_id == envelope.sender.id
    )


def _doing(settings: CoreSettings, running: RunningTurn) -> str:
    key = "status.asking" if running.asks else "status.waiting" if running.is_waiting else "status.working"
    return settings.say(key, reference=turn_reference(running.id), seconds=round(time.monotonic() - running.started_at))
