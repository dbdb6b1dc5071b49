"""`dingbridge restore`."""

import asyncio
import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from bridge.app.backups.archive import created_at, unpack
from bridge.app.backups.layout import REPLACED, SAVED_WORK, UNFINISHED, UNPACKED, is_replaced_by_restore, is_saved
from bridge.media.disk import opened, sync_to_disk
from bridge.model import StoreError
from bridge.store.sqlite_backup import Restored, prepare_restored
from bridge.store.sqlite_inspection import has_database
from bridge.workspaces.errors import WorkspaceError
from bridge.workspaces.inventory import restore_work
from bridge.workspaces.layout import WORKSPACES


@dataclass(frozen=True)
class RestoreReport:
    """`kept_workspaces` exist already, so the backup's work for them was left out."""

    backup_made_at: float
    replaced_state: Path | None
    database: Restored
    kept_workspaces: list[str]


def restore(state_dir: Path, archive: Path) -> RestoreReport:
    """The state is replaced only after the whole archive has been unpacked and checked."""
    made_at = created_at(archive)
    if made_at > time.time():  # New ids, and the line between old work and new, both come from the clock.
        raise StoreError(f"this machine's clock is earlier than the time when {archive} was made; set the clock")
    with _locked(state_dir):
        unpacked = state_dir / UNPACKED
        shutil.rmtree(unpacked, ignore_errors=True)
        unpacked.mkdir()
        try:
            unpack(archive, unpacked, is_saved)
            if not has_database(unpacked):
                raise StoreError(f"{archive} is damaged: it holds no database")
            database = prepare_restored(unpacked, state_dir)
            kept = _restore_workspaces(state_dir, unpacked / SAVED_WORK)
            os.sync()
            return RestoreReport(made_at, _swap(state_dir, unpacked), database, kept)
        finally:
            shutil.rmtree(unpacked, ignore_errors=True)


def _restore_workspaces(state_dir: Path, saved: Path) -> list[str]:
    try:
        kept = asyncio.run(restore_work(state_dir / WORKSPACES, saved))
    except WorkspaceError as error:
        raise StoreError(f"the workspaces' work cannot be restored: {error.reason}: {error.detail}") from None
    shutil.rmtree(saved, ignore_errors=True)
    return kept


@contextmanager
def _locked(state_dir: Path) -> Iterator[None]:
    """Takes the lock that a running bridge holds."""
    state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    if state_dir.stat().st_uid != os.geteuid():
        raise StoreError(f"{state_dir} belongs to another account; run this as the one that runs the bridge")
    with opened(state_dir, folder=True) as folder:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoreError(f"dingbridge is running on {state_dir}; stop it first") from None
        state_dir.chmod(0o700)
        yield


def _swap(state_dir: Path, unpacked: Path) -> Path | None:
    """Returns the folder that now holds the old state, its WAL included, if there was one."""
    marker = state_dir / UNFINISHED  # No bridge starts while this exists, so none runs on half of each state.
    marker.touch()
    sync_to_disk(marker)
    aside = Path(tempfile.mkdtemp(prefix=f"{REPLACED}{time.strftime('%Y%m%d-%H%M%S')}-", dir=state_dir))
    for path in list(state_dir.iterdir()):
        if is_replaced_by_restore(path.name):
            path.rename(aside / path.name)
    for path in list(unpacked.iterdir()):
        path.rename(state_dir / path.name)
    sync_to_disk(aside)
    marker.unlink()
    with suppress(OSError):
        aside.rmdir()  # Succeeds only if nothing was replaced.
    sync_to_disk(state_dir)
    return aside if aside.exists() else None
