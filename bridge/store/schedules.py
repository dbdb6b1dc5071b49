"""Schedules, and how far each has got."""

from dataclasses import dataclass

from bridge.model import Chat, Sender
from bridge.store.connection import Connection, Row
from bridge.store.database import Database


@dataclass(frozen=True, slots=True)
class Schedule:
    """`last_run` is the message id of its latest run, until that has been counted in `failures`.

    `made_by` is the row of the command that made it, so that a command which is run again makes no second one.
    """

    id: int
    channel: str
    chat: Chat
    owner: Sender
    agent: str
    timing: str
    text: str
    next_at: float
    last_run: str = ""
    failures: int = 0
    is_paused: bool = False
    made_by: int | None = None


def _schedule_from(row: Row) -> Schedule:
    return Schedule(
        row["id"],
        row["channel"],
        Chat(row["chat_id"], bool(row["is_group"]), row["chat_title"]),
        Sender(row["owner_id"], row["owner_name"], bool(row["in_organisation"])),
        row["agent"],
        row["timing"],
        row["text"],
        row["next_at"],
        row["last_run"],
        row["failures"],
        bool(row["is_paused"]),
        row["made_by"],
    )


class StoredSchedules:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def all_in_order(self) -> list[Schedule]:
        query = "SELECT * FROM schedules ORDER BY id"
        return await self._database.read_in_order(lambda db: [_schedule_from(row) for row in db.execute(query)])

    async def add(self, new: Schedule) -> Schedule:
        """Gives it back with its id."""
        where = (new.channel, new.chat.id, new.chat.is_group, new.chat.title)
        who = (new.owner.id, new.owner.name, new.owner.in_organisation)

        def add(db: Connection) -> Schedule:
            row = db.execute(
                """INSERT INTO schedules (channel, chat_id, is_group, chat_title, owner_id, owner_name, in_organisation,
                agent, timing, text, next_at, made_by) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING *""",
                (*where, *who, new.agent, new.timing, new.text, new.next_at, new.made_by),
            ).fetchone()
            return _schedule_from(row)

        return await self._database.write(add)

    async def save_progress(self, schedule: Schedule) -> None:
        query = "UPDATE schedules SET next_at = ?, last_run = ?, failures = ?, is_paused = ? WHERE id = ?"
        row = (schedule.next_at, schedule.last_run, schedule.failures, schedule.is_paused, schedule.id)
        await self._database.write(lambda db: db.execute(query, row).rowcount)

    async def delete(self, schedule_id: int) -> None:
        await self._database.write(lambda db: db.execute("DELETE FROM schedules WHERE id = ?", (schedule_id,)).rowcount)
