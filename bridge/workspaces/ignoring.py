"""Which files of a private checkout no checkpoint holds, so that `/undo` cannot bring them back."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path

from bridge.workspaces.checkout import Checkout
from bridge.workspaces.errors import WorkspaceError
from bridge.workspaces.layout import Layout
from bridge.workspaces.record import load
from bridge.workspaces.workspace import Workspace

_NONE_IS_IGNORED = 1


async def checkpoints_cover(workspace: Workspace, files: Sequence[Path]) -> bool:
    """False if git ignores any of these, or cannot tell. It reads no index, and so needs no lock."""
    layout = Layout(workspace.tools.parent.parent, workspace.key)
    names = b"".join(os.fsencode(file) + b"\0" for file in files)
    try:
        if not (record := await asyncio.to_thread(load, layout)):
            return False
        checkout = await asyncio.to_thread(Checkout, layout, record, os.environ.get("PATH", os.defpath))
        done = await checkout.git.attempt("check-ignore", "--no-index", "-z", "--stdin", feed=names)
    except (OSError, WorkspaceError):
        return False
    return done.code == _NONE_IS_IGNORED and not done.errors.strip()
