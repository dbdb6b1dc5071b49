import asyncio
import io
import time
import zipfile

import psutil
import pytest
from yarl import URL

from adapters.dingtalk.api.client import CALLS_AT_ONCE
from bridge.model import Chat, OutboundFile, Reply, Sender, SendError
from tests.support.channel import reply_to
from tests.support.pictures import picture

SESSION_GONE = {"errcode": 300001, "errmsg": "session 不存在"}


def proactive(chat, user=None):
    return Reply("r1", chat, user and Sender(user), {}, "notice", "build is green")


async def refusal(channel, reply):
    with pytest.raises(SendError) as raised:
        await channel.send(reply)
    return raised.value


def outbound(folder, name, data, **fields):
    (folder / "stored").write_bytes(data)
    return OutboundFile(folder / "stored", name, **fields)


async def test_an_answer_is_markdown_and_a_notice_is_literal(rig, dingtalk):
    channel = await rig.start()
    envelope = await rig.envelope(dingtalk.dm().text("hi"))
    await channel.send(reply_to(envelope, "**一**\n二", mention=True))
    await channel.send(reply_to(envelope, "rm *a* <b>\nc", kind="notice", id="r2"))
    assert [(each.via, each.kind, each.text, each.mentions) for each in dingtalk.messages] == [
        ("webhook", "markdown", "**一**  \n二", ()),
        ("webhook", "text", "rm *a* <b>\nc", ()),
    ]


@pytest.mark.parametrize("kind", ["answer", "notice"])
async def test_in_a_group_only_the_asker_is_mentioned(rig, dingtalk, kind):
    channel = await rig.start()
    envelope = await rig.envelope(dingtalk.group().text("hi"))
    await channel.send(reply_to(envelope, "ask @user002 or @all", kind=kind, mention=True))
    assert dingtalk.messages[0].mentions == ("user001",)


@pytest.mark.parametrize("text", ["汉" * 9000, '"\\\n' * 9000, "a\n" * 9000, "😀" * 9000, "a" * 9000], ids=range(5))
@pytest.mark.parametrize("webhook", [{}, {"sessionWebhook": None}])
@pytest.mark.parametrize("kind", ["answer", "notice"])
async def test_every_piece_of_a_split_text_is_accepted(rig, dingtalk, text, webhook, kind):
    channel = await rig.start()
    envelope = await rig.envelope(dingtalk.group().text("hi", **webhook))
    pieces = channel.split(text, markdown=kind == "answer")
    for number, piece in enumerate(pieces):
        await channel.send(reply_to(envelope, piece, id=str(number), kind=kind, mention=True))
    assert len(dingtalk.messages) == len(pieces) > 1
    assert max(len(message.text) for message in dingtalk.messages) <= 3800
    assert all(call.ok for call in dingtalk.calls)


@pytest.mark.parametrize(("kind", "via"), [("dm", "dm_send"), ("group", "group_send")])
@pytest.mark.parametrize("cause", ["expired", "refused", "throttled", "foreign"])
async def test_a_useless_webhook_gives_way_to_the_proactive_api(rig, dingtalk, kind, via, cause):
    channel = await rig.start()
    chat = getattr(dingtalk, kind)()
    fields = {
        "expired": {"sessionWebhookExpiredTime": int(time.time() * 1000)},
        "foreign": {"sessionWebhook": dingtalk.url.replace("127.0.0.1", "localhost") + "/robot/sendBySession"},
    }
    envelope = await rig.envelope(chat.text("hi", **fields.get(cause, {})))
    dingtalk.fail("webhook", body={"errcode": 410100} if cause == "throttled" else SESSION_GONE)
    receipt = await channel.send(reply_to(envelope, "late"))
    assert [(each.via, each.text, each.receipt) for each in chat.messages] == [(via, "late", receipt)]
    assert len(dingtalk.calls_to("webhook")) == (cause not in fields)


async def test_a_chat_over_its_pace_waits_and_holds_up_no_other(rig, dingtalk):
    channel = await rig.start(sends_per_minute=2)
    busy, other = [await rig.envelope(dingtalk.dm(user).text("hi")) for user in "ab"]
    sends = [asyncio.create_task(channel.send(reply_to(busy, "busy", id=number))) for number in "123"]
    await asyncio.gather(*sends[:2])
    await channel.send(reply_to(other, "other"))
    assert [message.text for message in dingtalk.messages] == ["busy", "busy", "other"]
    assert sends[2].cancel()


async def test_an_uncertain_send_can_be_repeated_without_a_double(rig, dingtalk):
    channel = await rig.start()
    reply = reply_to(await rig.envelope(dingtalk.dm().text("hi")), "once")
    dingtalk.fail("webhook", takes_effect=True)
    assert not (await refusal(channel, reply)).permanent
    await channel.send(reply)
    assert len(dingtalk.messages) == 1


async def test_moderation_and_a_dissolved_group_are_permanent(rig, dingtalk):
    channel = await rig.start()
    group = dingtalk.group()
    envelope = await rig.envelope(group.text("hi"))
    dingtalk.switches.forbidden_words = ("taboo",)
    error = await refusal(channel, reply_to(envelope, "taboo"))
    assert error.permanent
    assert "taboo" not in str(error)
    dingtalk.disband(group)
    assert (await refusal(channel, reply_to(envelope, "fine"))).permanent
    assert dingtalk.calls_to("group_send") == []


