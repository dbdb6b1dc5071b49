"""Which entries of the state's folder belong in a backup, and whether a state's database and files belong together."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from bridge.app.admin_client import SOCKET_NAME
from bridge.app.config_file import ConfigFile
from bridge.cluster.shared_folder import MARKS
from bridge.model import StoreError
from bridge.store.sqlite import FILE_NAME, reading
from bridge.store.sqlite_inspection import has_database, last_ids
from bridge.workspaces.layout import QWEN_DEFAULTS, WORKSPACES

# A restore works inside the folder, which may be a mount point or the only folder that this account can write.
UNPACKED = "restore-unpacked"
UNFINISHED = "restore-unfinished"
MIGRATING = "migrate-unfinished"
REPLACED = "replaced-"
# An agent writes in a workspace, so that is never copied as plain files. Its changes are in this folder of the archive.
SAVED_WORK = "workspace-work"
# The last two are the file system's own. A file server shows its snapshots in one.
_STAYING = (UNPACKED, UNFINISHED, MIGRATING, MARKS, WORKSPACES, QWEN_DEFAULTS, "lost+found", ".snapshot")


@dataclass(frozen=True, slots=True)
class Storage:
    """Where a state is. `files_dir` is `shared_dir` if there is one. `database` is None for SQLite."""

    state_dir: Path
    files_dir: Path
    database: str | None = field(repr=False)

    @classmethod
    def of(cls, config: ConfigFile) -> Self:
        database = config.database()
        return cls(config.state_dir(), config.files_dir() if database else config.state_dir(), database)


def is_replaced_by_restore(name: str) -> bool:
    """For an entry directly in the folder. The others are neither saved nor moved."""
    return name not in _STAYING and not name.startswith(REPLACED)


def is_saved(name: str) -> bool:
    """For an entry directly in the folder. The saved database is a single file, with no WAL or journal."""
    return is_replaced_by_restore(name) and name != SOCKET_NAME and not name.startswith(f"{FILE_NAME}-")


def is_stored_file(name: str) -> bool:
    """For an entry directly in the folder: whether it is saved, and is not the database."""
    return is_saved(name) and name != FILE_NAME


def newest_media(files_dir: Path) -> int:
    """The highest id of a conversation that has files there, or 0."""
    names = (path.name for path in files_dir.glob("media/c*"))
    return max((int(name[1:]) for name in names if re.fullmatch("c[0-9]+", name)), default=0)


def refuse_unfinished_restore(state_dir: Path) -> None:
    if (state_dir / UNFINISHED).exists():
        raise StoreError(f"a restore into {state_dir} did not finish; run `dingbridge restore` again")


def refuse_mismatched_state(state_dir: Path) -> None:
    """Raises `StoreError` if running on this state could give a new conversation the id and files of an old one."""
    try:
        refuse_unfinished_restore(state_dir)
        newest = newest_media(state_dir)
        last = last_conversation(state_dir) if newest else 0
    except OSError as error:
        raise StoreError(f"state_dir: cannot use {state_dir}: {error.strerror}") from None
    if last is None or newest <= last:
        return
    if not last:
        raise StoreError(
            f"{state_dir / FILE_NAME} is missing or empty, but media/ holds earlier conversations, whose files new "
            "people would get. Run `dingbridge restore FILE`; or, to start afresh, move away the whole state folder "
            "and the .dingbridge folder in each agent's cwd"
        )
    raise StoreError(
        f"{state_dir / FILE_NAME} is older than media/c{newest}, whose files a new person would get. Run `dingbridge "
        "restore FILE`; to go on with this database, first make FILE from it with `dingbridge backup FILE`"
    )


def last_conversation(state_dir: Path) -> int | None:
    """The highest id that SQLite has given out. None if it cannot be read. Opening it then reports why."""
    if not has_database(state_dir):
        return 0
    try:
        with reading(state_dir) as db:
            return last_ids(db).get("conversations", 0)
    except StoreError:
        return None
