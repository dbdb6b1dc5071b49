import pytest

from bridge.channel.turns.batching import merge, next_batch
from bridge.model import Attachment, Chat, Envelope, Sender
from bridge.records import AttachmentRecord, Message
from bridge.settings import ChannelSettings
from bridge.store.records import Conversation, Turn

CONVERSATION = Conversation(1, "team", "c", "")


def turns(script):
    """`a:pic@0 a:why@1` is a picture from a at second 0, then words from a at second 1."""
    made = []
    for number, entry in enumerate(script.split()):
        sender, content, at = entry.replace("@", ":").split(":")
        is_picture = content == "pic"
        part = Attachment("image", {}) if is_picture else content
        envelope = Envelope(str(number), Chat("c"), Sender(sender), (part,), created_at=100 + float(at))
        message = Message(number, envelope, float(at), [AttachmentRecord(number, "image", "")] * is_picture)
        made.append(Turn(number, CONVERSATION, [message], message, float(at), waiting_since=float(at)))
    return made


@pytest.mark.parametrize(
    ("busy", "script", "now", "expected"),
    [
        ("collect", "a:hi@0", 0, [0]),
        ("collect", "a:pic@0", 1, 3.0),
        ("collect", "a:pic@0 a:pic@2", 4, 5.0),
        ("collect", "a:pic@0 a:pic@2", 5, [0, 1]),
        ("collect", "a:hi@0 a:pic@1", 2, [0]),
        ("collect", "a:hi@0 a:pic@1 a:why@9", 9, [0, 1, 2]),
        ("collect", "a:hi@0 b:ho@1 a:hum@2", 9, [0]),
        ("collect", "a:pic@0 b:ho@1 a:why@2", 2, [0, 2]),
        ("collect", "a:pic@0 a:pic@1 a:pic@1 a:pic@1", 1, [0, 1, 2]),
        ("collect", "a:hi@0 a:/compress@1", 2, [0]),
        ("followup", "a:hi@0 a:ho@1", 2, [0]),
        ("followup", "a:pic@0 a:why@2 a:more@3", 9, [0, 1]),
        ("followup", "a:pic@0 a:unrelated@8", 9, [0]),
    ],
)
def test_what_runs_next(busy, script, now, expected):
    settings = ChannelSettings(type="x", agent="main", busy=busy, merge_window=3, agent_commands=["compress"])
    batch = next_batch(turns(script), settings, 3, now)
    assert (batch if isinstance(batch, float) else [turn.id for turn in batch]) == expected


def test_messages_merge_in_the_order_written():
    head, *others = turns("a:pic@2 a:pic@1 a:why@3")
    merge(head, others)
    assert ([message.id for message in head.messages], head.absorbed, head.asked_by.id) == ([1, 0, 2], [1, 2], 2)
