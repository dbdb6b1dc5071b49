"""The timeline of one message or turn, without anything that was written in it."""

import json
import re
from collections.abc import Iterator

from bridge.model import Json, conversation_key, turn_reference
from bridge.store.connection import Connection, Row, json_text

# What people and agents wrote, and where the copies of pictures are.
_NOT_TRACED = ("title", "detail", "answer", "blocks")


def trace(db: Connection, target: str | None) -> Json | None:
    """`target` is a platform's message id or a turn's reference; None is the latest message."""
    messages, named = _find_messages(db, target), _find_turn(db, target)
    if named and not messages:
        messages = _messages_of(db, named["id"])
    query = "SELECT * FROM refusals WHERE message_id = coalesce(?, message_id) ORDER BY id DESC LIMIT 1"
    refusal = db.execute(query, (target,)).fetchone()
    if refusal and all(refusal["at"] > message["received_at"] for message in messages):
        event = _event(refusal["at"], "message.refused", **{f"allow_{refusal['kind']}s_lacks": refusal["subject"]})
        return {"channel": refusal["channel"], "conversation": None, "state": "refused", "timeline": [event]}
    turns = {turn["id"]: turn for message in messages for turn in _turns_of(db, message["id"])}
    if not messages:
        if not named:
            return None
        turns = {named["id"]: named}  # The agent began it.
    everything = {message["id"]: message for message in messages}
    everything |= {message["id"]: message for turn_id in turns for message in _messages_of(db, turn_id)}
    timeline = [event for message in everything.values() for event in _message_events(db, message)]
    timeline += [event for turn in turns.values() for event in _turn_events(db, turn)]
    conversation_id = (messages or list(turns.values()))[0]["conversation_id"]
    (channel,) = db.execute("SELECT channel FROM conversations WHERE id = ?", (conversation_id,)).fetchone()
    return {
        "channel": channel,
        "conversation": conversation_key(conversation_id),
        "state": turns[max(turns)]["state"] if turns else messages[0]["kind"],
        "timeline": sorted(timeline, key=lambda event: event["at"]),
    }


def _find_messages(db: Connection, target: str | None) -> list[Row]:
    if target is None:
        return db.execute("SELECT * FROM messages ORDER BY id DESC LIMIT 1").fetchall()
    return db.execute("SELECT * FROM messages WHERE message_id = ?", (target,)).fetchall()


def _find_turn(db: Connection, target: str | None) -> Row | None:
    if not (reference := re.fullmatch(r"[Tt]([0-9]{1,18})", target or "")):
        return None
    query = "SELECT * FROM turns WHERE id = coalesce((SELECT turn_id FROM merged_turns WHERE id = :id), :id)"
    turn: Row | None = db.execute(query, {"id": int(reference[1])}).fetchone()
    return turn


def _messages_of(db: Connection, turn_id: int) -> list[Row]:
    query = "SELECT m.* FROM turn_messages JOIN messages m ON m.id = message WHERE turn_id = ? ORDER BY position"
    return db.execute(query, (turn_id,)).fetchall()


def _turns_of(db: Connection, message: int) -> list[Row]:
    query = """SELECT t.* FROM turn_messages JOIN turns t ON t.id = turn_id WHERE message = :id
        UNION SELECT t.* FROM messages m JOIN turns t USING (conversation_id)
        WHERE m.id = :id AND m.kind = 'command' AND t.asked_by = :id"""
    return db.execute(query, {"id": message}).fetchall()


def _event(at: float, event: str, **details: object) -> Json:
    return {"at": at, "event": event, **{key: value for key, value in details.items() if value not in (None, "")}}


def _message_events(db: Connection, message: Row) -> Iterator[Json]:
    yield _event(message["received_at"], "message.received", message_id=message["message_id"], kind=message["kind"])
    for row in db.execute("SELECT * FROM attachments WHERE message = ? ORDER BY position", (message["id"],)):
        event = "media.downloaded" if row["path"] else "media.failed" if row["problem"] else "media.pending"
        yield _event(
            row["settled_at"] or message["received_at"],
            event,
            position=row["position"] + 1,
            kind=row["kind"],
            mime_type=row["mime_type"],
            bytes=row["size"] or None,
            problem=row["problem"],
        )
    yield from _deliveries(db, "turn_id IS NULL AND message = ?", message["conversation_id"], message["id"])


def _turn_events(db: Connection, turn: Row) -> Iterator[Json]:
    reference = turn_reference(turn["id"])
    yield _event(turn["queued_at"], "turn.queued", turn=reference)
    for at, kind, data in db.execute("SELECT at, kind, data FROM steps WHERE turn_id = ?", (turn["id"],)):
        details = {key: value for key, value in json.loads(data).items() if key not in _NOT_TRACED}
        yield _event(at, f"turn.{kind}", **details)
    if turn["sent_at"]:
        yield _event(turn["sent_at"], "turn.started", turn=reference)
    if turn["ended_at"]:
        yield _event(turn["ended_at"], f"turn.{turn['state']}", turn=reference, outcome=turn["outcome"])
    yield from _deliveries(db, "turn_id = ?", turn["conversation_id"], turn["id"])


def _deliveries(db: Connection, condition: str, conversation_id: int, owner: int) -> Iterator[Json]:
    query = f"SELECT *, {json_text('reply', 'kind')} AS kind FROM outbox WHERE conversation_id = ? AND {condition}"
    for row in db.execute(query, (conversation_id, owner)):
        kind = "file" if row["path"] else row["kind"]
        at = row["settled_at"] or row["created_at"]
        yield _event(at, f"reply.{row['state']}", kind=kind, attempts=row["attempts"], error=row["error"])
