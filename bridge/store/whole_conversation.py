"""All that was said in a conversation, in order, read an entry at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bridge.records import Message
from bridge.store.connection import Connection
from bridge.store.records import Outgoing, load_message, outgoing_from


class WholeAnswer(NamedTuple):
    """As the agent wrote it, before it was cut into messages."""

    turn_id: int
    agent: str
    text: str
    at: float


_ORDER = """
    SELECT received_at, 0, id FROM messages WHERE conversation_id = :id
    UNION ALL SELECT ended_at, 1, id FROM turns WHERE conversation_id = :id AND ended_at IS NOT NULL AND answer != ''
    UNION ALL SELECT created_at, 2, id FROM outbox WHERE conversation_id = :id
    ORDER BY 1, 2, 3
"""


def title_of(db: Connection, conversation_id: int) -> str | None:
    row = db.execute("SELECT title FROM conversations WHERE id = ?", (conversation_id,)).fetchone()
    return row[0] if row else None


def all_said(db: Connection, files_dir: Path, conversation_id: int) -> Iterator[Message | WholeAnswer | Outgoing]:
    """Of the replies it gives the notices and the files, since the answers' text comes whole."""
    for at, source, row_id in db.execute(_ORDER, {"id": conversation_id}).fetchall():
        if source == 0:
            yield load_message(db, row_id, files_dir)
        elif source == 1:
            agent, text = db.execute("SELECT agent, answer FROM turns WHERE id = ?", (row_id,)).fetchone()
            yield WholeAnswer(row_id, agent, text, at)
        else:
            sent = outgoing_from(db.execute("SELECT * FROM outbox WHERE id = ?", (row_id,)).fetchone(), files_dir)
            if sent.reply.file or sent.reply.kind == "notice":
                yield sent
