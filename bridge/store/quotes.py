"""Finding what a quote refers to. Every search stays within the quote's own chat."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from bridge.model import Attachment, Envelope, Reply
from bridge.records import AttachmentRecord, Message
from bridge.store.connection import Connection, json_text
from bridge.store.database import Database
from bridge.store.indexing import index_turn, unindex_turn
from bridge.store.records import Turn, envelope_json, file_columns, load_message, load_turn_messages, outgoing_from

_MESSAGES_SEARCHED = 1000
_IN_CHAT = "JOIN conversations c ON c.id = m.conversation_id WHERE c.channel = ? AND c.chat_id = ?"


@dataclass(frozen=True, slots=True)
class SentReply:
    reply: Reply
    receipt: str
    at: float


class QuotedMessages:
    """Each method takes the turn whose messages hold the quote."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._files_dir = database.files_dir

    async def replies_with(self, turn: Turn, receipt: str) -> list[SentReply]:
        return await self._replies(turn, "receipt != '' AND receipt = ?", receipt)

    async def replies_between(self, turn: Turn, start: float, end: float) -> list[SentReply]:
        return await self._replies(turn, "state = 'sent' AND settled_at BETWEEN ? AND ?", start, end)

    async def _replies(self, turn: Turn, condition: str, *values: object) -> list[SentReply]:
        envelope = turn.asked_by.envelope
        # What we send in a DM that we opened ourselves is queued under the person.
        queues = envelope.chat.id, envelope.chat.id if envelope.chat.is_group else f"@{envelope.sender.id}"
        query = f"SELECT * FROM outbox WHERE channel = ? AND queue IN (?, ?) AND {condition} ORDER BY id"

        def find(db: Connection) -> list[SentReply]:
            rows = db.execute(query, (turn.conversation.channel, *queues, *values))
            return [
                SentReply(outgoing_from(row, self._files_dir).reply, row["receipt"], row["settled_at"]) for row in rows
            ]

        return await self._database.read(find)

    async def question_of(self, turn: Turn, reply: Reply) -> list[Message]:
        """The messages that led to a reply. None for the turn that this one follows, which its session remembers."""

        def find(db: Connection) -> list[Message]:
            row = db.execute(
                """SELECT conversation_id, chat_id, asked_by, agent, sent_at, outcome FROM turns t
                JOIN conversations c ON c.id = t.conversation_id WHERE t.id = ? AND c.channel = ?""",
                (reply.turn_id, turn.conversation.channel),
            ).fetchone()
            # A notice may be about another chat's turn. An answer is not, even if its DM had no id yet.
            chats = (turn.conversation.chat_id, *([""] if reply.kind == "answer" and not reply.chat.id else []))
            if not row or reply.turn_id is None or row["chat_id"] not in chats:
                return []
            latest = "SELECT id FROM turns WHERE conversation_id = ? AND sent_at IS NOT NULL ORDER BY id DESC LIMIT 1"
            previous = [each["id"] for each in db.execute(latest, (turn.conversation.id,))]
            if previous == [reply.turn_id] and row["agent"] == turn.agent and not row["outcome"]:
                return []
            messages = load_turn_messages(db, reply.turn_id, self._files_dir)
            return _usable(messages or [load_message(db, row["asked_by"], self._files_dir)])

        return await self._database.read(find)

    async def message(self, turn: Turn, message_id: str) -> Message | None:
        query = f"SELECT m.id FROM messages m {_IN_CHAT} AND m.message_id = ?"

        def find(db: Connection) -> Message | None:
            rows = db.execute(query, (*_chat_of(turn), message_id)).fetchall()
            return next(iter(_usable([load_message(db, row["id"], self._files_dir) for row in rows])), None)

        return await self._database.read(find)

    async def file_like(self, turn: Turn, wanted: Attachment) -> AttachmentRecord | None:
        """The latest file whose source says all that the wanted one's does, such as the platform's id for it."""
        query = f"""SELECT m.id, a.position FROM attachments a JOIN messages m ON m.id = a.message {_IN_CHAT}
            AND a.path IS NOT NULL AND a.kind = ? ORDER BY a.id DESC LIMIT {_MESSAGES_SEARCHED}"""

        def find(db: Connection) -> AttachmentRecord | None:
            for message_id, position in db.execute(query, (*_chat_of(turn), wanted.kind)).fetchall():
                message = load_message(db, message_id, self._files_dir)
                held = message.envelope.attachments[position]
                if wanted.source.items() <= held.source.items() and wanted.name in ("", held.name):
                    return message.attachments[int(position)]
            return None

        return await self._database.read(find) if wanted.source else None

    async def names_of(self, turn: Turn, people: Collection[str]) -> dict[str, str]:
        """By id, for those of them who have lately written to us in this chat."""
        query = f"""SELECT {json_text("envelope", "sender.id")}, {json_text("envelope", "sender.name")} FROM messages
            WHERE id IN (SELECT m.id FROM messages m {_IN_CHAT} ORDER BY m.id DESC LIMIT {_MESSAGES_SEARCHED})
            ORDER BY id"""
        rows = await self._database.read(lambda db: db.execute(query, _chat_of(turn)).fetchall())
        return {person: name for person, name in rows if person in people and name}

    async def rewrite(
        self, message: Message, envelope: Envelope, quoted: Sequence[AttachmentRecord], at: float
    ) -> None:
        """Gives a message the envelope with its quote filled in, and new rows for the attachments of that quote."""
        own = message.attachments[: len(envelope.attachments) - len(quoted)]
        encoded = envelope_json().dump_json(envelope, exclude_defaults=True).decode()

        def rewrite(db: Connection) -> None:
            # The search index holds the attachments' names, also for the turns of which this one is a retry.
            query = """SELECT t.id, t.answer FROM turn_messages JOIN turns t ON t.id = turn_id
                WHERE message = ? AND t.ended_at IS NOT NULL"""
            indexed = db.execute(query, (message.id,)).fetchall()
            for turn_id, answer in indexed:
                unindex_turn(db, turn_id, load_turn_messages(db, turn_id, self._files_dir), answer)
            if not db.execute("UPDATE messages SET envelope = ? WHERE id = ?", (encoded, message.id)).rowcount:
                return
            db.execute("DELETE FROM attachments WHERE message = ? AND position >= ?", (message.id, len(own)))
            added = [self._add(db, message.id, place, record, at) for place, record in enumerate(quoted, len(own))]
            for turn_id, answer in indexed:
                index_turn(db, turn_id, load_turn_messages(db, turn_id, self._files_dir), answer)
            # Set here, so that a turn that is stopped during this commit ends with the message as it is stored.
            message.envelope, message.attachments = envelope, [*own, *added]

        await self._database.write(rewrite)

    def _add(self, db: Connection, message: int, position: int, like: AttachmentRecord, at: float) -> AttachmentRecord:
        (row_id,) = db.execute(
            """INSERT INTO attachments (message, position, kind, name, path, mime_type, size, width, height, problem,
            settled_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id""",
            (message, position, like.kind, like.name, *file_columns(like.file, self._files_dir), like.problem, at),
        ).fetchone()
        return AttachmentRecord(row_id, like.kind, like.name, like.file, like.problem)


def _chat_of(turn: Turn) -> tuple[str, str]:
    return turn.conversation.channel, turn.conversation.chat_id


def _usable(messages: Sequence[Message]) -> list[Message]:
    """A message that was declined has no rows for its attachments."""
    return [each for each in messages if len(each.attachments) == len(each.envelope.attachments)]
