"""Where work is left, for deciding which chats a node may let go of and which need one."""

from pathlib import Path
from typing import NamedTuple

from bridge.store.connection import Connection
from bridge.store.outbox import IS_PENDING
from bridge.store.records import Conversation, Share, conversation_from, outgoing_from

_CONVERSATIONS = """SELECT c.*, is_queued FROM conversations c JOIN (
    SELECT conversation_id, state = 'queued' AS is_queued FROM turns WHERE ended_at IS NULL
    UNION SELECT conversation_id, FALSE FROM messages WHERE NOT handled
    UNION SELECT conversation_id, FALSE FROM attachments a JOIN messages m ON m.id = a.message WHERE settled_at IS NULL
) unfinished ON c.id = conversation_id"""


class Unfinished(NamedTuple):
    """`is_queued`: it is a turn that has not begun. A reply has no `conversation` here."""

    share: Share
    conversation: Conversation | None
    is_queued: bool


def unfinished_work(db: Connection) -> list[Unfinished]:
    found = [(conversation_from(row), bool(row["is_queued"])) for row in db.execute(_CONVERSATIONS)]
    first_replies = f"SELECT min(id) FROM outbox WHERE {IS_PENDING} GROUP BY channel, queue"
    replies = db.execute(f"SELECT * FROM outbox WHERE id IN ({first_replies})")
    return [
        *(Unfinished(conversation.share, conversation, is_queued) for conversation, is_queued in found),
        *(Unfinished(outgoing_from(row, Path()).share, None, False) for row in replies),
    ]
