"""`dingbridge restore`."""

import asyncio
import os
import shutil
import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from bridge.app.backups.archive import created_at, unpack
from bridge.app.backups.layout import (
    SAVED_WORK,
    UNFINISHED,
    Storage,
    is_replaced_by_restore,
    is_saved,
    is_stored_file,
)
from bridge.app.backups.replacing import leave_marker, locked, scratch_in, swap
from bridge.app.backups.waiting_mail import settle_mail
from bridge.media.disk import sync_to_disk
from bridge.model import StoreError
from bridge.store.sqlite import FILE_NAME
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


def restore(storage: Storage, archive: Path, lost_notice: str) -> RestoreReport:
    """The state is replaced only after the whole archive has been unpacked and checked.

    `lost_notice` is for whoever sent a message that a node had taken, and not yet recorded, at the time of the backup.
    """
    made_at = created_at(archive)
    if made_at > time.time():  # New ids, and the line between old work and new, both come from the clock.
        raise StoreError(f"this machine's clock is earlier than the time when {archive} was made; set the clock")
    with locked(storage):
        restoring = _Restore(storage.files_dir, archive, made_at, lost_notice)
        report = restoring.into_postgres(storage.database) if storage.database else restoring.into_sqlite()
        (storage.files_dir / UNFINISHED).unlink()
        sync_to_disk(storage.files_dir)
        return report


@dataclass(frozen=True)
class _Restore:
    """Both ways leave the marker `UNFINISHED`. No bridge starts while it exists, so none runs on half of each state."""

    files_dir: Path
    archive: Path
    made_at: float
    lost_notice: str

    def into_sqlite(self) -> RestoreReport:
        with scratch_in(self.files_dir) as unpacked:
            self._unpack(unpacked)
            database = self._prepare(unpacked, self.files_dir, ())
            kept = self._begin_replacing(unpacked)
            return RestoreReport(self.made_at, swap(self.files_dir, unpacked, is_replaced_by_restore), database, kept)

    def into_postgres(self, url: str) -> RestoreReport:
        """The database's mail is left in it. Those messages have not run, and will when a node starts."""
        from bridge.app.backups.on_postgres import copy_with_mail
        from bridge.cluster.shared_folder import claim_folder
        from bridge.store.postgres.copying import load
        from bridge.store.postgres.replacing import without_nodes
        from bridge.store.postgres.schema import has_state

        with without_nodes(url) as db, scratch_in(self.files_dir) as scratch:
            (unpacked := scratch / "unpacked").mkdir()
            self._unpack(unpacked)
            still_waiting = copy_with_mail(db, self.files_dir, scratch)
            old_database = scratch / FILE_NAME if has_state(db) else None
            database = self._prepare(unpacked, scratch, still_waiting)
            load(unpacked, db)
            for file in unpacked.glob(f"{FILE_NAME}*"):
                file.unlink()
            kept = self._begin_replacing(unpacked)
            aside = swap(self.files_dir, unpacked, is_stored_file, old_database)
            claim_folder(db, self.files_dir)
        return RestoreReport(self.made_at, aside, database, kept)

    def _unpack(self, unpacked: Path) -> None:
        unpack(self.archive, unpacked, is_saved)
        if not has_database(unpacked):
            raise StoreError(f"{self.archive} is damaged: it holds no database")

    def _prepare(self, unpacked: Path, replaced: Path, still_waiting: Collection[str]) -> Restored:
        database = prepare_restored(unpacked, replaced)
        database.unsent_replies += settle_mail(unpacked, still_waiting, self.lost_notice)
        return database

    def _begin_replacing(self, unpacked: Path) -> list[str]:
        """Returns the workspaces that were kept."""
        try:
            kept = asyncio.run(restore_work(self.files_dir / WORKSPACES, unpacked / SAVED_WORK))
        except WorkspaceError as error:
            raise StoreError(f"the workspaces' work cannot be restored: {error.reason}: {error.detail}") from None
        shutil.rmtree(unpacked / SAVED_WORK, ignore_errors=True)
        os.sync()
        leave_marker(self.files_dir / UNFINISHED)
        return kept
