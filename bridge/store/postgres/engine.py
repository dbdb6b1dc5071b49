"""Reads and fenced writes for one node. They wait out a short loss of the database, for as long as the lease lasts."""

import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psycopg

from bridge.model import StoreError
from bridge.store.connection import Damaged, Work
from bridge.store.postgres.connection import PostgresConnection, cause_of
from bridge.store.postgres.lease import Lease, connection_name
from bridge.store.postgres.schema import make_tables

T = TypeVar("T")

_PAUSE = 0.05
_LEASES_OF_TRYING = 3
# The classes of SQLSTATE worth another try: the link, a read-only server, deadlock, resources, locks, shutdown, I/O.
_TRANSIENT = ("08", "25", "40", "53", "55", "57", "58")
_CORRUPT = ("XX001", "XX002")


class PostgresEngine:
    """Making one joins the other nodes, and blocks. `notifications` is the name that they all listen on."""

    def __init__(self, url: str, lease: Lease, files_dir: Path, earlier_run: str = "") -> None:
        self.url = url
        self.lease = lease
        self._open: set[PostgresConnection] = set()
        self._idle_readers: list[PostgresConnection] = []
        try:
            self._writer = self._connect()
            with self._writer.raw.transaction():
                make_tables(self._writer)
            (self.notifications,) = self._writer.execute("SELECT channel FROM dingbridge").fetchone()
            lease.take(self._writer, files_dir, earlier_run)
            self._prepare_for_writing(self._writer)
        except psycopg.Error as error:
            self.close()
            raise StoreError(f"database: {cause_of(error)}") from None
        except StoreError:
            self.close()
            raise

    def commit(self, work: Work[T]) -> tuple[T, bool]:
        unconfirmed: list[T] = []

        def attempt() -> T:
            db = self._connected_writer()
            if unconfirmed and self.lease.was_committed(db):
                return unconfirmed[0]
            unconfirmed.clear()
            try:
                self.lease.begin(db)
                unconfirmed.append(work(db))
                db.raw.commit()
            except BaseException:
                with suppress(psycopg.Error):
                    db.raw.rollback()
                raise
            return unconfirmed[0]

        result = self._until_done(attempt)
        self.lease.committed()
        return result, True

    def read(self, work: Work[T], *, is_one_query: bool = False) -> T:
        def attempt() -> T:
            try:
                db = self._idle_readers.pop()
            except IndexError:
                db = self._connect()
            try:
                if not is_one_query:
                    db.begin_reading()
                result = work(db)
                db.raw.commit()
            except BaseException:
                self._discard(db)
                raise
            self._idle_readers.append(db)
            return result

        return self._until_done(attempt)

    @property
    def has_lost_lease(self) -> bool:
        return not self.lease.time_left

    def give_up(self) -> None:
        """Ends the lease, and frees the threads that wait on a silent link."""
        self.lease.lose()
        for db in list(self._open):
            with suppress(psycopg.Error, OSError), socket.socket(fileno=os.dup(db.raw.fileno())) as link:
                link.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        for db in list(self._open):
            self._discard(db)

    def _until_done(self, attempt: Callable[[], T]) -> T:
        """A write that keeps failing ends the lease. A read does not, and so has a limit of its own."""
        deadline = time.monotonic() + self.lease.seconds * _LEASES_OF_TRYING
        while True:
            self.lease.check()
            try:
                return attempt()
            except psycopg.Error as error:
                if error.sqlstate in _CORRUPT:
                    raise Damaged(cause_of(error)) from None
                is_link_down = isinstance(error, psycopg.OperationalError) and not error.sqlstate
                if not (is_link_down or (error.sqlstate or "").startswith(_TRANSIENT)):
                    raise type(error)(cause_of(error)) from None
                self.lease.last_failure = cause_of(error)
                if time.monotonic() > deadline and self.lease.time_left:
                    raise StoreError(cause_of(error)) from None
                time.sleep(_PAUSE)

    def _connect(self) -> PostgresConnection:
        self._open.add(db := PostgresConnection(self.url, connection_name(self.lease.run)))
        return db

    def _discard(self, db: PostgresConnection) -> None:
        self._open.discard(db)
        db.raw.close()

    def _connected_writer(self) -> PostgresConnection:
        if self._writer.raw.closed:
            self._discard(self._writer)
            self._writer = self._connect()
            self._prepare_for_writing(self._writer)
        return self._writer

    def _prepare_for_writing(self, db: PostgresConnection) -> None:
        """A node that is paused in a transaction must let go of its locks well before the others' leases run out."""
        milliseconds = str(round(self.lease.seconds * 1000 / 3))
        db.execute("SELECT set_config('idle_in_transaction_session_timeout', ?, false)", (milliseconds,))
        db.execute("SET default_transaction_isolation = 'read committed'")
        db.execute(
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
        )
