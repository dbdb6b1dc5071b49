"""Commands that choose a conversation, and its agent, model and mode."""

from dataclasses import replace

from bridge.agents.events import AgentError
from bridge.channel.commands.table import CommandCall, ParsedCommand, command
from bridge.channel.outbox.literal import literal
from bridge.channel.registries import Agents, Channels, agent_for
from bridge.channel.sessions import SessionOpener
from bridge.channel.workspaces import explain_error, workspace_of
from bridge.model import conversation_key, only_words
from bridge.store.conversations import Conversations
from bridge.texts import local_time
from bridge.workspaces.errors import WorkspaceError

_CONVERSATIONS_LISTED = 10
_MODELS_LISTED = 40
_SWITCH = {"on": True, "开": True, "打开": True, "off": False, "关": False, "关闭": False}


class ConversationCommands:
    def __init__(
        self, conversations: Conversations, sessions: SessionOpener, channels: Channels, agents: Agents
    ) -> None:
        self._conversations = conversations
        self._sessions = sessions
        self._channels = channels
        self._agents = agents

    def _offered_agents(self, call: CommandCall) -> tuple[str, ...]:
        return self._channels.settings(call.typed.channel).agents_in(call.conversation.chat_id)

    @command("agent", argument=r"\S*", in_order=True, works=lambda self, call: len(self._offered_agents(call)) > 1)
    async def agent(self, call: CommandCall) -> str:
        offered, wanted = self._offered_agents(call), call.typed.argument
        if chosen := wanted if wanted in offered else {name.lower(): name for name in offered}.get(wanted.lower()):
            await self._conversations.choose_agent(call.conversation.id, chosen)
            return call.say("choose.agent_set", name=chosen)
        current = call.conversation.agent_among(offered)
        items = "\n".join(_item(name, is_current=name == current, call=call) for name in offered)
        return call.say("choose.no_such_agent" if wanted else "choose.agents", items=items)

    def _may_offer_models(self, call: CommandCall) -> bool:
        return agent_for(call.conversation, self._channels, self._agents).models != ()

    @command("model", argument=r"[^\n]{0,200}", in_order=True, works=_may_offer_models)
    async def model(self, call: CommandCall) -> str:
        agent, wanted = agent_for(call.conversation, self._channels, self._agents), call.typed.argument
        try:
            models = await self._sessions.models(agent, workspace_of(call.conversation, agent, call.message.envelope))
        except WorkspaceError as error:
            return explain_error(error, call.settings)
        except AgentError:
            return call.say("choose.agent_down")
        if not models:
            return call.say("choose.no_models")
        names = [(str(number), model.id.lower(), model.name.lower()) for number, model in enumerate(models, 1)]
        if chosen := next((model for model, its in zip(models, names, strict=True) if wanted.lower() in its), None):
            await self._conversations.choose_models(
                call.conversation.id, {**call.conversation.models, agent.name: chosen.id}
            )
            return call.say("choose.model_set", name=literal(chosen.name or chosen.id))
        current = call.conversation.models.get(agent.name, agent.default_model)
        items = [
            _item(f"{number}. {literal(model.name or model.id, 80)}", is_current=model.id == current, call=call)
            for number, model in enumerate(models[:_MODELS_LISTED], 1)
        ]
        return call.say("choose.no_such_model" if wanted else "choose.models", items="\n".join(items))

    def _is_read_only(self, typed: ParsedCommand) -> bool:
        return self._channels.settings(typed.channel).is_read_only(typed.envelope.chat, typed.envelope.sender)

    def _may_change_files(self, call: CommandCall) -> bool:
        return not self._is_read_only(call.typed)

    async def _with_task(self, typed: ParsedCommand) -> ParsedCommand:
        """Someone who writes "/plan rework the cache" expects no changes, so that must not run as an ordinary turn."""
        has_task = typed.argument.lower() not in ("", *_SWITCH) or not only_words(typed.envelope.parts)
        return replace(typed, is_also_prompt=has_task, starts_planning=has_task and not self._is_read_only(typed))

    @command("plan", argument=".*", takes_attachments=True, refine=_with_task, in_order=True, works=_may_change_files)
    async def plan(self, call: CommandCall) -> str:
        if not self._may_change_files(call):
            return call.say("read_only")
        plans = call.typed.starts_planning or _SWITCH.get(
            call.typed.argument.lower(), not call.conversation.is_planning
        )
        await self._conversations.set_planning(call.conversation.id, plans)
        return call.say("choose.plan_on" if plans else "choose.plan_off")

    @command("sessions")
    async def sessions(self, call: CommandCall) -> str:
        if not (found := await self._conversations.siblings(call.conversation, _CONVERSATIONS_LISTED)):
            return call.say("choose.no_conversations")
        items = [
            _item(
                f"{conversation_key(each.id)} {local_time(each.updated_at)[5:16]} {each.title[:30]}".rstrip(),
                is_current=each.id == call.conversation.id,
                call=call,
            )
            for each in found
        ]
        return call.say("choose.conversations", items="\n".join(items), example=conversation_key(found[-1].id))

    @command("resume", argument=r"(?:[Cc]?[0-9]{1,18})?", in_order=True)
    async def resume(self, call: CommandCall) -> str:
        if not call.typed.argument:
            return await self.sessions(call)
        wanted = int(call.typed.argument.lstrip("Cc"))
        if (title := await self._conversations.go_back(call.conversation, wanted)) is None:
            return call.say("choose.no_such_conversation")
        return call.say("choose.resumed", conversation=conversation_key(wanted), title=title[:60]).strip()


def _item(text: str, *, is_current: bool, call: CommandCall) -> str:
    return call.say("choose.current", item=text) if is_current else text
