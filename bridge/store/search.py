"""The full-text index of turns."""

import re
import sqlite3
from collections.abc import Iterable
from pathlib import Path

from bridge.records import Message
from bridge.store.records import load_turn_messages

INDEXED_CHARACTERS = 20_000
# Chinese has no spaces, so each character is indexed as a word and a query is a phrase of them.
_IDEOGRAPH = re.compile("[\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff]")


def _spaced(text: str) -> str:
    return _IDEOGRAPH.sub(r" \g<0> ", text)


def _document(messages: Iterable[Message], answer: str) -> str:
    # The index keeps no copy, and removing a row needs the very text that was added: changing this needs a migration.
    names = (attachment.name for message in messages for attachment in message.attachments)
    texts = [*(message.envelope.text for message in messages), *names, answer]
    return _spaced("\n".join(text[:INDEXED_CHARACTERS] for text in texts))


def index_turn(db: sqlite3.Connection, turn_id: int, messages: Iterable[Message], answer: str) -> None:
    db.execute("INSERT INTO turn_search (rowid, text) VALUES (?, ?)", (turn_id, _document(messages, answer)))


def index_ended_turns(db: sqlite3.Connection, state_dir: Path) -> None:
    for turn_id, answer in db.execute("SELECT id, answer FROM turns WHERE ended_at IS NOT NULL"):
        index_turn(db, turn_id, load_turn_messages(db, turn_id, state_dir), answer)


def unindex_turn(db: sqlite3.Connection, turn_id: int, messages: Iterable[Message], answer: str) -> None:
    db.execute(
        "INSERT INTO turn_search (turn_search, rowid, text) VALUES ('delete', ?, ?)",
        (turn_id, _document(messages, answer)),
    )


def match_expression(query: str) -> str:
    """An FTS5 query for turns that hold every word typed, each as a prefix. Empty if there is none."""
    words = re.findall(r"[^\W_]+", query)
    return " ".join(f'"{_spaced(word)}"' + ("" if _IDEOGRAPH.match(word[-1]) else "*") for word in words)
