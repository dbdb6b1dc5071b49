"""Proof that the nodes see the same files: the database and each run leave a mark that the others must find."""

import secrets
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from bridge.media.disk import sync_to_disk
from bridge.model import StoreError
from bridge.store.connection import Connection
from bridge.store.notes import note, put_note
from bridge.texts.operating import phrase

if TYPE_CHECKING:
    from bridge.store.postgres.nodes import NodeRecord

MARKS = "nodes"
_DATABASE_MARK = "database-"
# A starting node has its mark before it is known, and may wait for as long as the longest node_timeout.
_LONGEST_START = 2 * 3600


def leave_mark(files_dir: Path, run: str, name: str) -> None:
    """Call it before joining, so that no node is ever known without its mark."""
    (files_dir / MARKS).mkdir(exist_ok=True)
    (files_dir / MARKS / run).write_bytes(name.encode())


def remove_mark(files_dir: Path, run: str) -> None:
    with suppress(OSError):  # A later run clears it away.
        (files_dir / MARKS / run).unlink()


def remove_old_marks(files_dir: Path, name: str, running: Collection[str]) -> None:
    """Removes those of this node's killed runs at once, and those of other nodes once they are old."""
    for mark in (files_dir / MARKS).iterdir():
        if mark.name not in running and not mark.name.startswith(_DATABASE_MARK):
            with suppress(OSError):
                if mark.read_bytes() == name.encode() or mark.stat().st_mtime < time.time() - _LONGEST_START:
                    mark.unlink()


def sharing_problem(files_dir: Path, running: Callable[[], Iterable["NodeRecord"]]) -> str:
    """Empty if this folder is the one that all running nodes use. It asks twice, since one may just be leaving."""
    return _problem(files_dir, running()) and _problem(files_dir, running())


def _problem(files_dir: Path, nodes: Iterable["NodeRecord"]) -> str:
    for node in nodes:
        if node.files_dir != str(files_dir):
            return phrase("nodes.other_path", node=node.name, theirs=node.files_dir, folder=files_dir)
        if not (files_dir / MARKS / node.run).exists():
            return phrase("nodes.other_storage", node=node.name, folder=files_dir)
    return ""


def refuse_other_folder(db: Connection, files_dir: Path) -> None:
    """Raises `StoreError` if the database's conversations have their files elsewhere, as on an unmounted share."""
    known = note(db, "bridge", "files")
    if known and db.last_id("conversations") and not (files_dir / MARKS / known["mark"]).exists():
        raise StoreError(phrase("nodes.other_folder", folder=files_dir, earlier=known["folder"]))


def keep_to_folder(db: Connection, files_dir: Path) -> None:
    """Call it in a transaction. Until it has a conversation, a database may change to another folder."""
    db.execute("SELECT FROM dingbridge FOR UPDATE")  # Nodes that start together take turns.
    refuse_other_folder(db, files_dir)
    known = note(db, "bridge", "files")
    if known and (files_dir / MARKS / known["mark"]).exists():
        put_note(db, "bridge", "files", known | {"folder": str(files_dir)})
    else:
        claim_folder(db, files_dir)


def claim_folder(db: Connection, files_dir: Path) -> None:
    """From the commit on, this folder and no other holds the database's files."""
    mark = files_dir / MARKS / f"{_DATABASE_MARK}{secrets.token_hex(12)}"
    mark.parent.mkdir(exist_ok=True)
    mark.touch()
    sync_to_disk(mark)
    sync_to_disk(mark.parent)
    put_note(db, "bridge", "files", {"mark": mark.name, "folder": str(files_dir)})
