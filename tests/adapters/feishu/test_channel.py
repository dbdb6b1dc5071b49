"""The wire and its faults, with the channel in this process."""

import asyncio
import time
from dataclasses import replace

import pytest

from adapters.feishu.channel import FeishuChannel
from adapters.feishu.settings import FeishuSettings
from bridge.channel.base import ReconfigureError
from bridge.channel.host import NotRecorded
from bridge.model import AttachmentError, Excerpt, OutboundFile, Problem, SendError
from tests.support.channel import eventually, reply_to
from tests.support.feishu.server import NAMES, READ, UPLOAD


async def test_an_event_in_pieces_is_joined_before_it_is_decoded_and_acked_once(rig, feishu):
    push = await feishu.dm("ou_lin").text(words := "长消息" * 500, pieces=7)
    assert (await feishu.acked(push), rig.envelopes[0].text, len(push.acks)) == (200, words, 1)


async def test_a_message_that_was_not_recorded_is_acked_as_failed(rig, feishu):
    async def refuse(envelope):
        raise NotRecorded

    rig.recording = refuse
    assert await feishu.acked(await feishu.dm("ou_lin").text("hello")) == 500


async def test_damaged_frames_do_not_cost_the_next_message(rig, feishu):
    for junk in (b"\xff" * 20, b"\x2a\x7fshort", b"\x2a\x03\x0a\x01\xff", b""):
        await feishu.gateway.open[0].socket.send_bytes(junk)
    assert (await rig.envelope(feishu.dm("ou_lin").text("hello"))).text == "hello"
    assert len(feishu.gateway.sockets) == 1


async def test_a_slow_quote_keeps_its_place_and_holds_up_nobody_else(rig, feishu):
    chat = feishu.dm("ou_lin")
    feishu.gates["read"].clear()
    await chat.text("first", parent_id=chat.earlier("text", {"text": "old"}).id)
    second = await chat.text("second")
    await rig.envelope(feishu.dm("ou_wu").text("other"))
    feishu.gates["read"].set()
    await feishu.acked(second)
    assert [envelope.text for envelope in rig.envelopes] == ["other", "first", "second"]


async def test_without_permissions_a_message_still_arrives_and_the_admins_hear_what_is_missing(rig, feishu):
    feishu.scopes -= {READ, NAMES}
    chat = feishu.dm("ou_lin")
    envelope = await rig.envelope(chat.text("why?", parent_id=(old := chat.earlier("text", {"text": "old"})).id))
    assert (envelope.sender.name, envelope.quote) == ("", Excerpt("quote", receipt=old.id))
    [alert] = rig.alerts.values()
    assert READ in alert
    with pytest.raises(AttachmentError) as raised:
        await rig.fetch((await rig.envelope(chat.image(feishu.image(b"x")))).attachments[0])
    assert (raised.value.problem, feishu.calls.count("name")) == (Problem.NO_PERMISSION, 1)


async def test_someone_of_another_tenant_is_an_outsider(rig, feishu):
    senders = [(await rig.envelope(feishu.dm("ou_a").text("hi", tenant=each))).sender for each in ("tenant1", "other")]
    assert [sender.in_organisation for sender in senders] == [True, False]


async def test_the_robot_is_asked_for_once_and_an_idle_channel_makes_no_calls(rig, feishu):
    await rig.channel.reconfigure(rig.channel.settings.model_copy(update={"ping_interval": 0.01}))
    for _ in range(3):
        await rig.envelope(feishu.group("oc_team", "ou_lin").text("hi"))
    feishu.gateway.drop()
    await feishu.until(lambda: sum(socket.pings for socket in feishu.gateway.open) >= 20 and rig.channel.status())
    assert sorted(feishu.calls) == ["bot", "endpoint", "endpoint", "name", "token"]


async def test_a_mention_is_still_recognised_while_feishu_does_not_say_who_the_robot_is(rig, feishu):
    feishu.fail("bot", 1, status=500)
    assert (await rig.envelope(feishu.group("oc_team", "ou_lin").text("/stop"))).text == "/stop"


async def test_a_refused_token_is_renewed_once_for_all_downloads(rig, feishu):
    envelope = await rig.envelope(feishu.dm("ou_lin").post(*(feishu.image(bytes([n])) for n in range(5))))
    feishu.revoked.update(feishu.tokens)
    assert await asyncio.gather(*map(rig.fetch, envelope.attachments)) == [bytes([n]) for n in range(5)]
    assert feishu.calls.count("token") == 2


async def test_a_rate_limit_is_waited_out_for_as_long_as_feishu_says(rig, feishu):
    envelope = await rig.envelope((chat := feishu.dm("ou_lin")).text("hi"))
    feishu.fail("reply", 99991400, status=429, headers={"x-ogw-ratelimit-reset": "1"})
    feishu.fail("reply", 230020)
    started = time.monotonic()
    await rig.channel.send(reply_to(envelope, "late"))
    assert (time.monotonic() - started >= 1, [message.text for message in chat.messages]) == (True, ["late"])


