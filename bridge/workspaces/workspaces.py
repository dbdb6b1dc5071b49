"""All the workspaces of one agent."""

import asyncio
import os
from pathlib import Path

from bridge.workspaces.layout import Layout
from bridge.workspaces.logins import SharedLogin
from bridge.workspaces.options import Options, Owner
from bridge.workspaces.project import Project
from bridge.workspaces.record import load
from bridge.workspaces.workspace import Workspace


class Workspaces:
    """`root` is the folder of every agent's workspaces. Make a new one when the options change."""

    def __init__(self, root: Path, options: Options) -> None:
        self._root = Path(os.path.realpath(root))
        self._options = options
        self._project = Project(self._root, options)
        self._login = SharedLogin(self._root, options)
        self._known: dict[Owner, Workspace] = {}

    def get(self, owner: Owner) -> Workspace:
        """Touches no file."""
        if owner not in self._known:
            layout = Layout(self._root, owner.key(self._options.agent))
            self._known[owner] = Workspace(layout, owner, self._options, self._project, self._login)
        elif any(owner.names):
            self._known[owner].owner = owner
        return self._known[owner]

    def by_key(self, key: str) -> Workspace:
        """One that `get` has given out."""
        return next(workspace for workspace in self._known.values() if workspace.key == key)

    async def on_disk(self, key: str) -> Workspace | None:
        """None if it was never made, or has been removed."""
        record = await asyncio.to_thread(load, Layout(self._root, key))
        return self.get(record.owner) if record and record.agent == self._options.agent else None

    async def read_project(self) -> None:
        """Does ahead what the first workspace would wait for, and raises what it would run into."""
        if self._options.private:
            await self._project.latest()
