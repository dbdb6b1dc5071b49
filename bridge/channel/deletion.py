"""Deleting a conversation with its files."""

import asyncio
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import structlog

from bridge.channel.console import Console
from bridge.channel.registries import Agents
from bridge.channel.settings import CurrentSettings
from bridge.channel.turns.lanes import Lanes
from bridge.channel.watchers import Watchers
from bridge.media.workspace import remove_copies
from bridge.model import Outcome, conversation_ids_in, conversation_key
from bridge.store.conversations import Conversations
from bridge.store.sessions import Sessions

log = structlog.get_logger()


class Deletion:
    def __init__(
        self,
        conversations: Conversations,
        sessions: Sessions,
        lanes: Lanes,
        agents: Agents,
        console: Callable[[], Console | None],
        watchers: Watchers,
        settings: CurrentSettings,
    ) -> None:
        self._conversations = conversations
        self._sessions = sessions
        self._lanes = lanes
        self._agents = agents
        self._console = console
        self._watchers = watchers
        self._settings = settings

    async def delete(self, conversation_id: int) -> bool:
        """Stops its turns first. False if there is no such conversation."""
        await self._conversations.close(conversation_id)  # From here on, the chat's messages join a new one.
        self._lanes.stop(self._lanes.turns_of(conversation_id), Outcome.DELETED)
        sessions = await self._sessions.all_of(conversation_id)
        conversation = await self._conversations.delete(conversation_id)
        self._lanes.stop(self._lanes.turns_of(conversation_id), Outcome.DELETED)
        if not conversation:
            return False
        await asyncio.to_thread(self._remove_files, conversation_id, [session.folder for session in sessions])
        log.info("conversation.deleted", channel=conversation.channel, conversation=conversation_key(conversation_id))
        self._watchers.stored(conversation_id)
        return True

    async def remove_orphans(self) -> int:
        """Removes the files that a deletion left when it was cut short, and counts their conversations."""
        orphans = await self._conversations.deleted_among(await asyncio.to_thread(self._conversations_on_disk))
        for conversation_id in orphans:
            await asyncio.to_thread(self._remove_files, conversation_id, [])
        return len(orphans)

    def _conversations_on_disk(self) -> list[int]:
        consoles = console.conversations_on_disk() if (console := self._console()) else []
        return list({*conversation_ids_in(self._settings().state_dir / "media"), *consoles})

    def _remove_files(self, conversation_id: int, folders: Iterable[Path | None]) -> None:
        for folder in filter(None, {*folders, *(agent.settings.cwd for agent in list(self._agents.values()))}):
            remove_copies(folder, conversation_key(conversation_id))
        shutil.rmtree(self._settings().media_folder(conversation_id), ignore_errors=True)
        if console := self._console():
            console.remove_files(conversation_id)
