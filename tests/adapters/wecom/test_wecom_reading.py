"""Callbacks, mentions and downloads."""

import base64
import json
import random

import pytest

from adapters.wecom.downloads import Decryptor, file_name
from adapters.wecom.mentions import RobotName
from adapters.wecom.parsing import parse_message
from bridge.model import Attachment, AttachmentError, Chat, Envelope, Excerpt, Problem, Sender
from tests.support.channel import eventually
from tests.support.wecom import GROUP, encrypted, item

ORIGIN = {"msgid": "CAIQ/a=", "chattype": "single", "from": {"userid": "lin"}}
LINK = {"url": "https://files.test/a", "aeskey": "k"}
SOURCE = {"url": "https://files.test/a", "key": "k"}
WORDS, PICTURE = item("text", content="why?"), item("image", **LINK)
SHAPES = [
    (WORDS, ("why?",)),
    (item("voice", content="spoken"), ("spoken",)),
    *((item(kind, **LINK), (Attachment(kind, SOURCE),)) for kind in ("image", "file", "video")),
    (item("mixed", msg_item=[WORDS, PICTURE, WORDS, WORDS]), ("why?", Attachment("image", SOURCE), "why?\nwhy?")),
    (item("file", **LINK) | {"mixed": {"msg_item": [WORDS]}}, ("why?", Attachment("file", SOURCE))),
    (PICTURE | {"mixed": {"msg_item": [PICTURE, WORDS]}}, (Attachment("image", SOURCE), "why?")),
    (item("text", content="half \ud83d"), ("half \ufffd",)),
]


@pytest.mark.parametrize(("content", "parts"), SHAPES)
def test_every_shape_is_read_as_a_message_and_as_a_quote(content, parts):
    envelope = parse_message("r", ORIGIN | content)
    assert (envelope.parts, envelope.unsupported, envelope.chat) == (parts, "", Chat("lin"))
    assert parse_message("r", ORIGIN | WORDS | {"quote": content}).quote == Excerpt("quote", parts=parts)


@pytest.mark.parametrize("kind", ["location", "voice"])
def test_what_cannot_be_read_is_named(kind):
    assert parse_message("r", ORIGIN | item(kind)).unsupported == kind


def test_a_sender_from_a_named_company_is_not_admitted_as_a_colleague():
    assert parse_message("r", ORIGIN | WORDS).sender.in_organisation
    assert not parse_message("r", ORIGIN | WORDS | {"from": {"userid": "x", "corpid": "wp1"}}).sender.in_organisation


async def test_junk_frames_and_raw_control_characters_do_not_stop_reading(rig, wecom):
    await rig.start()
    callback = {"cmd": "aibot_msg_callback", "headers": {"req_id": "r"}}
    bodies = [[], ORIGIN | {"from": 7}, ORIGIN | {"chattype": "group"}, ORIGIN | item("text", content="a\tb")]
    for frame in ["{", "[]", '{"cmd": 1}', *(json.dumps(callback | {"body": body}) for body in bodies)]:
        await wecom.sockets[0].ws.send_str(frame.replace("\\t", "\t"))
    assert [envelope.text for envelope in await eventually(lambda: rig.envelopes)] == ["a\tb"]
    assert wecom.connections == 1


