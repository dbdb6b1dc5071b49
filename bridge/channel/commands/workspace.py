"""Commands that act on a person's private workspace."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from functools import wraps

from bridge.channel.commands.table import CommandCall, ParsedCommand, command
from bridge.channel.outbox.delivery import Delivery
from bridge.channel.outbox.files import save_outgoing
from bridge.channel.outbox.replies import Addressee
from bridge.channel.registries import Agents, Channels, agent_for
from bridge.channel.workspaces import WorkspaceNews, explain_error, file_list, workspace_of
from bridge.model import Reply, conversation_key
from bridge.store.history import History
from bridge.workspaces.changes import Diff
from bridge.workspaces.errors import Reason, WorkspaceError
from bridge.workspaces.workspace import Workspace

_LONGEST_PATCH_IN_CHAT = 3000
_InWorkspace = Callable[["WorkspaceCommands", CommandCall, Workspace], Awaitable[str]]


def _in_workspace(handler: _InWorkspace) -> Callable[["WorkspaceCommands", CommandCall], Awaitable[str]]:
    """Gives the handler its caller's workspace, and turns what goes wrong there into words."""

    @wraps(handler)
    async def handle(self: "WorkspaceCommands", call: CommandCall) -> str:
        try:
            return await handler(self, call, self.workspace_for(call))
        except WorkspaceError as error:
            return explain_error(error, call.settings)

    return handle


class WorkspaceCommands:
    def __init__(
        self, channels: Channels, agents: Agents, news: WorkspaceNews, history: History, delivery: Delivery
    ) -> None:
        self._channels = channels
        self._agents = agents
        self._news = news
        self._history = history
        self._delivery = delivery

    def workspace_for(self, call: CommandCall) -> Workspace:
        agent = agent_for(call.conversation, self._channels, self._agents)
        if workspace := workspace_of(call.conversation, agent, call.message.envelope):
            return workspace
        raise WorkspaceError(Reason.SHARED)

    def _is_private(self, call: CommandCall) -> bool:
        return agent_for(call.conversation, self._channels, self._agents).has_private_workspaces

    @command("diff", works=_is_private)
    @_in_workspace
    async def diff(self, call: CommandCall, workspace: Workspace) -> str:
        if not (diff := await workspace.diff()).files:
            return call.say("workspace.no_changes")
        replies = await asyncio.to_thread(self._diff_replies, call, diff)
        await self._delivery.post(call.typed.channel, call.conversation.id, replies, answering=call.message.id)
        return ""

    def _diff_replies(self, call: CommandCall, diff: Diff) -> list[Reply]:
        to, settings = Addressee.of(self._channels[call.typed.channel], call.message.envelope), call.settings
        added, removed = (sum(getattr(file, count) or 0 for file in diff.files) for count in ("added", "removed"))
        heading = call.say("workspace.diff", count=len(diff.files), added=added, removed=removed)
        if diff.patch is not None and len(diff.patch) <= _LONGEST_PATCH_IN_CHAT:
            patch = re.sub(r"(?m)^(?:diff --git|index) .*\n(?=index |--- )", "", diff.patch.decode(errors="replace"))
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", patch))])
            return to.answer(f"{heading}\n\n{fence}diff\n{patch}{fence}")
        lines = [
            f"{file.path} +{file.added} -{file.removed}" if file.added is not None else file.path for file in diff.files
        ]
        summary = f"{heading}\n{file_list(lines, settings)}"
        if diff.patch is None or len(diff.patch) > settings.limits.outgoing_file_bytes:
            return to.notice(f"{summary}\n{call.say('workspace.patch_too_large')}")
        content = settings.secrets.mask_bytes(diff.patch)
        name = f"changes-{conversation_key(call.conversation.id)}.patch"
        return [
            *to.notice(summary),
            to.file(save_outgoing(settings.media_folder(call.conversation.id) / "out", name, content)),
        ]

    def _is_read_only(self, call: CommandCall) -> bool:
        envelope = call.message.envelope
        return self._channels.settings(call.typed.channel).is_read_only(envelope.chat, envelope.sender)

    def _may_change(self, call: CommandCall) -> bool:
        return self._is_private(call) and not self._is_read_only(call)

    @command("undo", is_repeatable=False, works=_may_change)
    @_in_workspace
    async def undo(self, call: CommandCall, workspace: Workspace) -> str:
        if self._is_read_only(call):
            return call.say("read_only")
        files = file_list(await workspace.undo(), call.settings)
        await self._news.add(workspace.key, call.say("prompt.undone", files=files))
        return call.say("workspace.undone", files=files)

    @command("sync", works=_is_private)
    @_in_workspace
    async def sync(self, call: CommandCall, workspace: Workspace) -> str:
        synced = await workspace.sync()
        if not synced.files and not synced.conflicts:
            return call.say("workspace.up_to_date")
        await self._news.add(workspace.key, call.say("prompt.synced", files=file_list(synced.files, call.settings)))
        if not synced.conflicts:
            return call.say("workspace.synced", count=len(synced.files))
        conflicts = file_list(synced.conflicts, call.settings)
        await self._news.add(workspace.key, call.say("prompt.conflicts", files=conflicts))
        return call.say("workspace.conflicts", files=conflicts)

    async def _means_push(self, typed: ParsedCommand) -> ParsedCommand | None:
        """A message in quotes is the commit's. "/push the fix to production" is something to ask the agent."""
        return typed if not typed.argument or re.fullmatch(r"[\"“＂].+[\"”＂]", typed.argument, re.DOTALL) else None

    @command("push", argument=".*", refine=_means_push, works=_may_change)
    @_in_workspace
    async def push(self, call: CommandCall, workspace: Workspace) -> str:
        if self._is_read_only(call):
            return call.say("read_only")
        sender, heading = call.message.envelope.sender, await self._history.heading(call.conversation.id)
        message = (
            call.typed.argument[1:-1] or (heading.title if heading else "") or call.say("workspace.commit_message")
        )
        pushed = await workspace.push(sender.name or sender.id, call.settings.secrets.mask(message))
        key = "workspace.pushed" if pushed.remote else "workspace.committed"
        text = call.say(key, count=len(pushed.files), branch=pushed.branch, remote=pushed.remote)
        return f"{text}\n{call.say('workspace.merge_request', link=pushed.link)}" if pushed.link else text
