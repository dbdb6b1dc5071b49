"""Which requests need no person's approval."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from bridge.agents.events import PermissionRequest
from bridge.channel.registries import RunningAgent
from bridge.channel.workspaces import workspace_of
from bridge.model import StoreError
from bridge.settings import ChannelSettings
from bridge.store.records import Turn
from bridge.store.requests import Requests

_READING = ("read", "search", "fetch")
_FILE_TOOLS = ("read", "search", "edit", "delete", "move")
# Editing one of these makes git, the agent or the next person's tools run something. /undo cannot take that back.
_RUNS_THINGS = re.compile(
    r"""(?:\A|/)(?:
        \.git | \.gitattributes | \.gitmodules | \.gitconfig | \.lfsconfig | \.githooks | \.husky
      | \.pre-commit-config\.ya?ml | \.?lefthook\.\w+ | \.envrc | \.env[^/]* | \.vscode | \.mcp\.json | opencode\.jsonc?
      | \.(?:qwen|claude|gemini|codex|opencode|cursor|kimi|qoder|augment|goose|copilot|agents) | \.github/hooks
    )(?:/|\Z)""",
    re.VERBOSE | re.IGNORECASE,
)
_PLAIN_WORD = r"""(?:[\w@%+=:,./*?~^\[\]-]|'[^'\n]*'|"[^"$`\\!\n]*")++"""
_SIMPLE_COMMAND = re.compile(rf"{_PLAIN_WORD}(?: +{_PLAIN_WORD})*+")


class Rules:
    """The rules for one turn. A turn that only plans may change nothing, whoever would approve it."""

    def __init__(
        self, remembered: Requests, turn: Turn, agent: RunningAgent, channel: ChannelSettings, *, plans: bool
    ) -> None:
        self._remembered = remembered
        self._agent = agent
        self._plans = plans
        self._key = (turn.conversation.id, agent.name, turn.sender_id)
        self._workspace = workspace_of(turn.conversation, agent) if agent.isolates_people else None
        self._remembers = bool(self._workspace) and channel.approvers == "asker"

    async def verdict(self, request: PermissionRequest) -> Literal["approve", "deny"] | None:
        """None if a person has to decide."""
        if request.questions:
            return None
        is_own_file = self._workspace and touches_only_own_files(request, self._workspace.folder)
        if self._plans and request.kind not in _READING:
            return "deny"
        if is_own_file or is_listed(request.command, self._agent.settings.allow_commands):
            return "approve"
        with suppress(StoreError):
            if self._remembers and request.command and await self._remembered.was_approved(*self._key, _exact(request)):
                return "approve"
        return None

    async def note_approved(self, request: PermissionRequest) -> None:
        if self._remembers and request.command:
            with suppress(StoreError):
                await self._remembered.note_approved(*self._key, _exact(request))


def _exact(request: PermissionRequest) -> str:
    """A digest of the command and its folder, since the command may hold a secret."""
    return hashlib.sha256(json.dumps([request.command.strip(), request.folder]).encode()).hexdigest()


def touches_only_own_files(request: PermissionRequest, folder: Path) -> bool:
    """Whether it reads or edits ordinary files of this folder and nothing else. Links are judged by where they lead."""
    if request.kind not in _FILE_TOOLS or request.command or not request.paths or any("\0" in p for p in request.paths):
        return False
    for path in request.paths:
        for whole in (Path(os.path.normpath(folder / path)), Path(os.path.realpath(folder / path))):
            if not whole.is_relative_to(folder):
                return False
            if request.kind not in _READING and _RUNS_THINGS.search(whole.relative_to(folder).as_posix()):
                return False
    return True


def is_listed(command: str, patterns: Sequence[str]) -> bool:
    """A `*` stands for plain arguments only, so a chain, a substitution or a redirection must be listed as it is."""
    if not (command := command.strip()):
        return False
    is_simple = _SIMPLE_COMMAND.fullmatch(command)
    return any(command == pattern or (is_simple and _matches(command, pattern)) for pattern in patterns)


def _matches(command: str, pattern: str) -> bool:
    only_stars = re.sub(r"[?\[]", r"[\g<0>]", pattern)
    return fnmatchcase(command, only_stars) or command == pattern.removesuffix(" *")
