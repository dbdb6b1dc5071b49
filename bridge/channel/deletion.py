"""Deleting a conversation with its files."""

import asyncio
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import structlog

from bridge.channel.console import Console
from bridge.channel.registries import Agents
from bridge.channel.sessions import address_of
from bridge.channel.settings import CurrentSettings
from bridge.channel.turns.lanes import Lanes
from bridge.channel.watchers import Watchers
from bridge.channel.workspaces import workspace_of
from bridge.kit.nodes import Nodes
from bridge.media.workspace import PlainFolder, remove_copies
from bridge.model import Outcome, conversation_ids_in, conversation_key
from bridge.store.conversations import Conversations
from bridge.store.records import SessionRecord
from bridge.store.sessions import Sessions
from bridge.workspaces.errors import WorkspaceError

log = structlog.get_logger()

_LONGEST_STOP = 20


@contextmanager
def _logging_failure() -> Iterator[None]:
    try:
        yield
    except WorkspaceError as error:
        log.warning("workspace.failed", reason=error.reason.value)


class Deletion:
    def __init__(
        self,
        conversations: Conversations,
        sessions: Sessions,
        lanes: Lanes,
        agents: Agents,
        console: Callable[[], Console | None],
        forget_tools: Callable[[int], None],
        watchers: Watchers,
        settings: CurrentSettings,
        nodes: Nodes,
    ) -> None:
        self._nodes = nodes
        self._conversations = conversations
        self._sessions = sessions
        self._lanes = lanes
        self._agents = agents
        self._console = console
        self._forget_tools = forget_tools
        self._watchers = watchers
        self._settings = settings
        nodes.answer("deleting", self._stop_here)

    async def delete(self, conversation_id: int) -> bool:
        """Stops its turns first. False if there is no such conversation."""
        await self._conversations.close(conversation_id)  # From here on, the chat's messages join a new one.
        await self._stop_everywhere(conversation_id)
        sessions = await self._sessions.all_of(conversation_id)
        for session in sessions:  # First, so that after a crash the conversation is there to be deleted again.
            await self._remove_from_workspace(conversation_id, session)
        conversation = await self._conversations.delete(conversation_id)
        await self._stop_everywhere(conversation_id)
        if not conversation:
            return False
        await asyncio.to_thread(
            self._remove_files, conversation_id, [each.folder for each in sessions if not each.process_key]
        )
        for agent in list(self._agents.values()):  # A turn that was stopped early has left copies and no session.
            if workspace := workspace_of(conversation, agent):
                with _logging_failure():
                    await workspace.remove_attachments(conversation_key(conversation_id))
        log.info("conversation.deleted", channel=conversation.channel, conversation=conversation_key(conversation_id))
        self._watchers.stored(conversation_id)
        return True

    async def remove_orphans(self) -> int:
        """Removes the files that a deletion left when it was cut short, and counts their conversations."""
        orphans = await self._conversations.deleted_among(await asyncio.to_thread(self._conversations_on_disk))
        for conversation_id in orphans:
            await asyncio.to_thread(self._remove_files, conversation_id, [])
        return len(orphans)

    async def _stop_everywhere(self, conversation_id: int) -> None:
        await asyncio.gather(
            self._stop_here(conversation_id), self._nodes.ask_all("deleting", conversation_id, _LONGEST_STOP)
        )

    async def _stop_here(self, conversation_id: int) -> None:
        self._lanes.stop(self._lanes.turns_of(conversation_id), Outcome.DELETED)
        for session in await self._sessions.all_of(conversation_id):
            if (agent := self._agents.get(session.agent)) and agent.workspaces and session.process_key:
                await agent.bridge.cancel(address_of(session), background=True)
                await agent.bridge.release(address_of(session))
        self._forget_tools(conversation_id)

    async def _remove_from_workspace(self, conversation_id: int, session: SessionRecord) -> None:
        """Removes the agent's transcript of the session, and its copies of the attachments."""
        agent = self._agents.get(session.agent)
        if not (agent and agent.workspaces and session.process_key):
            return
        with _logging_failure():
            if workspace := await agent.workspaces.on_disk(session.process_key):
                await workspace.remove_attachments(conversation_key(conversation_id))
                if not await workspace.forget(session.agents_id):
                    log.warning("workspace.failed", reason="transcript_kept")

    def _conversations_on_disk(self) -> list[int]:
        consoles = console.conversations_on_disk() if (console := self._console()) else []
        return list({*conversation_ids_in(self._settings().files_dir / "media"), *consoles})

    def _remove_files(self, conversation_id: int, folders: Iterable[Path | None]) -> None:
        for folder in filter(None, {*folders, *(agent.settings.cwd for agent in list(self._agents.values()))}):
            remove_copies(PlainFolder(folder), conversation_key(conversation_id))
        shutil.rmtree(self._settings().media_folder(conversation_id), ignore_errors=True)
        if console := self._console():
            console.remove_files(conversation_id)
