"""Which requests need no person's approval."""

import asyncio
import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Literal

from bridge.agents.events import PermissionRequest
from bridge.channel.approvals.listed_commands import is_listed
from bridge.channel.approvals.own_files import are_ordinary, place_in
from bridge.channel.registries import RunningAgent
from bridge.channel.workspaces import workspace_of
from bridge.model import StoreError
from bridge.settings import ChannelSettings
from bridge.store.records import Turn
from bridge.store.requests import Requests

_READING = ("read", "search", "fetch")
_FILE_TOOLS = ("read", "edit", "delete", "move")


class Rules:
    """The rules for one turn. A turn that only plans may change nothing, whoever would approve it."""

    def __init__(
        self, remembered: Requests, turn: Turn, agent: RunningAgent, channel: ChannelSettings, *, plans: bool
    ) -> None:
        self._remembered = remembered
        self._agent = agent
        self._plans = plans
        self._key = (turn.conversation.id, agent.name, turn.sender_id)
        self._workspace = workspace_of(turn.conversation, agent, turn.asked_by.envelope)
        self._is_isolated = agent.isolates_people
        self._is_shared = not turn.conversation.owner
        # A hook's or a script's data may tell the agent what to run, and the person has not read it.
        trigger = turn.asked_by.envelope.trigger
        is_own_words = trigger is None or trigger.origin == "schedule"
        self._remembers = self._is_isolated and channel.approvers == "asker" and is_own_words

    def may_be_a_colleagues(self, request: PermissionRequest) -> bool:
        """In a shared conversation, work in the background may be anyone's, so no earlier approval covers it."""
        return self._is_shared and request.is_background

    async def verdict(self, request: PermissionRequest) -> Literal["approve", "deny"] | None:
        """None if a person has to decide."""
        if request.questions:
            return None
        if self._plans and request.kind not in _READING:
            return "deny"
        if self.may_be_a_colleagues(request):
            return "approve" if request.command and self._is_listed(request, await self._folder_of(request)) else None
        check = self._is_known_command if request.command else self._touches_only_own_files
        return "approve" if await check(request) else None

    async def note_approved(self, request: PermissionRequest) -> None:
        if self._remembers and request.command and not self.may_be_a_colleagues(request):
            with suppress(StoreError):
                await self._remembered.note_approved(*self._key, _digest(request, await self._folder_of(request)))

    async def _touches_only_own_files(self, request: PermissionRequest) -> bool:
        """An edit must be one that `/undo` can take back."""
        if not (self._is_isolated and self._workspace and request.kind in _FILE_TOOLS and request.paths):
            return False
        folder = self._workspace.folder
        files = await asyncio.to_thread(lambda: [file for path in request.paths if (file := place_in(folder, path))])
        if len(files) < len(request.paths):
            return False
        return request.kind in _READING or (
            await asyncio.to_thread(are_ordinary, folder, files) and await self._workspace.checkpoints_cover(files)
        )

    def _is_listed(self, request: PermissionRequest, folder: Path | None) -> bool:
        """The operator's list is for the project: `make test` in another folder is another program."""
        return folder is not None and is_listed(request.command, self._agent.settings.allow_commands)

    async def _is_known_command(self, request: PermissionRequest) -> bool:
        folder = await self._folder_of(request)
        if self._is_listed(request, folder):
            return True
        with suppress(StoreError):
            return self._remembers and await self._remembered.was_approved(*self._key, _digest(request, folder))
        return False

    async def _folder_of(self, request: PermissionRequest) -> Path | None:
        """Where a command runs, relative to the agent's own folder, which it may name or not. None if elsewhere."""
        if not request.folder:
            return Path()
        own = self._workspace.folder if self._workspace else self._agent.settings.cwd
        place = await asyncio.to_thread(place_in, own, request.folder) if own else None
        return place.relative_to(own) if own and place else None


def _digest(request: PermissionRequest, folder: Path | None) -> str:
    """Only this is stored, since the command may hold a secret."""
    where = ["inside", str(folder)] if folder else ["outside", request.folder]
    return hashlib.sha256(json.dumps([request.command.strip(" \n"), *where]).encode()).hexdigest()
