"""Finds out whether the daemon's workspace is a folder that we have too."""

import asyncio
from pathlib import Path
from tempfile import NamedTemporaryFile

from bridge.agents.daemon.link import DaemonLink
from daemon_client import DaemonError


class WorkspaceProbe:
    """The same path may be another folder, as in two containers. The proof is a new file that the daemon can see."""

    def __init__(self, link: DaemonLink) -> None:
        self._link = link
        self._lock = asyncio.Lock()
        self._checked: tuple[str, int] | None = None
        self._shared = False

    async def if_shared(self, path: str) -> Path | None:
        async with self._lock:
            # After an outage it may be another daemon.
            if self._checked != (subject := (path, self._link.outages)):
                try:
                    self._shared = await self._link.retry(lambda: self._probe(path), attempts=3)
                    self._checked = subject
                except (OSError, DaemonError):
                    return None
            return Path(path) if self._shared else None

    async def _probe(self, path: str) -> bool:
        root = Path(path)
        if not root.is_absolute():
            return False
        # Under another account than the daemon's, our own folder may be the only one that we can write in.
        ours = root / ".dingbridge"
        folder = ours if ours.is_dir() and not ours.is_symlink() else root
        with NamedTemporaryFile(dir=folder, prefix=".dingbridge-probe-") as probe:
            return await self._link.client.has_path(path, str(Path(probe.name).relative_to(root)))
