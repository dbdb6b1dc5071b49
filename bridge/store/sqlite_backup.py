"""Copies SQLite's file for a backup, and prepares the copy for a restore."""

import hashlib
import secrets
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from bridge.model import StoreError
from bridge.store.notes import note, put_note
from bridge.store.pairings import Pairing, grants
from bridge.store.sqlite import FILE_NAME, SqliteConnection, SqliteEngine, connect, format_of, reading
from bridge.store.sqlite_inspection import has_database, last_ids, verify

# A restored state must not reuse an id given out after the backup, and cannot always know those ids. So its ids go on
# from a number made from the clock: ten for each second since 2025, which is more than any bridge uses.
_IDS_COUNTED_FROM = 1_735_689_600
_IDS_PER_SECOND = 10


@dataclass
class Restored:
    """`compared` says whether the replaced state could tell which of the backup's pairings were `revoked` since."""

    compared: bool = False
    revoked: list[Pairing] = field(default_factory=list)
    admitted: list[Pairing] = field(default_factory=list)
    unsent_replies: int = 0


def copy_database(state_dir: Path, folder: Path) -> None:
    """Puts a checked copy of one moment in `folder`, as a single file. A running bridge is not held up."""
    try:
        with closing(connect(folder / FILE_NAME)) as copy:
            with reading(state_dir) as db:
                if not format_of(db):
                    raise StoreError(f"{state_dir / FILE_NAME} is empty")
                db.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
            verify(copy)
    except sqlite3.Error as error:
        raise StoreError(f"cannot copy {state_dir / FILE_NAME}: {error}") from error


def prepare_restored(folder: Path, replaced: Path) -> Restored:
    """Checks and upgrades a backup's database in `folder`, and makes it safe to run in place of `replaced`."""
    with reading(folder) as db:
        verify(db)
        if not format_of(db):
            raise StoreError("the backup's database is empty")

    SqliteEngine(folder).close()  # Opening it upgrades it.
    with changing(folder) as db:
        return _prepare(db, replaced)


@contextmanager
def changing(folder: Path) -> Iterator[SqliteConnection]:
    """One transaction on the copy in `folder`."""
    try:
        with closing(connect(folder / FILE_NAME)) as db, db:
            db.execute("BEGIN IMMEDIATE")
            yield db
    except sqlite3.Error as error:
        raise StoreError(f"the copy of the database is damaged, or its disk is full: {error}") from error


def _prepare(db: SqliteConnection, replaced: Path) -> Restored:
    restored, now = Restored(), time.time()
    put_note(db, "bridge", "restored_at", now)
    put_note(db, "bridge", "state_id", _state_id(db))
    # The next start makes a new key. That ends every console login and link, those logged out since included.
    db.execute("DELETE FROM notes WHERE scope = 'bridge' AND key = 'signing_key'")
    skip_ids(db, {}, int((now - _IDS_COUNTED_FROM) * _IDS_PER_SECOND))
    # Approval numbers are typed by hand, so they stay short and wrap round. Skip far ahead of those in recent use.
    last_number = note(db, "approvals", "last_number") or 0
    put_note(db, "approvals", "last_number", last_number + 2000 + secrets.randbelow(6000))
    if has_database(replaced):
        with suppress(StoreError), reading(replaced) as later:  # It may be damaged; that is a reason to restore.
            skip_ids(db, last_ids(later), 0)
            if format_of(later) and _state_id(later) == _state_id(db):
                restored.revoked, restored.compared = _revoke_again(db, later), True
                _keep_what_was_handled(db, later)
    restored.admitted = grants(db)
    (restored.unsent_replies,) = db.execute("SELECT count(*) FROM outbox WHERE state = 'pending'").fetchone()
    return restored


def _state_id(db: SqliteConnection) -> str:
    """The same for a state, its backups, and every state restored from them."""
    return note(db, "bridge", "state_id") or hashlib.sha256(str(note(db, "bridge", "signing_key")).encode()).hexdigest()


def skip_ids(db: SqliteConnection, used: dict[str, int], at_least: int) -> None:
    """No table will give out an id up to the one in `used`, or up to `at_least`."""
    own = last_ids(db)
    tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND sql LIKE '%AUTOINCREMENT%'")
    for (table,) in tables.fetchall():
        last = max(own.get(table, 0), used.get(table, 0), at_least)
        db.execute("DELETE FROM sqlite_sequence WHERE name = ?", (table,))
        db.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", (table, last))


def _revoke_again(db: SqliteConnection, later: SqliteConnection) -> list[Pairing]:
    kept = {(grant.channel, grant.kind, grant.subject) for grant in grants(later)}
    revoked = [grant for grant in grants(db) if (grant.channel, grant.kind, grant.subject) not in kept]
    db.executemany(
        "DELETE FROM pairings WHERE channel = ? AND kind = ? AND subject = ?",
        [(grant.channel, grant.kind, grant.subject) for grant in revoked],
    )
    return revoked


def _keep_what_was_handled(db: SqliteConnection, later: SqliteConnection) -> None:
    """A reply sent since the backup is not sent again, and a redelivery of a message since then does not run."""
    for (reply,) in db.execute("SELECT id FROM outbox WHERE state = 'pending'").fetchall():
        sent = later.execute("SELECT receipt, settled_at, id FROM outbox WHERE id = ? AND state = 'sent'", (reply,))
        db.executemany("UPDATE outbox SET state = 'sent', receipt = ?, settled_at = ? WHERE id = ?", sent)
    seen = later.execute("SELECT account, message_id, at FROM seen")
    db.executemany("INSERT OR IGNORE INTO seen (account, message_id, at) VALUES (?, ?, ?)", seen)
