"""A node's right to act. The database fences its commits, and its own clock fences all else."""

import secrets
import time
from datetime import timedelta
from pathlib import Path

from bridge.model import StoreError
from bridge.store.connection import Connection, Unwritable
from bridge.store.postgres.connection import PostgresConnection

HAS_EXPIRED = "renewed_at + lease < clock_timestamp()"
# The node gives up early, so that its agents have stopped by the time that another node carries on.
_PART_TRUSTED = 0.8
_LOOK_EVERY = 0.1


def connection_name(run: str) -> str:
    return f"dingbridge {run}"


def remove_expired(db: Connection) -> int:
    """Ends the runs whose lease is over, which frees their shares. Returns how many.

    A run that was paused in a transaction keeps its row locked, so its connections are closed first.
    """
    if not (runs := [run for (run,) in db.execute(f"SELECT run FROM nodes WHERE {HAS_EXPIRED}")]):
        return 0
    theirs = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = ANY(?) AND usename = user"
    db.execute(theirs, ([connection_name(run) for run in runs],))
    expired = f"SELECT run FROM nodes WHERE {HAS_EXPIRED} FOR UPDATE SKIP LOCKED"
    return db.execute(f"DELETE FROM nodes WHERE run IN ({expired})").rowcount


class Lease:
    """One run of a node. Once lost, it stays lost, and the node has to join again with a new one."""

    def __init__(self, name: str, seconds: float) -> None:
        self.run = secrets.token_hex(12)
        self.name = name
        self.seconds = seconds
        self.cause = ""
        self.last_failure = ""
        self._commits = 0
        self._trusted_until = float("inf")
        self._renewing_since = 0.0

    @property
    def time_left(self) -> float:
        return 0 if self.cause else max(0, self._trusted_until - time.monotonic())

    def lose(self, cause: str = "") -> None:
        self.cause = self.cause or cause or self.last_failure or "its lease ran out"

    def check(self) -> None:
        if not self.time_left:
            self.lose()
            raise Unwritable(f"this node has lost the database: {self.cause}")

    def take(self, db: PostgresConnection, files_dir: Path, earlier_run: str) -> None:
        """Waits for the lease of a killed node of the same name to run out. `earlier_run` is known to have stopped."""
        insert = "INSERT INTO nodes (run, name, files_dir, lease) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
        row = (self.run, self.name, str(files_dir), timedelta(seconds=self.seconds))
        db.execute("DELETE FROM nodes WHERE run = ?", (earlier_run,))
        renewals: set[object] = set()
        while True:
            remove_expired(db)
            self._renewing_since = time.monotonic()
            if db.execute(insert, row).rowcount:
                self._trust()
                return
            renewals.update(db.execute("SELECT run, commits FROM nodes WHERE name = ?", (self.name,)))
            if len(renewals) > 2:  # A killed node's last commit may still land, but no second one.
                raise StoreError(f'node: another node named "{self.name}" is running; give each a name of its own')
            time.sleep(_LOOK_EVERY)

    def begin(self, db: PostgresConnection) -> None:
        """Begins a transaction that renews the lease. No other node can end the lease until that is over."""
        self.check()
        self._renewing_since = time.monotonic()
        # One round trip, so it takes no parameters. Both values are our own.
        renewal = f"""BEGIN; UPDATE nodes SET commits = commits + 1, renewed_at = clock_timestamp()
            WHERE run = '{self.run}' AND commits = {self._commits}"""
        cursor = db.raw.execute(renewal.encode(), prepare=False)
        if not (cursor.nextset() and cursor.rowcount):
            self.lose("the database no longer knows its lease")
            self.check()

    def committed(self) -> None:
        self._commits += 1
        self.last_failure = ""
        if self.time_left:
            self._trust()

    def was_committed(self, db: PostgresConnection) -> bool:
        """For a commit whose answer never came. It waits until that transaction is over, one way or the other."""
        row = db.execute("SELECT commits FROM nodes WHERE run = ? FOR SHARE", (self.run,)).fetchone()
        return bool(row and row[0] > self._commits)

    def _trust(self) -> None:
        self._trusted_until = self._renewing_since + self.seconds * _PART_TRUSTED
