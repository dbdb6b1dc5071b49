"""`dingbridge migrate`."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from bridge.app.backups.layout import MIGRATING, Storage, is_stored_file, newest_media, refuse_mismatched_state
from bridge.app.backups.replacing import leave_marker, locked, scratch_in, swap
from bridge.cluster.shared_folder import claim_folder
from bridge.model import StoreError
from bridge.store.postgres.copying import load
from bridge.store.postgres.replacing import without_nodes
from bridge.store.postgres.schema import has_state
from bridge.store.sessions import move_sessions
from bridge.store.sqlite import SqliteEngine
from bridge.store.sqlite_backup import changing, copy_database
from bridge.store.sqlite_inspection import has_database
from bridge.workspaces.layout import WORKSPACES


@dataclass(frozen=True)
class MigrationReport:
    """`rows` are by table. `replaced_files` holds what `shared_dir` had in it, such as the files of an earlier try."""

    rows: dict[str, int]
    replaced_files: Path | None


def migrate(url: str, storage: Storage) -> MigrationReport:
    """Nothing counts until the database commits, which is the last step."""
    state_dir, files_dir = storage.state_dir, storage.files_dir
    if not has_database(state_dir):
        raise StoreError(f"{state_dir} holds no SQLite state to copy; `dingbridge run` starts a new one")
    with locked(storage):
        refuse_mismatched_state(state_dir)
        with without_nodes(url) as db, scratch_in(state_dir) as scratch:
            if has_state(db):
                raise StoreError("the database has a state already; name an empty one. Nothing was changed")
            if files_dir != state_dir and newest_media(files_dir) and not (files_dir / MIGRATING).exists():
                raise StoreError(f"shared_dir: {files_dir} holds the files of another state; name an empty folder")
            _prepare_copy(storage, scratch)
            rows = load(scratch, db)
            replaced = _bring_files(state_dir, files_dir) if files_dir != state_dir else None
            claim_folder(db, files_dir)
        (files_dir / MIGRATING).unlink(missing_ok=True)
    return MigrationReport(rows, replaced)


def _prepare_copy(storage: Storage, scratch: Path) -> None:
    copy_database(storage.state_dir, scratch)
    SqliteEngine(scratch).close()  # Opening it upgrades it.
    if storage.files_dir != storage.state_dir:
        with changing(scratch) as copy:
            move_sessions(copy, (storage.state_dir / WORKSPACES).resolve(), storage.files_dir / WORKSPACES)


def _bring_files(state_dir: Path, files_dir: Path) -> Path | None:
    def is_brought(name: str) -> bool:
        return name == WORKSPACES or is_stored_file(name)

    with scratch_in(files_dir) as copies:
        for path in state_dir.iterdir():
            if is_brought(path.name):
                _copy(path.resolve(), copies / path.name, follows_links=path.name != WORKSPACES)
        os.sync()
        leave_marker(files_dir / MIGRATING)
        return swap(files_dir, copies, is_brought)


def _copy(source: Path, target: Path, *, follows_links: bool) -> None:
    """An operator's link leads to another disk, but an agent's may lead anywhere.

    Unlike `shutil`, cp takes whatever else an agent may have left: pipes, sockets, hard links and sparse files.
    """
    command = ("cp", "-RLp" if follows_links else "-a", source, target)
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        cause = done.stderr.partition("\n")[0]
        raise StoreError(f"cannot copy {source}: {cause}")
