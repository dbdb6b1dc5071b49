"""Markdown, routes, pacing, uploads and live answers."""

import asyncio
import random
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.wecom import markdown, progress, replies
from bridge.kit import pacing
from bridge.model import Chat, OutboundFile, Reply, Sender, SendError, TurnState
from tests.support.channel import reply_to
from tests.support.wecom import GROUP, SENDS, as_read

MARKUP = [*"\\`*_~<>&#[]()!|:=+-.1a中 \n", "amp;", "```", "    ", "<!--", "\n\n", "[a]: b", "|-|"]


@pytest.fixture
async def asked(rig, wecom):
    """A chat, the message that it sent, and the turn that answers it."""
    await rig.start(request_timeout=2)
    chat = wecom.chat(group=GROUP)
    envelope = await rig.envelope(chat.say("hi"))
    turn = SimpleNamespace(id=1, envelope=envelope, activity="", asks=(), written="")
    turn.text = lambda: turn.written
    return SimpleNamespace(chat=chat, turn=turn, reply=lambda *text, **fields: reply_to(envelope, *text, **fields))


async def opened(rig, wecom, asked):
    display = rig.channel.show_progress(asked.turn)
    return display, (await wecom.until(lambda: asked.chat.messages))[0]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(MARKUP), max_size=14).map("".join))
def test_literal_text_shows_every_character(text):
    assert as_read(markdown.literal(text)).split() == text.split()


def test_an_ordinary_notice_needs_no_escapes():
    text = "Request 3: run tests/test_a.py --fast && echo [ok] (T12)"
    assert markdown.literal(text) == text


@pytest.mark.parametrize(("kind", "letter"), [("answer", "长"), ("notice", "长"), ("notice", "<")])
async def test_a_long_text_is_split_by_the_bytes_that_are_sent(rig, asked, kind, letter):
    pieces = rig.channel.split(letter * 8000, markdown=kind == "answer")
    for piece in pieces:
        await rig.channel.send(asked.reply(piece, kind=kind))
    assert len(pieces) > 1
    assert "".join(message.text for message in asked.chat.messages) == letter * 8000


async def test_a_chat_gets_thirty_messages_a_minute_and_holds_up_no_other(rig, wecom, asked, monkeypatch):
    waits = []

    async def pass_time(seconds):
        waits.append(seconds)
        wecom.advance(seconds)

    monkeypatch.setattr(pacing, "asyncio", SimpleNamespace(sleep=pass_time))
    await asyncio.gather(*(rig.channel.send(asked.reply(str(number))) for number in range(30)))
    await rig.channel.send(reply_to(await rig.envelope(wecom.chat("wu").say("hi")), "for another"))
    assert waits == []
    await rig.channel.send(asked.reply("30"))
    assert [message.text for message in asked.chat.messages] == list(map(str, range(31)))
    assert (len(waits), wecom.refusals) == (1, [])


@pytest.mark.parametrize("fault", [846609, "drop"])
async def test_an_answer_outlasts_a_gap_in_the_connection(rig, wecom, asked, fault):
    wecom.fail(SENDS, "lost" if fault == "drop" else fault)
    sending = asyncio.create_task(rig.channel.send(asked.reply("kept")))
    await wecom.until(lambda: wecom.sent(*SENDS))
    if fault == "drop":
        wecom.drop()
    with pytest.raises(SendError) as caught:
        await sending
    assert not caught.value.permanent
    await rig.channel.send(asked.reply("kept"))
    assert ([message.text for message in asked.chat.messages], wecom.connections) == (["kept"], 2)


@pytest.mark.parametrize("code", [846605, 600039])
async def test_a_refused_reply_goes_as_a_proactive_message(rig, wecom, asked, code):
    wecom.fail(SENDS, code)
    await rig.channel.send(asked.reply("late"))
    assert [(message.cmd, message.text) for message in asked.chat.messages] == [("aibot_send_msg", "late")]


async def test_a_refusal_on_both_routes_fails_the_send(rig, wecom, asked):
    wecom.fail(["aibot_respond_msg"], 40058)
    wecom.fail(["aibot_send_msg"], 93006)
    with pytest.raises(SendError, match="93006") as caught:
        await rig.channel.send(asked.reply("no"))
    assert caught.value.permanent


async def test_a_late_answer_to_one_frame_cannot_confirm_the_next(rig, wecom, asked):
    await rig.channel.reconfigure(rig.settings(request_timeout=0.1))
    wecom.fail(SENDS, "lost")
    with pytest.raises(SendError, match="no answer"):
        await rig.channel.send(asked.reply("again"))
    await rig.channel.reconfigure(rig.settings())
    await rig.channel.send(asked.reply("again"))
    assert [message.cmd for message in asked.chat.messages] == ["aibot_send_msg"]


