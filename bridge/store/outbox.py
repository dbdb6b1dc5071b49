"""Replies, from when they are written until they are delivered."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bridge.model import Reply
from bridge.store.connection import Connection, json_text
from bridge.store.database import Database
from bridge.store.records import Outgoing, Wanted, outgoing_from, queue_of, reply_json

# The first condition lets the query use the index of unsent replies.
IS_PENDING = "state != 'sent' AND state = 'pending'"
IS_UNDELIVERED = "state != 'sent' AND state = 'undeliverable'"


def add_replies(
    db: Connection,
    files_dir: Path,
    channel: str,
    conversation_id: int | None,
    replies: Sequence[Reply],
    message: int | None = None,
) -> list[Outgoing]:
    now = time.time()
    added = []
    for reply in replies:
        path = str(reply.file.path.relative_to(files_dir)) if reply.file else None
        portable = replace(reply, file=replace(reply.file, path=Path())) if reply.file else reply
        encoded = reply_json().dump_json(portable, exclude_defaults=True).decode()
        (outbox_id,) = db.execute(
            """INSERT INTO outbox (channel, queue, conversation_id, turn_id, message, reply, path, created_at)
            VALUES (?, ?, (SELECT id FROM conversations WHERE id = ?), ?, ?, ?, ?, ?) RETURNING id""",
            (channel, queue_of(reply), conversation_id, reply.turn_id or None, message, encoded, path, now),
        ).fetchone()
        added.append(Outgoing(outbox_id, channel, conversation_id, reply, now))
    return added


class Outbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    @property
    def has_lost_lease(self) -> bool:
        return self._database.has_lost_lease

    async def add(
        self, channel: str, conversation_id: int | None, replies: Sequence[Reply], answering: int | None = None
    ) -> list[Outgoing]:
        """`answering` is a command, which counts as handled from the same commit.

        A conversation's replies are sent even if the disk refuses them, so they are stored when it recovers.
        """

        def add(db: Connection) -> list[Outgoing]:
            db.execute("UPDATE messages SET handled = TRUE WHERE id = ?", (answering,))
            return add_replies(db, self._database.files_dir, channel, conversation_id, replies, answering)

        return await self._database.write(add, retry_later=conversation_id is not None)

    async def record_attempt(self, outgoing: Outgoing, state: str, *, receipt: str = "", error: str = "") -> None:
        if outgoing.id is None and outgoing.conversation_id is None:
            return
        is_settled = state != "pending"
        row = (state, receipt, error, time.time() if is_settled else None, outgoing.id, outgoing.reply.id)
        # A reply that the disk refused at first has no row id.
        query = f"""UPDATE outbox SET state = ?, receipt = ?, error = ?, settled_at = ?, attempts = attempts + 1
            WHERE id = coalesce(?, (SELECT id FROM outbox WHERE state != 'sent' AND {json_text("reply", "id")} = ?))"""
        await self._database.write(lambda db: db.execute(query, row).rowcount, retry_later=is_settled)

    async def withdraw(self, outgoing: Outgoing) -> None:
        await self._database.write(lambda db: db.execute("DELETE FROM outbox WHERE id = ?", (outgoing.id,)).rowcount)

    async def pending(self, wanted: Wanted) -> list[Outgoing]:
        def find(db: Connection) -> list[Outgoing]:
            rows = sorted(db.execute(f"SELECT * FROM outbox WHERE {IS_PENDING}"), key=lambda row: row["id"])
            replies = (outgoing_from(row, self._database.files_dir) for row in rows)
            return [outgoing for outgoing in replies if wanted(outgoing.share)]

        return await self._database.read(find)

    async def undeliverable(self) -> dict[str, int]:
        query = f"SELECT channel, count(*) FROM outbox WHERE {IS_UNDELIVERED} GROUP BY channel"
        return await self._database.read(lambda db: dict(db.execute(query).fetchall()))

    async def forget_loose(self, before: float) -> list[Path]:
        """Drops settled replies that belong to no conversation, and returns their files."""
        query = "DELETE FROM outbox WHERE conversation_id IS NULL AND settled_at < ? RETURNING path"
        rows = await self._database.write(lambda db: db.execute(query, (before,)).fetchall())
        return [self._database.files_dir / path for (path,) in rows if path]
