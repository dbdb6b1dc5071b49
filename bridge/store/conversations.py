"""Finding, starting and deleting conversations."""

import time

from bridge.model import Chat, Sender
from bridge.store.connection import Connection
from bridge.store.database import Database
from bridge.store.records import Conversation, conversation_from, load_turn_messages
from bridge.store.sqlite import LAST_CONVERSATION_ID, unindex_turn

_TURNS_PER_COMMIT = 100


def current_conversation(db: Connection, channel: str, chat: Chat, sender: Sender, owner: str) -> Conversation:
    """`owner` is the sender's id, or empty where the chat shares one conversation."""
    now = time.time()
    values = (chat.title, sender.name, now, channel, chat.id, owner)
    row = db.execute(
        """UPDATE conversations SET chat_title = ?, sender_name = ?, updated_at = ?
        WHERE channel = ? AND chat_id = ? AND sender_id = ? AND is_current RETURNING *""",
        values,
    ).fetchone()
    if not row:
        row = db.execute(
            """INSERT INTO conversations
            (chat_title, sender_name, updated_at, channel, chat_id, sender_id, created_at, is_group)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?) RETURNING *""",
            (*values, now, chat.is_group),
        ).fetchone()
    return conversation_from(row)


def close_conversation(db: Connection, conversation_id: int) -> None:
    db.execute("UPDATE conversations SET is_current = FALSE WHERE id = ?", (conversation_id,))


class Conversations:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def open(self, channel: str, chat: Chat, sender: Sender, owner: str) -> Conversation:
        return await self._database.write(lambda db: current_conversation(db, channel, chat, sender, owner))

    async def close(self, conversation_id: int) -> None:
        await self._database.write(lambda db: close_conversation(db, conversation_id))

    async def delete(self, conversation_id: int) -> Conversation | None:
        """Deletes a long conversation in several commits, so that new messages can be recorded in between."""

        def delete_some(db: Connection) -> tuple[bool, Conversation | None]:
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
        """The conversations untouched since `moment`, with nothing left to run or deliver."""
        query = f"""SELECT id FROM conversations c WHERE updated_at < :at AND {"TRUE" if only is None else "id = :id"}
            AND NOT EXISTS (SELECT 1 FROM turns WHERE conversation_id = c.id AND ended_at IS NULL)
            AND NOT EXISTS (SELECT 1 FROM outbox WHERE conversation_id = c.id AND state = 'pending')"""
        values = {"at": moment, "id": only}
        return await self._database.read(lambda db: [row[0] for row in db.execute(query, values)])

    async def deleted_among(self, ids: list[int]) -> list[int]:
        """Leaves out ids that this state never gave out: they may belong to another bridge in the same workspace."""

        def find(db: Connection) -> list[int]:
            (last,) = db.execute(LAST_CONVERSATION_ID).fetchone()
            exists = "SELECT 1 FROM conversations WHERE id = ?"
            return [id_ for id_ in ids if id_ <= last and not db.execute(exists, (id_,)).fetchone()]

        return await self._database.read(find)
