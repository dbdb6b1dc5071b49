"""What a restore and a migration both do with folders: lock, prepare in a scratch one, and move the old state aside."""

import fcntl
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bridge.app.backups.layout import REPLACED, UNPACKED, Storage
from bridge.media.disk import opened, sync_to_disk
from bridge.model import StoreError
from bridge.workspaces.files import remove


@contextmanager
def locked(storage: Storage) -> Iterator[None]:
    """Takes the lock that a running bridge holds."""
    storage.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    storage.files_dir.mkdir(mode=0o700, exist_ok=True)
    for path in (storage.state_dir, storage.files_dir):
        if path.stat().st_uid != os.geteuid():
            raise StoreError(f"{path} belongs to another account; run this as the one that runs the bridge")
    with opened(storage.state_dir, folder=True) as folder:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoreError(f"dingbridge is running on {storage.state_dir}; stop it first") from None
        storage.state_dir.chmod(0o700)
        storage.files_dir.chmod(0o700)
        yield


@contextmanager
def scratch_in(parent: Path) -> Iterator[Path]:
    """It always has the same name, so that the next try clears away what a killed one left."""
    remove(scratch := parent / UNPACKED)
    scratch.mkdir()
    try:
        yield scratch
    finally:
        with suppress(OSError):
            remove(scratch)


def leave_marker(path: Path) -> None:
    path.touch()
    sync_to_disk(path)


def swap(folder: Path, new: Path, is_replaced: Callable[[str], bool], old_database: Path | None = None) -> Path | None:
    """Moves what `new` holds into `folder`. Returns the folder that now holds what was replaced, if anything was."""
    aside = Path(tempfile.mkdtemp(prefix=f"{REPLACED}{time.strftime('%Y%m%d-%H%M%S')}-", dir=folder))
    if old_database:
        old_database.rename(aside / old_database.name)
    for path in list(folder.iterdir()):
        if is_replaced(path.name):
            path.rename(aside / path.name)
    for path in list(new.iterdir()):
        path.rename(folder / path.name)
    sync_to_disk(aside)
    with suppress(OSError):
        aside.rmdir()  # Succeeds only if nothing was replaced.
    return aside if aside.exists() else None
