"""Locks that hold between processes, and end with the process that holds them."""

import asyncio
import fcntl
import io
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from bridge.media.disk import error_code
from bridge.workspaces.errors import Reason, WorkspaceError

_PAUSE = 0.02


@asynccontextmanager
async def locked(path: Path, *, shared: bool = False, wait: bool = True) -> AsyncIterator[None]:
    """Without `wait`, a lock that someone else holds is `Reason.BUSY`."""
    with await asyncio.to_thread(_open, path) as file:
        while True:
            try:
                fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if not wait:
                    raise WorkspaceError(Reason.BUSY) from None
                await asyncio.sleep(_PAUSE)
        yield


@asynccontextmanager
async def operation(path: Path) -> AsyncIterator[None]:
    """Holds the lock, and reports a failure of the disk as a `WorkspaceError`."""
    try:
        async with locked(path):
            yield
    except OSError as error:
        raise WorkspaceError(Reason.DISK, error_code(error)) from error


def _open(path: Path) -> io.FileIO:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return io.FileIO(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+")
