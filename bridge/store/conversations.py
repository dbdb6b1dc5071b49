"""Finding, starting and deleting conversations."""

import sqlite3
import time

from bridge.model import Chat, Sender
from bridge.store.database import Database
from bridge.store.records import Conversation, conversation_from, load_turn_messages
from bridge.store.search import unindex_turn

_TURNS_PER_COMMIT = 100


def current_conversation(db: sqlite3.Connection, channel: str, chat: Chat, sender: Sender, owner: str) -> Conversation:
    """`owner` is the sender's id, or empty where the chat shares one conversation."""
    values = (channel, chat.id, owner, chat.title, sender.name, time.time())
    row = db.execute(
        """UPDATE conversations SET chat_title = ?4, sender_name = ?5, updated_at = ?6
        WHERE channel = ?1 AND chat_id = ?2 AND sender_id = ?3 AND is_current RETURNING *""",
        values,
    ).fetchone()
    if not row:
        row = db.execute(
            """INSERT INTO conversations
            (channel, chat_id, sender_id, chat_title, sender_name, updated_at, created_at, is_group)
            VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6, ?7) RETURNING *""",
            (*values, chat.is_group),
        ).fetchone()
    return conversation_from(row)


def close_conversation(db: sqlite3.Connection, conversation_id: int) -> None:
    db.execute("UPDATE conversations SET is_current = 0 WHERE id = ?", (conversation_id,))


class Conversations:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def open(self, channel: str, chat: Chat, sender: Sender, owner: str) -> Conversation:
        return await self._database.write(lambda db: current_conversation(db, channel, chat, sender, owner))

    async def close(self, conversation_id: int) -> None:
        await self._database.write(lambda db: close_conversation(db, conversation_id))

    async def delete(self, conversation_id: int) -> Conversation | None:
        """Takes several commits for a long one, so that no new message waits long for the writer."""

        def delete_some(db: sqlite3.Connection) -> tuple[bool, Conversation | None]:
            turns = db.execute(
                "SELECT id, answer, ended_at FROM turns WHERE conversation_id = ? LIMIT ?",
                (conversation_id, _TURNS_PER_COMMIT),
            ).fetchall()
            for turn_id, answer, ended_at in turns:
                if ended_at is not None:
                    unindex_turn(db, turn_id, load_turn_messages(db, turn_id, self._database.state_dir), answer)
                db.execute("DELETE FROM turns WHERE id = ?", (turn_id,))
            if len(turns) == _TURNS_PER_COMMIT:
                return False, None
            row = db.execute("DELETE FROM conversations WHERE id = ? RETURNING *", (conversation_id,)).fetchone()
            return True, conversation_from(row) if row else None

        done, conversation = False, None
        while not done:
            done, conversation = await self._database.write(delete_some)
        return conversation

    async def idle_since(self, moment: float, only: int | None = None) -> list[int]:
        """Those untouched since then, with nothing left to run or deliver."""
        query = f"""SELECT id FROM conversations c WHERE updated_at < ? AND {"id = ?" if only else "? IS NULL"}
            AND NOT EXISTS (SELECT 1 FROM turns WHERE conversation_id = c.id AND ended_at IS NULL)
            AND NOT EXISTS (SELECT 1 FROM outbox WHERE conversation_id = c.id AND state = 'pending')"""
        return await self._database.read(lambda db: [row[0] for row in db.execute(query, (moment, only))])

    async def deleted_among(self, ids: list[int]) -> list[int]:
        """Only ids that this state once gave out, since a workspace may also serve another bridge."""

        def find(db: sqlite3.Connection) -> list[int]:
            last = db.execute("SELECT max(seq) FROM sqlite_sequence WHERE name = 'conversations'").fetchone()[0] or 0
            exists = "SELECT 1 FROM conversations WHERE id = ?"
            return [id_ for id_ in ids if id_ <= last and not db.execute(exists, (id_,)).fetchone()]

        return await self._database.read(find)
