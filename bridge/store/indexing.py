"""Which words of a turn a search can find."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from bridge.kit.readable import excerpt_texts, without_addresses
from bridge.records import Message
from bridge.store.connection import Connection
from bridge.store.records import load_turn_messages

INDEXED_CHARACTERS = 20_000
# Chinese has no spaces, so each index treats these characters in a way of its own.
IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"


def words_in(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text)


def searched_texts(messages: Iterable[Message], answer: str) -> list[str]:
    # SQLite's index keeps no copy, and removing a row needs the very text that was added: a change needs a migration.
    texts = []
    for message in messages:
        texts += [message.envelope.text, "\n".join(excerpt_texts(message.envelope.content))]
        texts += [attachment.name for attachment in message.attachments]
    return [without_addresses(text)[:INDEXED_CHARACTERS] for text in (*texts, answer) if text]


def index_turn(db: Connection, turn_id: int, messages: Iterable[Message], answer: str) -> None:
    db.index_turn(turn_id, "\n".join(searched_texts(messages, answer)))


def unindex_turn(db: Connection, turn_id: int, messages: Iterable[Message], answer: str) -> None:
    db.unindex_turn(turn_id, "\n".join(searched_texts(messages, answer)))


def ended_turn_texts(db: Connection) -> Iterator[tuple[int, str]]:
    """All that belongs in the index, by turn."""
    nowhere = Path()
    for turn_id, answer in db.stream("SELECT id, answer FROM turns WHERE ended_at IS NOT NULL"):
        yield turn_id, "\n".join(searched_texts(load_turn_messages(db, turn_id, nowhere), answer))


def index_ended_turns(db: Connection) -> None:
    """Fills an empty index."""
    for turn_id, text in ended_turn_texts(db):
        db.index_turn(turn_id, text)
