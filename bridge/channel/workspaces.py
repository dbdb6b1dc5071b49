"""Which workspace a conversation works in, and what its people and its agent are told about it."""

from collections.abc import Sequence
from contextlib import suppress

from bridge.channel.registries import RunningAgent
from bridge.channel.settings import CoreSettings
from bridge.kit.notes import BestEffortNotes, Notes
from bridge.model import Envelope, StoreError, well_formed
from bridge.store.records import Conversation
from bridge.tasks import Tasks
from bridge.workspaces.errors import WorkspaceError
from bridge.workspaces.options import Owner
from bridge.workspaces.workspace import Workspace

_FILES_NAMED = 15
_LONGEST_DETAIL = 1200
_NEWS_KEPT = 10


def workspace_of(conversation: Conversation, agent: RunningAgent, envelope: Envelope | None = None) -> Workspace | None:
    """None where everyone works in the agent's own folder, outside any sandbox. `envelope` gives names for lists."""
    if not agent.workspaces:
        return None
    names = (envelope.chat.title, envelope.sender.name if conversation.owner else "") if envelope else ()
    # A person's DMs share one workspace, since a DM that we open ourselves has no id yet.
    chat = conversation.chat_id if conversation.is_group else ""
    return agent.workspaces.get(Owner(conversation.channel, chat, conversation.owner, *names))


def file_list(files: Sequence[str], settings: CoreSettings) -> str:
    """A line each, for the first few."""
    lines = [" ".join(well_formed(name).split()) for name in files[:_FILES_NAMED]]
    more = [settings.say("workspace.more_files", count=len(files) - len(lines))] if len(files) > len(lines) else []
    return "\n".join([*lines, *more])


def explain_error(error: WorkspaceError, settings: CoreSettings) -> str:
    detail = well_formed(settings.secrets.mask(error.detail))[-_LONGEST_DETAIL:].strip()
    values = {"detail": detail, "files": file_list(error.files, settings), "branch": error.branch}
    return settings.say(f"workspace_error.{error.reason}", **values).strip()


class WorkspaceNews:
    """What has happened to a workspace's files behind its agent's back, until the next prompt there says so."""

    def __init__(self, notes: Notes, tasks: Tasks) -> None:
        self._tasks = tasks
        self._notes = notes
        self._being_told: set[str] = set()

    async def untold(self, key: str) -> list[str]:
        news: list[str] = await self._notes.get(key) or []
        if news:
            self._being_told.add(key)
        return news

    async def add(self, key: str, text: str) -> None:
        with suppress(StoreError):
            await self._notes.change(key, lambda news: [*(news or []), text][-_NEWS_KEPT:])

    def mark_told(self, key: str) -> None:
        if key in self._being_told:
            self._being_told.remove(key)
            self._tasks.spawn(BestEffortNotes(self._notes).delete(key))