async def test_proactive_sends_keep_ids_exactly_and_report_wrong_targets(rig, dingtalk):
    channel = await rig.start()
    group, dm = dingtalk.group("cidAb+/Xy=="), dingtalk.dm("User7")
    await channel.send(proactive(Chat("cidAb+/Xy==", is_group=True)))
    await channel.send(proactive(Chat(""), "User7"))
    assert len(group.messages) == len(dm.messages) == 1
    error = await refusal(channel, proactive(Chat("cidab+/xy==", is_group=True)))
    assert error.permanent
    assert "invalid.openConversationId" in str(error)
    assert (await refusal(channel, proactive(Chat(""), "nobody"))).permanent
    dingtalk.fail("dm_send", body={"processQueryKey": "k", "flowControlledStaffIdList": ["User7"]})
    assert not (await refusal(channel, proactive(Chat(""), "User7"))).permanent


async def test_a_recipient_who_was_filtered_out_is_not_taken_as_reached(rig, dingtalk):
    channel = await rig.start()
    dingtalk.fail("dm_send", body={"processQueryKey": "k", "filteredStaffIdList": ["User7"]})
    assert (await refusal(channel, proactive(Chat(""), "User7"))).permanent


@pytest.mark.parametrize("code", range(90001, 90007))
async def test_an_upload_over_a_rate_limit_is_tried_again(rig, dingtalk, tmp_path, code):
    channel = await rig.start()
    envelope = await rig.envelope(dingtalk.dm().text("hi"))
    dingtalk.fail("upload", body={"errcode": code})
    await channel.send(reply_to(envelope, file=outbound(tmp_path, "a.pdf", b"x")))
    assert dingtalk.messages[0].file_name == "a.pdf"


async def test_a_table_arrives_as_a_list_which_phones_can_show(rig, dingtalk):
    channel = await rig.start()
    await channel.send(reply_to(await rig.envelope(dingtalk.dm().text("hi")), "| Part |\n| - |\n| bolt |"))
    assert dingtalk.messages[0].text == "- Part: bolt"


async def test_an_outsider_with_an_expired_webhook_cannot_be_reached(rig, dingtalk):
    channel = await rig.start()
    envelope = await rig.envelope(dingtalk.dm().text("hi", senderStaffId=None, sessionWebhook=None))
    assert (await refusal(channel, reply_to(envelope, "late"))).permanent
    assert dingtalk.calls_to("dm_send") == []


@pytest.mark.parametrize("kind", ["dm", "group"])
async def test_pictures_and_files_arrive_natively(rig, dingtalk, tmp_path, kind):
    channel = await rig.start()
    chat = getattr(dingtalk, kind)()
    envelope = await rig.envelope(chat.text("hi"))
    dingtalk.revoke_tokens()
    await channel.send(reply_to(envelope, file=outbound(tmp_path, "chart.png", picture(), is_picture=True)))
    await channel.send(reply_to(envelope, file=outbound(tmp_path, "报告.txt", b"words"), id="r2"))
    image, file = chat.messages
    assert (image.kind, image.upload.data) == ("image", picture())
    assert (file.kind, file.file_name, file.upload.data) == ("file", "报告.txt", b"words")


async def test_a_picture_goes_by_webhook_if_the_proactive_api_is_not_allowed(rig, dingtalk, tmp_path):
    channel = await rig.start()
    envelope = await rig.envelope(dingtalk.dm().text("hi"))
    dingtalk.robot.permissions.remove("qyapi_robot_sendmsg")
    await channel.send(reply_to(envelope, file=outbound(tmp_path, "a.png", picture(), is_picture=True)))
    assert dingtalk.messages[0].text == f"![]({dingtalk.uploads[0].media_id})"


@pytest.mark.parametrize(("name", "is_picture"), [("报告.txt", False), ("a.webp", True), ("Makefile", False)])
async def test_a_refused_type_is_sent_zipped(rig, dingtalk, tmp_path, name, is_picture):
    channel = await rig.start()
    envelope = await rig.envelope(dingtalk.dm().text("hi"))
    dingtalk.switches.listed_uploads_only, dingtalk.switches.webhook_files = True, False
    await channel.send(reply_to(envelope, file=outbound(tmp_path, name, b"content", is_picture=is_picture)))
    (message,) = dingtalk.messages
    assert message.file_name == f"{name}.zip"
    assert zipfile.ZipFile(io.BytesIO(message.upload.data)).read(name) == b"content"


async def test_a_file_that_cannot_be_read_or_uploaded_is_a_permanent_failure(rig, dingtalk, tmp_path):
    channel = await rig.start()
    envelope = await rig.envelope(dingtalk.dm().text("hi"))
    missing = await refusal(channel, reply_to(envelope, file=OutboundFile(tmp_path / "gone.pdf", "gone.pdf")))
    assert missing.permanent
    assert "gone" not in str(missing)
    dingtalk.fail("upload", body={"errcode": 40006})
    assert (await refusal(channel, reply_to(envelope, file=outbound(tmp_path, "a.pdf", b"x")))).permanent


@pytest.mark.parametrize("by_webhook", [True, False])
async def test_a_burst_of_sends_shares_a_few_connections(rig, dingtalk, by_webhook):
    def connections():
        return sum(each.raddr[1:] == (port,) for each in psutil.Process().net_connections())

    dingtalk.switches.qps, port = None, URL(dingtalk.url).port
    channel = await rig.start(calls_per_second=1000)
    envelopes = [await rig.envelope(dingtalk.dm(f"user{number}").text("hi")) for number in range(60)]
    replies = [reply_to(each, "done") if by_webhook else proactive(each.chat, each.sender.id) for each in envelopes]
    before = connections()
    await asyncio.gather(*map(channel.send, replies))
    assert len(dingtalk.messages) == len(replies)
    assert 1 < connections() - before <= CALLS_AT_ONCE
