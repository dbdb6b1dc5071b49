"""What is remembered of an agent's requests: the commands that were approved, and how the last ones ended."""

import json
from typing import NamedTuple

from bridge.store.connection import Connection, json_text
from bridge.store.database import Database


class LastRequests(NamedTuple):
    """`were_settled`: each got a decision from a person, and the turn then went on to its answer."""

    were_put: bool = False
    were_settled: bool = True


class Requests:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def was_approved(self, conversation_id: int, agent: str, person: str, command: str) -> bool:
        query = "SELECT 1 FROM approved_commands WHERE conversation_id = ? AND agent = ? AND person = ? AND command = ?"
        key = (conversation_id, agent, person, command)
        return await self._database.read(lambda db: db.execute(query, key).fetchone() is not None)

    async def note_approved(self, conversation_id: int, agent: str, person: str, command: str) -> None:
        query = (
            "INSERT INTO approved_commands SELECT id, ?, ?, ? FROM conversations WHERE id = ? ON CONFLICT DO NOTHING"
        )
        await self._database.write(lambda db: db.execute(query, (agent, person, command, conversation_id)).rowcount)

    async def of_last_turn(self, channel: str, chat_id: str, owner: str, person: str) -> LastRequests:
        """Of the latest turn of the current conversation there, if that was this person's."""

        def find(db: Connection) -> LastRequests:
            turn = db.execute(
                f"""SELECT t.*, {json_text("m.envelope", "sender.id")} AS asker FROM conversations c
                JOIN turns t ON t.conversation_id = c.id JOIN messages m ON m.id = t.asked_by
                WHERE c.channel = ? AND c.chat_id = ? AND c.sender_id = ? AND c.is_current AND t.sent_at IS NOT NULL
                ORDER BY t.id DESC LIMIT 1""",
                (channel, chat_id, owner),
            ).fetchone()
            if not turn or turn["asker"] != person:
                return LastRequests()
            kind = json_text("reply", "ask.kind")
            asked = f"SELECT 1 FROM outbox WHERE conversation_id = ? AND turn_id = ? AND {kind} = ?"
            if not db.execute(asked, (turn["conversation_id"], turn["id"], "permission")).fetchone():
                return LastRequests()
            steps = db.execute("SELECT data FROM steps WHERE turn_id = ? AND kind = 'ask'", (turn["id"],))
            was_decided = all(json.loads(data)["by"] for (data,) in steps)
            is_over = turn["ended_at"] is not None and turn["outcome"] == ""
            return LastRequests(True, is_over and was_decided)

        return await self._database.read(find)