@pytest.mark.parametrize(
    ("earlier", "written", "read"),
    [
        ([], "@Claude Code /stop", "/stop"),
        ([], "＠机器人/stop", "/stop"),
        ([], "同意 @机器人", "同意"),
        ([], "/stop @AI 助手", "/stop"),
        ([], "@Claude Code 1,2", "1,2"),
        (["@my bot deploy"], "@my bot approve 3", "approve 3"),
        (["@Bot one"], "@Bot  two", " two"),
        (["@Bot one", "@Bot two"], "ask @Lin, @Bot now", "ask @Lin, now"),
        (["@Old one", "@Old two", "@New three"], "@New four", "four"),
        # No word of the sender's is taken for the name.
        ([], "@机器人帮我看看", None),
        ([], "@Bot explain /new", None),
        (["@Bot one"], "@Bot Explain /new", "Explain /new"),
        (["@Bot please look"], "@Bot please fix it", None),
        (["@Bot add 1 2"], "@Bot add 3 4", None),
        (["@Bot do not delete"], "@Bot do not approve", None),
        (["@Bot 不 删除"], "@Bot 不 同意", None),
    ],
)
async def test_the_mention_goes_and_no_word_with_it(earlier, written, read):
    name = RobotName(None, lambda envelope: envelope.text.startswith("/"))
    for text in (*earlier, written):
        envelope = name.without_mention(Envelope("m", Chat(GROUP, True), Sender("lin"), (text,)))
    assert "".join(envelope.parts).rstrip() == (read or written)


async def test_the_robots_name_outlives_a_restart(rig, wecom):
    chat, wecom.robot_name = wecom.chat(group=GROUP), "my bot"
    await rig.start()
    for text in ("one", "two"):
        await rig.envelope(chat.say(text))
    await rig.channel.close()
    await rig.start()
    assert (await rig.envelope(chat.say("/stop"))).text == "/stop"


@pytest.mark.parametrize("pad", [1, 16, 17, 28, 32])
def test_every_pad_is_removed_however_the_body_is_cut(pad):
    chance = random.Random(pad)
    key, data = chance.randbytes(32), chance.randbytes(320 - pad)
    body = encrypted(data, key)
    for step in (1, 7, 32, 1000):
        decryptor = Decryptor(key)
        pieces = [decryptor.update(body[start : start + step]) for start in range(0, len(body), step)]
        assert b"".join([*pieces, decryptor.finalize()]) == data


async def test_a_file_is_decrypted_piece_by_piece_with_any_spelling_of_its_key(rig, wecom):
    await rig.start()
    data = b"%PDF" + random.Random(0).randbytes(1 << 20)
    link = wecom.host(data)
    assert len(link["aeskey"]) == 43
    key = base64.b64decode(link["aeskey"] + "=")
    for spelling in (link["aeskey"], base64.urlsafe_b64encode(key).decode(), key.hex()):
        pieces = [piece async for piece in rig.channel.fetch(Attachment("file", {"url": link["url"], "key": spelling}))]
        assert b"".join(pieces) == data
        assert max(map(len, pieces)) < len(data) / 2


@pytest.mark.parametrize(
    ("fault", "problem"),
    [
        ("cut", Problem.DAMAGED),
        ("pad", Problem.DAMAGED),
        ("key", Problem.DAMAGED),
        ("late", Problem.EXPIRED),
        ("no url", Problem.NOT_PROVIDED),
    ],
)
async def test_a_file_that_cannot_be_had_says_why(rig, wecom, fault, problem):
    await rig.start()
    link = wecom.host(b"x" * 100) | {"key": {"aeskey": "short"}, "no url": {"url": ""}}.get(fault, {})
    [file] = wecom.files.values()
    file.body = {"cut": file.body[:-5], "pad": file.body[:-32]}.get(fault, file.body)
    envelope = await rig.envelope(wecom.chat().send(item("file", **link)))
    wecom.advance(301 * (fault == "late"))
    with pytest.raises(AttachmentError) as caught:
        await rig.fetch(envelope.attachments[0])
    assert caught.value.problem is problem


@pytest.mark.parametrize(
    ("header", "name"),
    [
        ("attachment; filename=x.bin; filename*=UTF-8''%E5%AD%A3%20a.csv", "季 a.csv"),
        ('attachment; filename="%E5%AD%A3;a+b.csv"', "季;a+b.csv"),
        ("attachment; filename=季.csv; size=1", "季.csv"),
        ("inline", ""),
    ],
)
def test_the_name_comes_from_the_header(header, name):
    assert file_name(header) == name
