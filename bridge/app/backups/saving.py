"""`dingbridge backup`."""

import asyncio
import itertools
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from bridge.app.backups.archive import created_at, write_archive
from bridge.app.backups.layout import SAVED_WORK, Storage, is_stored_file, refuse_unfinished_restore
from bridge.media.disk import opened, replacing
from bridge.model import StoreError
from bridge.store.sqlite import FILE_NAME
from bridge.store.sqlite_backup import copy_database
from bridge.store.sqlite_inspection import has_database
from bridge.workspaces.inventory import save_work
from bridge.workspaces.layout import WORKSPACES


def back_up(storage: Storage, target: Path) -> int:
    """Returns the number of files saved. `target` gets its name only once it is whole and on disk."""
    target, files_dir = target.resolve(), storage.files_dir
    refuse_unfinished_restore(files_dir)
    if not (storage.database or has_database(files_dir)):
        raise StoreError(f"{files_dir} holds no database to back up")
    _refuse_bad_target(files_dir, target)
    with (
        opened(target.parent, folder=True) as folder,
        tempfile.TemporaryDirectory(prefix=".dingbridge-", dir=target.parent) as scratch,
    ):
        # The database goes first: a file is on disk before its row is, so the files read later cover every row.
        _copy_database(storage, Path(scratch))
        work = Path(scratch, SAVED_WORK)
        failed = asyncio.run(save_work(files_dir / WORKSPACES, work))
        with replacing(target.name, folder) as file:
            database = [(FILE_NAME, Path(scratch, FILE_NAME))]
            changes = ((f"{SAVED_WORK}/{path.name}", path) for path in work.glob("*"))
            count = write_archive(file, itertools.chain(database, changes, _files(files_dir)))
            file.flush()
            os.fsync(file.fileno())
        os.fsync(folder)
    if failed:
        raise StoreError(
            f"{target} holds all but the work in these workspaces, which could not be read: {', '.join(failed)}"
        )
    return count


def _copy_database(storage: Storage, folder: Path) -> None:
    """An archive always holds SQLite's file, so that it can be restored into either database."""
    if storage.database:
        from bridge.app.backups.on_postgres import copy_snapshot

        copy_snapshot(storage.database, storage.files_dir, folder)
    else:
        copy_database(storage.files_dir, folder)


def _refuse_bad_target(files_dir: Path, target: Path) -> None:
    if target.is_relative_to(files_dir):
        raise StoreError(f"{target} is inside the state that it would save; name a file elsewhere")
    if target.exists() and not target.is_file():
        raise StoreError(f"{target} is not a file; name one, such as backup.tar.gz")
    if target.exists() and target.stat().st_size:
        try:
            created_at(target)
        except StoreError:
            raise StoreError(f"{target} exists, and only an earlier backup is replaced; name another file") from None


def _files(files_dir: Path) -> Iterator[tuple[str, Path]]:
    for top in files_dir.iterdir():
        if is_stored_file(top.name):
            yield from ((str(path.relative_to(files_dir)), path) for path in _files_under(top))


def _files_under(path: Path) -> Iterator[Path]:
    """Follows links, with which an operator may have put a folder on another disk. Skips files being written."""
    if path.is_dir():
        with suppress(FileNotFoundError), os.scandir(path) as entries:
            for entry in entries:
                yield from _files_under(Path(entry.path))
    elif path.is_file() and not path.match(".*.part"):
        yield path
