"""Fills a state folder with a long history, far faster than a bridge could live through it.

Conversation 1 is a long one, with a tenth of all turns. Every turn holds the words `COMMON` and `COMMON_CHINESE`, and
only the first holds `RARE`. One message in ten has a picture. Run it while no bridge uses the folder:

    python -m tests.support.large_state STATE_DIR [CONVERSATIONS TURNS]
"""

import asyncio
import json
import random
import sys
import time
from contextlib import closing
from pathlib import Path

from bridge.model import Attachment, Chat, Envelope, Reply, Sender
from bridge.records import Message
from bridge.store.database import Database
from bridge.store.indexing import index_turn
from bridge.store.records import envelope_json, reply_json
from bridge.store.sqlite import FILE_NAME, connect
from tests.support.pictures import picture

COMMON, COMMON_CHINESE, RARE = "deploy", "部署", "quokka"
LONG_CONVERSATION = 1
SECONDS_APART = 20
_WORDS = ["build", "cache", "login", "report", "button", "timeout", "截图", "订单", "页面", "报错", "数据库", "接口"]
_PICTURE = "media/c1/seeded.png"


async def seed(state_dir, conversations=10_000, turns=100_000, channel="team"):
    state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    await Database(state_dir).close()
    (state_dir / _PICTURE).parent.mkdir(parents=True)
    size = (state_dir / _PICTURE).write_bytes(picture())
    chance, start = random.Random(0), time.time() - (turns + 1) * SECONDS_APART
    with closing(connect(state_dir / FILE_NAME)) as db, db:
        db.execute("BEGIN")
        db.execute("PRAGMA cache_size = -200000")
        for turn in range(1, turns + 1):
            conversation = LONG_CONVERSATION if turn % 10 == 0 else 1 + (turn - 1) * conversations // turns
            question = " ".join([COMMON, *chance.choices(_WORDS, k=8), f"item{turn}", *[RARE] * (turn == 1)])
            points = "".join(f"- **{word}**: {' '.join(chance.choices(_WORDS, k=8))}\n" for word in _WORDS[:5])
            answer = f"{COMMON_CHINESE} `step {turn}`\n\n{points}"
            _add_turn(db, channel, conversation, turn, start + turn * SECONDS_APART, question, answer, size)


def _add_turn(db, channel, conversation, turn, at, question, answer, picture_size):
    chat, sender = Chat(f"chat{conversation}"), Sender(f"user{conversation}", f"Person {conversation}")
    pictures = (Attachment("image", {}),) * (turn % 10 == 5)
    envelope = Envelope(f"seeded{turn}", chat, sender, (question, *pictures), created_at=at)
    reply = Reply(f"seeded{turn}", chat, sender, {}, "answer", answer, turn_id=turn)

    def insert(table, conflict="", **row):
        marks = ", ".join("?" * len(row))
        db.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks}) {conflict}", tuple(row.values()))

    who = {"chat_id": chat.id, "sender_id": sender.id, "is_group": 0, "chat_title": "", "sender_name": sender.name}
    when = {"created_at": at, "updated_at": at + 5}
    touch = "ON CONFLICT (id) DO UPDATE SET updated_at = excluded.updated_at"
    insert("conversations", touch, id=conversation, channel=channel, title=question, **who, **when)

    owned = {"id": turn, "conversation_id": conversation}
    encoded = envelope_json().dump_json(envelope, exclude_defaults=True).decode()
    insert("messages", **owned, message_id=f"seeded{turn}", kind="prompt", handled=1, envelope=encoded, received_at=at)
    if pictures:
        file = {"path": _PICTURE, "mime_type": "image/png", "size": picture_size, "width": 64, "height": 48}
        insert("attachments", message=turn, position=0, kind="image", name="", settled_at=at, **file)

    times = {"queued_at": at, "sent_at": at + 0.1, "ended_at": at + 5}
    insert("turns", **owned, asked_by=turn, rank=turn, state="answered", answer=answer, **times)
    insert("turn_messages", turn_id=turn, position=0, message=turn)
    insert("steps", turn_id=turn, at=at + 1, kind="tool", data=json.dumps({"title": "ls", "status": "completed"}))
    index_turn(db, turn, [Message(turn, envelope, at)], answer)

    encoded = reply_json().dump_json(reply, exclude_defaults=True).decode()
    delivery = {"state": "sent", "attempts": 1, "created_at": at + 5, "settled_at": at + 5}
    insert("outbox", **owned, channel=channel, queue=chat.id, turn_id=turn, reply=encoded, **delivery)


if __name__ == "__main__":
    asyncio.run(seed(Path(sys.argv[1]), *map(int, sys.argv[2:])))
