"""Requests for access, grants, and the latest refusals."""

import time
from dataclasses import astuple, dataclass

from bridge.store.connection import Connection
from bridge.store.database import Database

CODE_LIFETIME = 86400
_REFUSALS_KEPT = 1000


@dataclass(slots=True)
class Pairing:
    """A user's or a group's request for access; once approved, the grant."""

    channel: str
    kind: str
    subject: str
    label: str
    code: str
    requested_at: float
    approved_at: float | None = None

    @property
    def is_live(self) -> bool:
        return bool(self.approved_at) or time.time() - self.requested_at < CODE_LIFETIME


def all_pairings(db: Connection) -> list[Pairing]:
    return [Pairing(*row) for row in db.execute("SELECT * FROM pairings ORDER BY channel, kind, subject")]


def grants(db: Connection) -> list[Pairing]:
    query = """SELECT channel, kind, subject, label, code, requested_at, approved_at FROM pairings
        WHERE approved_at IS NOT NULL"""
    return [Pairing(*row) for row in db.execute(query)]


class Pairings:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def all_in_order(self) -> list[Pairing]:
        return await self._database.read_in_order(all_pairings)

    async def save(self, pairing: Pairing) -> None:
        row = astuple(pairing)
        query = """INSERT INTO pairings VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (channel, kind, subject) DO UPDATE
            SET (label, code, requested_at, approved_at)
            = (excluded.label, excluded.code, excluded.requested_at, excluded.approved_at)"""
        await self._database.write(lambda db: db.execute(query, row).rowcount)

    async def delete(self, pairing: Pairing) -> None:
        row = (pairing.channel, pairing.kind, pairing.subject)
        query = "DELETE FROM pairings WHERE channel = ? AND kind = ? AND subject = ?"
        await self._database.write(lambda db: db.execute(query, row).rowcount)

    async def note_refusal(self, channel: str, message_id: str, kind: str, subject: str) -> None:
        def note(db: Connection) -> None:
            (newest,) = db.execute(
                "INSERT INTO refusals (channel, message_id, kind, subject, at) VALUES (?, ?, ?, ?, ?) RETURNING id",
                (channel, message_id[:200], kind, subject[:200], time.time()),
            ).fetchone()
            db.execute("DELETE FROM refusals WHERE id <= ?", (newest - _REFUSALS_KEPT,))

        await self._database.write(note)