async def test_a_chat_gets_five_messages_a_second_at_most(rig, feishu):
    envelope, started = await rig.envelope(feishu.dm("ou_lin").text("hi")), time.monotonic()
    for number in range(6):
        await rig.channel.send(reply_to(envelope, "a", id=f"r{number}"))
    assert time.monotonic() - started >= 1


async def test_a_spent_allowance_is_not_retried_and_shows_until_a_call_works(rig, feishu):
    envelope = await rig.envelope(feishu.dm("ou_lin").text("hi"))
    feishu.fail("reply", 99991403, status=429)
    with pytest.raises(SendError) as raised:
        await rig.channel.send(reply_to(envelope, "a"))
    assert (raised.value.permanent, feishu.calls.count("reply"), len(rig.alerts)) == (True, 1, 1)
    assert (rig.channel.status().healthy, "99991403" in rig.channel.status().last_error) == (False, True)
    await rig.channel.send(reply_to(envelope, "a"))
    assert rig.channel.status().healthy


@pytest.mark.parametrize(("code", "permanent"), [(230002, True), (230028, True), (230049, False)])
async def test_a_refusal_is_final_only_if_it_cannot_pass_and_never_quotes_feishu(rig, feishu, code, permanent):
    envelope = await rig.envelope(feishu.dm("ou_lin").text("hi"))
    feishu.fail("reply", code, 3, message="private words")
    with pytest.raises(SendError) as raised:
        await rig.channel.send(reply_to(envelope, "a"))
    assert (raised.value.permanent, "private" in str(raised.value)) == (permanent, False)


async def test_markdown_that_is_refused_goes_as_literal_text(rig, feishu):
    envelope = await rig.envelope((chat := feishu.dm("ou_lin")).text("hi"))
    feishu.fail("reply", 230001)
    await rig.channel.send(reply_to(envelope, "**words**"))
    assert [message.elements for message in chat.messages] == [[{"tag": "text", "text": "**words**"}]]


@pytest.mark.parametrize("markdown", [True, False])
async def test_pieces_fit_however_much_escaping_they_need(rig, feishu, markdown):
    envelope = await rig.envelope((chat := feishu.dm("ou_lin")).text("hi"))
    for number, piece in enumerate(rig.channel.split(text := '"x"\n' * 4000, markdown=markdown)):
        await rig.channel.send(reply_to(envelope, piece, id=f"r{number}", kind="answer" if markdown else "notice"))
    assert " ".join(message.text for message in chat.messages).split() == text.split()
    assert feishu.calls.count("reply") == len(chat.messages)


async def test_others_can_be_mentioned_and_a_refused_picture_goes_as_a_file(rig, feishu, tmp_path):
    envelope = await rig.envelope((chat := feishu.group("oc_team", "ou_lin")).text("hi"))
    await rig.channel.send(reply_to(envelope, "look", also_mention=("ou_wu",)))
    assert chat.messages[0].elements[0] == {"tag": "at", "user_id": "ou_wu"}
    (path := tmp_path / "p").write_bytes(b"pixels")
    feishu.fail("upload_image", 234011)
    await rig.channel.send(replace(reply_to(envelope, id="r2"), file=OutboundFile(path, "图.png", is_picture=True)))
    assert (chat.messages[1].kind, chat.messages[1].upload) == ("file", ("图.png", b"pixels"))


async def test_a_wrong_secret_on_a_reload_leaves_the_connection_as_it_is(rig, platform, feishu):
    with pytest.raises(ReconfigureError, match="app_secret"):
        await rig.channel.reconfigure(FeishuSettings(agent="main", **platform.channel() | {"app_secret": "wrong"}))
    assert (await rig.envelope(feishu.dm("ou_lin").text("hello"))).text == "hello"


async def test_too_many_connections_are_named_and_waited_out(rig, platform, feishu):
    feishu.gateway.is_full = True
    platform.drop()
    await eventually(lambda: "50 connections" in rig.channel.status().last_error)
    feishu.gateway.is_full = False
    await eventually(lambda: rig.channel.status().healthy)


async def test_doctor_names_a_missing_permission_or_a_wrong_secret_and_reaches_nobody(platform, feishu):
    async def failed(**keys):
        checks = await FeishuChannel.diagnose(FeishuSettings(agent="main", **platform.channel() | keys))
        return [check.name for check in checks if check.outcome == "fail"]

    assert await failed() == []
    feishu.scopes.remove(UPLOAD)
    assert (await failed(), await failed(app_secret="wrong")) == (["permission im:resource"], ["credentials"])
    assert (feishu.gateway.sockets, feishu.messages) == ([], {})
