"""What turns that start by themselves need to know: where a chat is, and what became of earlier runs."""

from collections.abc import Sequence
from dataclasses import dataclass

from bridge.model import Chat, Outcome, Sender
from bridge.store.connection import Connection
from bridge.store.database import Database

DAY = 86400


@dataclass(frozen=True, slots=True)
class Run:
    """What became of one such message. `outcome` is None until its turn ends. `declined` says why it has no turn."""

    conversation_id: int
    turn_id: int | None
    declined: str = ""
    outcome: Outcome | None = None
    is_being_sent: bool = False
    is_undeliverable: bool = False

    @property
    def is_unfinished(self) -> bool:
        return self.turn_id is not None and self.outcome is None


def _run_of(db: Connection, message_id: str) -> Run | None:
    row = db.execute(
        """SELECT m.conversation_id, m.declined, t.id, t.outcome, t.ended_at FROM messages m
        LEFT JOIN turn_messages tm ON tm.message = m.id LEFT JOIN turns t ON t.id = tm.turn_id
        WHERE m.message_id = ? ORDER BY t.id LIMIT 1""",
        (message_id,),
    ).fetchone()
    if not row:
        return None
    conversation_id, declined, turn_id, outcome, ended_at = row
    if ended_at is None:
        return Run(conversation_id, turn_id, declined)
    query = "SELECT state FROM outbox WHERE conversation_id = ? AND turn_id = ?"
    states = {state for (state,) in db.execute(query, (conversation_id, turn_id))}
    return Run(conversation_id, turn_id, declined, Outcome(outcome), "pending" in states, "undeliverable" in states)


class TriggerRecords:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def runs(self, message_ids: Sequence[str]) -> list[Run | None]:
        """None for a message that was never recorded, or whose conversation has been deleted."""
        return await self._database.read(lambda db: [_run_of(db, each) for each in message_ids])

    async def person(self, channel: str, user_id: str) -> tuple[Chat, Sender]:
        """Their DM and their name, as far as they have shown them."""
        theirs = "FROM conversations WHERE channel = ? AND sender_id = ?"
        latest = "ORDER BY updated_at DESC LIMIT 1"

        def find(db: Connection) -> tuple[Chat, Sender]:
            key = (channel, user_id)
            dm = db.execute(
                f"SELECT chat_id, chat_title {theirs} AND NOT is_group AND chat_id != '' {latest}", key
            ).fetchone()
            named = db.execute(f"SELECT sender_name {theirs} AND sender_name != '' {latest}", key).fetchone()
            return Chat(dm[0], title=dm[1]) if dm else Chat(""), Sender(user_id, named[0] if named else "")

        return await self._database.read(find)

    async def group(self, channel: str, chat_id: str) -> Chat:
        query = """SELECT chat_title FROM conversations WHERE channel = ? AND chat_id = ? AND chat_title != ''
            ORDER BY updated_at DESC LIMIT 1"""
        row = await self._database.read(lambda db: db.execute(query, (channel, chat_id)).fetchone())
        return Chat(chat_id, True, row[0] if row else "")

    async def last_answer_to_nobody(self, channel: str, group: str, start: float, end: float) -> str:
        """The receipt of the last thing said to that group in that time, if it came from a hook or an `ask`."""
        query = """SELECT o.receipt, t.origin FROM outbox o LEFT JOIN turns t ON t.id = o.turn_id
            WHERE o.state = 'sent' AND o.channel = ? AND o.queue = ? AND o.settled_at BETWEEN ? AND ?
            ORDER BY o.settled_at DESC LIMIT 1"""
        row = await self._database.read(lambda db: db.execute(query, (channel, group, start, end)).fetchone())
        return str(row["receipt"]) if row and row["origin"] in ("hook", "ask") else ""

    async def calls_of(self, hook: str, now: float) -> tuple[list[float], int]:
        """When it took each call of the last day, the earliest first, and how many of their turns have not ended."""

        def find(db: Connection) -> tuple[list[float], int]:
            times = db.execute(
                "SELECT at FROM hook_calls WHERE hook = ? AND at BETWEEN ? AND ? ORDER BY at",
                (hook, now - DAY, now + DAY),
            )
            (unfinished,) = db.execute(
                """SELECT count(*) FROM hook_calls h JOIN messages m ON m.message_id = h.message_id
                JOIN turn_messages tm ON tm.message = m.id JOIN turns t ON t.id = tm.turn_id
                WHERE h.hook = ? AND t.ended_at IS NULL""",
                (hook,),
            ).fetchone()
            return [at for (at,) in times], unfinished

        return await self._database.read(find)

    async def count_call(self, hook: str, message_id: str, now: float) -> None:
        def count(db: Connection) -> None:
            # A call from the future was counted before the clock was set back.
            db.execute("DELETE FROM hook_calls WHERE at NOT BETWEEN ? AND ?", (now - DAY, now + DAY))
            db.execute("INSERT INTO hook_calls VALUES (?, ?, ?) ON CONFLICT DO NOTHING", (hook, message_id, now))

        await self._database.write(count)
