"""Which node owns each share of the work, and the mail that waits for it there."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from bridge.model import Reply
from bridge.store.connection import Connection, json_text
from bridge.store.outbox import add_replies
from bridge.store.postgres.nodes import IS_LATE
from bridge.store.records import Outgoing, Share

_MAIL_AT_ONCE = 100
_LOAD = "(SELECT count(*) + 1.0 FROM shares WHERE run = n.run AND name NOT IN ('duties', 'strangers')) / slots"
# The node with the fewest chats for its slots, among those that answer, work and have room. The asker wins a tie.
_NODE_WITH_ROOM = f"""SELECT run FROM nodes n WHERE :channel = ANY(channels)
    ORDER BY {IS_LATE}, is_failing, is_full, {_LOAD}, run != :asker LIMIT 1 FOR KEY SHARE SKIP LOCKED"""


class ShareOwner(NamedTuple):
    """`run` is None while no node can take the share."""

    share_id: int
    run: str | None


class OwnShare(NamedTuple):
    id: int
    share: Share
    has_mail: bool


def _lock_placement(db: Connection) -> None:
    """One node at a time gives out shares, so that each choice counts the one before."""
    db.execute("SELECT pg_advisory_xact_lock(hashtext('dingbridge shares ' || current_schema()))")


def owner_of(db: Connection, share: Share, asker: str) -> ShareOwner:
    """Gives a new share to a node with room. The share cannot be dropped until the transaction is over."""
    find = "SELECT id, run FROM shares WHERE channel = ? AND name = ? FOR KEY SHARE"
    if not (row := db.execute(find, share).fetchone()):
        _lock_placement(db)
        insert = f"""INSERT INTO shares (channel, name, run) VALUES (:channel, :name, ({_NODE_WITH_ROOM}))
            RETURNING id, run"""
        row = db.execute(find, share).fetchone() or db.execute(insert, share._asdict() | {"asker": asker}).fetchone()
    return ShareOwner(*row)


def give_out_free_shares(db: Connection, asker: str) -> set[str]:
    """Returns the runs that got one."""
    free = """SELECT id, channel FROM shares s
        WHERE run IS NULL AND EXISTS (SELECT FROM nodes WHERE s.channel = ANY(channels))"""
    if not db.execute(f"{free} LIMIT 1").fetchone():
        return set()
    _lock_placement(db)
    give = f"UPDATE shares SET run = ({_NODE_WITH_ROOM}) WHERE id = :id RETURNING run"
    given = [db.execute(give, dict(row) | {"asker": asker}).fetchone() for row in db.execute(f"{free} ORDER BY id")]
    return {row[0] for row in given if row and row[0]}


def shares_of(db: Connection, run: str) -> list[OwnShare]:
    query = "SELECT id, channel, name, EXISTS (SELECT FROM mail WHERE share = s.id) FROM shares s WHERE run = ?"
    return [OwnShare(id_, Share(channel, name), has_mail) for id_, channel, name, has_mail in db.execute(query, (run,))]


def drop_if_no_mail(db: Connection, share_id: int) -> bool:
    """It leaves a share to which another node is posting just now."""
    if not db.execute("SELECT FROM shares WHERE id = ? FOR UPDATE SKIP LOCKED", (share_id,)).rowcount:
        return False
    query = "DELETE FROM shares WHERE id = :id AND NOT EXISTS (SELECT FROM mail WHERE share = :id)"
    return bool(db.execute(query, {"id": share_id}).rowcount)


def set_free(db: Connection, share_id: int) -> None:
    db.execute("UPDATE shares SET run = NULL WHERE id = ?", (share_id,))


def add_mail(db: Connection, share: Share, body: str, asker: str) -> ShareOwner:
    """The usual case, a share that exists, takes one round trip."""
    query = """WITH known AS (SELECT id, run FROM shares WHERE channel = ? AND name = ? FOR KEY SHARE),
        added AS (INSERT INTO mail (share, body) SELECT id, ? FROM known) SELECT id, run FROM known"""
    while not (row := db.execute(query, (*share, body)).fetchone()):
        owner_of(db, share, asker)
    return ShareOwner(*row)


def mail_of(db: Connection, share_id: int, but: Collection[int]) -> tuple[list[tuple[int, str]], bool]:
    """The earliest, and whether there may be more."""
    query = f"SELECT id, body FROM mail WHERE share = ? AND id != ALL(?::bigint[]) ORDER BY id LIMIT {_MAIL_AT_ONCE}"
    rows = db.execute(query, (share_id, list(but))).fetchall()
    return rows, len(rows) == _MAIL_AT_ONCE


def delete_mail(db: Connection, ids: Iterable[int]) -> None:
    if listed := list(ids):
        db.execute("DELETE FROM mail WHERE id = ANY(?::bigint[])", (listed,))


def move_to_outbox(
    db: Connection, files_dir: Path, mail_id: int, channel: str, conversation_id: int | None, reply: Reply
) -> list[Outgoing]:
    delete_mail(db, [mail_id])
    return add_replies(db, files_dir, channel, conversation_id, [reply])


def unsent_among(db: Connection, reply_ids: Sequence[str]) -> dict[str, tuple[str, int, str]]:
    """The state, attempts and last error of those that are still in the mail or not sent from the outbox."""
    query = f"""SELECT * FROM (
        SELECT {json_text("body", "reply.id")} AS id, 'pending', 0, '' FROM mail UNION ALL
        SELECT {json_text("reply", "id")}, state, attempts, error FROM outbox WHERE state != 'sent'
    ) unsent WHERE id = ANY(?::text[])"""
    return {row[0]: row[1:] for row in db.execute(query, (list(reply_ids),))}
