"""Finding what a quote refers to, within its own chat."""

from bridge.store.connection import Connection
from bridge.store.database import Database
from bridge.store.records import outgoing_from

_SAME_MOMENT = 2
_NO_RIVAL_WITHIN = 10


class QuotedMessages:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def sent_text(self, channel: str, chat_id: str, receipt: str, sent_at: float) -> str:
        """What we said in that chat under this receipt, or at that moment if we said nothing else near it."""

        def find(db: Connection) -> str:
            found = db.execute("SELECT * FROM outbox WHERE receipt != '' AND receipt = ? ORDER BY id", (receipt,))
            rows = [row for row in found if (row["channel"], row["queue"]) == (channel, chat_id)]
            if not rows:
                near = db.execute(
                    """SELECT * FROM outbox WHERE state = 'sent' AND channel = ? AND queue = ?
                    AND settled_at BETWEEN ? AND ? LIMIT 2""",
                    (channel, chat_id, sent_at - _NO_OTHER_REPLY_WITHIN, sent_at + _NO_OTHER_REPLY_WITHIN),
                ).fetchall()
                if len(near) == 1 and abs(near[0]["settled_at"] - sent_at) < _SAME_MOMENT:
                    rows = [row for row in near if not (receipt and row["receipt"])]
            return "\n".join(outgoing_from(row, self._database.state_dir).reply.text for row in rows)

        return await self._database.read(find)
