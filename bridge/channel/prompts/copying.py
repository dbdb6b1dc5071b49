"""Copying attachments into workspaces, one turn's at a time."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from bridge.media.workspace import AgentFolder, copy_to_workspace
from bridge.tasks import at_most

_LONGEST_WAIT = 0.5


class WorkspaceCopier:
    """Downloads are shared fairly, so many turns get their files together. Copying them all at once stalls the loop."""

    def __init__(self, longest_wait: float = _LONGEST_WAIT) -> None:
        self._longest_wait = longest_wait
        self._one_at_a_time = asyncio.Lock()

    async def copy(self, workspace: AgentFolder, conversation: str, files: Sequence[Path]) -> dict[Path, Path]:
        async with AsyncExitStack() as held:
            async with at_most(self._longest_wait):  # Someone's huge or stalled copy must not hold up the others.
                await held.enter_async_context(self._one_at_a_time)
            return await asyncio.to_thread(copy_to_workspace, workspace, conversation, files)
