"""The messages and replies that were on their way from one node to another when a backup was made."""

import json
import secrets
from collections.abc import Collection, Sequence
from pathlib import Path

from bridge.model import Reply
from bridge.store.connection import Connection
from bridge.store.notes import note, put_note
from bridge.store.outbox import add_replies
from bridge.store.records import envelope_json, reply_json
from bridge.store.sqlite_backup import changing


def keep_mail(folder: Path, files_dir: Path, mail: Sequence[tuple[str, str]]) -> None:
    """SQLite has no table for it, so it goes in a note. Each letter is a channel's name and a body."""
    with changing(folder) as db:
        put_note(db, "bridge", "mail", {"files_dir": str(files_dir), "letters": mail})


def settle_mail(folder: Path, still_waiting: Collection[str], notice: str) -> int:
    """Puts a backup's mail in its outbox, and returns how many replies that makes.

    A message may have run since, so it does not run now. Unless it is known to have arrived, its sender gets `notice`.
    """
    with changing(folder) as db:
        mail, count = note(db, "bridge", "mail") or {"letters": ()}, 0
        db.execute("DELETE FROM notes WHERE scope = 'bridge' AND key = 'mail'")
        for channel, body in mail["letters"]:
            letter = json.loads(body)
            if body not in still_waiting and (reply := _reply_for(db, letter, notice)):
                add_replies(db, Path(mail["files_dir"]), channel, letter.get("conversation_id"), [reply])
                count += 1
        return count


def _reply_for(db: Connection, letter: dict[str, object], notice: str) -> Reply | None:
    if "reply" in letter:
        return reply_json().validate_json(json.dumps(letter["reply"]))
    if "message" not in letter:
        return None
    message = envelope_json().validate_json(json.dumps(letter["message"]))
    if message.trigger or db.execute("SELECT 1 FROM seen WHERE message_id = ?", (message.message_id,)).fetchone():
        return None
    address = message.chat, message.sender, message.route
    return Reply(
        secrets.token_hex(12), *address, "notice", notice, mention=message.chat.is_group, message_id=message.message_id
    )
