"""Finding, starting and deleting conversations."""

import json
import time
from collections.abc import Mapping
from typing import NamedTuple

from bridge.model import Chat, Sender
from bridge.store.connection import Connection
from bridge.store.database import Database
from bridge.store.indexing import unindex_turn
from bridge.store.records import Conversation, Share, conversation_from, load_turn_messages

_TURNS_PER_COMMIT = 100


def current_conversation(db: Connection, channel: str, chat: Chat, sender: Sender, owner: str) -> Conversation:
    """`owner` is the sender's id, or empty where the chat shares one conversation. A new one keeps the agent."""
    now = time.time()
    values = (chat.title, sender.name, now, channel, chat.id, owner)
    touch = """UPDATE conversations SET chat_title = ?, sender_name = ?, updated_at = ?
        WHERE channel = ? AND chat_id = ? AND sender_id = ? AND is_current RETURNING *"""
    row = db.execute(touch, values).fetchone()
    if not row and chat.id and not chat.is_group:
        # A DM that we opened ourselves learns its id from the person's first message in it.
        db.execute(
            """UPDATE conversations SET chat_id = ? WHERE channel = ? AND chat_id = '' AND sender_id = ? AND NOT EXISTS
            (SELECT 1 FROM conversations WHERE channel = ? AND chat_id = ? AND sender_id = ?)""",
            (chat.id, channel, owner, channel, chat.id, owner),
        )
        row = db.execute(touch, values).fetchone()
    if not row:
        row = db.execute(
            """INSERT INTO conversations
            (chat_title, sender_name, updated_at, channel, chat_id, sender_id, created_at, is_group, chosen_agent)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, coalesce((SELECT chosen_agent FROM conversations
                WHERE channel = ? AND chat_id = ? AND sender_id = ? ORDER BY updated_at DESC LIMIT 1), ''))
            RETURNING *""",
            (*values, now, chat.is_group, channel, chat.id, owner),
        ).fetchone()
    return conversation_from(row)


def close_conversation(db: Connection, conversation_id: int) -> None:
    db.execute("UPDATE conversations SET is_current = FALSE WHERE id = ?", (conversation_id,))


class Titled(NamedTuple):
    id: int
    title: str
    updated_at: float


class Conversations:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def open(self, channel: str, chat: Chat, sender: Sender, owner: str) -> Conversation:
        return await self._database.write(lambda db: current_conversation(db, channel, chat, sender, owner))

    async def close(self, conversation_id: int) -> None:
        await self._database.write(lambda db: close_conversation(db, conversation_id))

    async def choose_agent(self, conversation_id: int, agent: str) -> None:
        await self._set(conversation_id, "chosen_agent", agent)

    async def choose_models(self, conversation_id: int, models: Mapping[str, str]) -> None:
        await self._set(conversation_id, "models", json.dumps(models))

    async def set_planning(self, conversation_id: int, is_planning: bool) -> None:
        await self._set(conversation_id, "is_planning", is_planning)

    async def _set(self, conversation_id: int, column: str, value: object) -> None:
        query = f"UPDATE conversations SET {column} = ? WHERE id = ?"
        await self._database.write(lambda db: db.execute(query, (value, conversation_id)).rowcount)

    async def siblings(self, of: Conversation, limit: int) -> list[Titled]:
        """The same owner's conversations in that chat that have had a turn, the latest first."""
        query = """SELECT id, title, updated_at FROM conversations c WHERE channel = ? AND chat_id = ? AND sender_id = ?
            AND EXISTS (SELECT 1 FROM turns WHERE conversation_id = c.id) ORDER BY updated_at DESC LIMIT ?"""
        key = (of.channel, of.chat_id, of.owner, limit)
        return await self._database.read(lambda db: [Titled(*row) for row in db.execute(query, key)])

    async def of_share(self, chat: Share, since: float) -> list[Conversation]:
        """That chat's conversations which have changed since then."""
        kind, _, id_ = chat.name.partition(":")
        theirs = "is_group AND chat_id = ?" if kind == "group" else "NOT is_group AND sender_id = ?"
        query, key = (
            f"SELECT * FROM conversations WHERE channel = ? AND {theirs} AND updated_at >= ?",
            (chat.channel, id_, since),
        )
        return await self._database.read(lambda db: list(map(conversation_from, db.execute(query, key))))

    async def group_titles(self, channel: str) -> dict[str, str]:
        """The latest title of each group that has a conversation, by its id."""
        query = """SELECT chat_id, chat_title FROM conversations WHERE channel = ? AND is_group AND chat_title != ''
            GROUP BY chat_id, chat_title ORDER BY max(updated_at)"""
        return await self._database.read(lambda db: {row[0]: row[1] for row in db.execute(query, (channel,))})

    async def go_back(self, current: Conversation, sibling_id: int) -> str | None:
        """Makes it the current one, and gives its title. None if the same owner has no such conversation there."""
        theirs, key = "channel = ? AND chat_id = ? AND sender_id = ?", (current.channel, current.chat_id, current.owner)

        def switch(db: Connection) -> str | None:
            row = db.execute(
                f"SELECT title FROM conversations WHERE id = ? AND {theirs}", (sibling_id, *key)
            ).fetchone()
            if row:
                db.execute(f"UPDATE conversations SET is_current = FALSE WHERE is_current AND {theirs}", key)
                query = "UPDATE conversations SET is_current = TRUE, updated_at = ? WHERE id = ?"
                db.execute(query, (time.time(), sibling_id))
            return row[0] if row else None

        return await self._database.write(switch)

    async def delete(self, conversation_id: int) -> Conversation | None:
        """Deletes a long conversation in several commits, so that new messages can be recorded in between."""

        def delete_some(db: Connection) -> tuple[bool, Conversation | None]:
            turns = db.execute(
                "SELECT id, answer, ended_at FROM turns WHERE conversation_id = ? LIMIT ?",
                (conversation_id, _TURNS_PER_COMMIT),
            ).fetchall()
            for turn_id, answer, ended_at in turns:
                if ended_at is not None:
                    unindex_turn(db, turn_id, load_turn_messages(db, turn_id, self._database.files_dir), answer)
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
            last = db.last_id("conversations")
            exists = "SELECT 1 FROM conversations WHERE id = ?"
            return [id_ for id_ in ids if id_ <= last and not db.execute(exists, (id_,)).fetchone()]

        return await self._database.read(find)