async def test_a_message_that_answers_nothing_reaches_the_group_and_names_the_people_that_fit(rig, asked):
    people = tuple(f"user{number}" for number in range(100))
    await rig.channel.send(Reply("r", Chat(GROUP, True), None, {}, "answer", "x" * 20_000, also_mention=people))
    text = (await asked.chat.next()).text
    assert text.startswith("@user0 @user1 ") and text.endswith("\n\n" + "x" * 20_000)


async def test_writing_to_someone_who_never_wrote_is_given_up_in_time(rig, asked, monkeypatch):
    for is_permanent in (False, True):
        with pytest.raises(SendError, match="846607") as caught:
            await rig.channel.send(Reply("r", Chat(""), Sender("never"), {}, "notice", "hello"))
        assert caught.value.permanent is is_permanent
        monkeypatch.setattr(replies, "LONGEST_THROTTLE", 0)


async def test_an_upload_goes_on_after_a_drop(rig, wecom, asked, tmp_path):
    (path := tmp_path / "file").write_bytes(data := random.Random(0).randbytes(1_500_000))
    wecom.fail(["aibot_upload_media_chunk"], "lost", skip=2)
    sending = asyncio.create_task(rig.channel.send(asked.reply(file=OutboundFile(path, "报告\n.bin"))))
    await wecom.until(lambda: len(wecom.sent("aibot_upload_media_chunk")) > 2)
    wecom.drop()
    await sending
    message = await asked.chat.next()
    assert (message.name, message.data, len(wecom.sent("aibot_upload_media_init"))) == ("报告_.bin", data, 1)


async def test_a_refused_picture_goes_as_a_file_and_a_file_too_large_fails_at_once(rig, wecom, asked, tmp_path):
    (path := tmp_path / "file").write_bytes(b"picture")
    wecom.fail(["aibot_upload_media_init"], 40005)
    await rig.channel.send(asked.reply(file=OutboundFile(path, "a.webp", is_picture=True)))
    assert (await asked.chat.next()).kind == "file"
    with path.open("wb") as file:
        file.truncate(21 << 20)
    with pytest.raises(SendError, match="bytes") as caught:
        await rig.channel.send(asked.reply(file=OutboundFile(path, "a.bin")))
    assert caught.value.permanent


async def test_the_answer_takes_the_place_of_its_preview_even_with_a_refresh_in_flight(rig, wecom, asked):
    display, bubble = await opened(rig, wecom, asked)
    wecom.api_delay, asked.turn.written, asked.turn.activity = 0.05, "长" * 9000, "rm *a*"
    display.changed()
    await wecom.until(lambda: len(bubble.frames) == 2)
    assert bubble.text.startswith("rm *a*\n\n长长") and bubble.text.endswith("…")
    asked.turn.written = "stale"
    display.changed()
    while not wecom.sockets[0].in_flight and len(bubble.frames) < 3:
        await asyncio.sleep(0.002)
    await display.take(asked.reply("whole", turn_id=1))
    await display.close(TurnState.ANSWERED)
    assert (asked.chat.messages, bubble.text, bubble.finished, wecom.refusals) == ([bubble], "whole", True, [])


async def test_a_long_turn_ends_its_bubble_in_time_and_answers_in_a_new_message(rig, wecom, asked, monkeypatch):
    monkeypatch.setattr(progress, "LONGEST_LIVE", 0.1)
    display, _ = await opened(rig, wecom, asked)
    assert "new message" in (await asked.chat.next()).text
    wecom.advance(11 * 60)
    await display.take(asked.reply("at last", turn_id=1))
    assert ((await asked.chat.next()).text, wecom.refusals) == ("at last", [])


async def test_an_answer_whose_stream_has_died_goes_as_a_new_message(rig, wecom, asked):
    display, _ = await opened(rig, wecom, asked)
    wecom.advance(11 * 60)
    await display.take(asked.reply("at last", turn_id=1))
    assert ((await asked.chat.next()).text, wecom.refusals) == ("at last", [846608])


async def test_a_turn_that_ends_without_words_closes_its_bubble(rig, wecom, asked):
    display, bubble = await opened(rig, wecom, asked)
    await display.close(TurnState.CANCELLED)
    assert (bubble.text, bubble.finished) == ("Stopped.", True)


async def test_refreshes_leave_room_for_the_answer(rig, wecom, asked):
    await rig.channel.reconfigure(rig.settings(live_interval=0.001))
    display, bubble = await opened(rig, wecom, asked)
    while len(bubble.frames) < 15 or len(asked.turn.written) < 60:
        asked.turn.written += "x"
        display.changed()
        await asyncio.sleep(0.005)
    await display.take(asked.reply("whole", turn_id=1))
    assert (len(bubble.frames), bubble.text) == (16, "whole")
