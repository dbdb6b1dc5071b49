import asyncio
import json
import time

import aiohttp
import pytest

from adapters.dingtalk.simulator import Hosts, Simulator

GROUP_SEND = "/v1.0/robot/groupMessages/send"
TEMPLATE = "382e4302-551d-4880-bf29-a30acfab2e71.schema"


def text(words, **extra):
    return {"msgtype": "text", "text": {"content": words}, **extra}


def proactive(words="hi", **fields):
    return {"robotCode": "dingabc123", "msgKey": "sampleText", "msgParam": json.dumps({"content": words}), **fields}


async def errcode(wire, url, body):
    status, answer = await wire.request(url, body)
    assert status == 200
    return answer["errcode"]


async def upload(wire, name, token=None):
    form = aiohttp.FormData({"type": "file"})
    form.add_field("media", b"content", filename=name)
    return (await wire.request(f"/media/upload?access_token={token or await wire.token()}", data=form))[1]


async def test_one_token_serves_both_hosts_until_it_expires(dingtalk, wire):
    token, code = await wire.token(), dingtalk.host(b"x").code
    _, old = await wire.get(f"/gettoken?appkey=dingabc123&appsecret={dingtalk.robot.client_secret}")
    assert old["access_token"] == token
    assert (await wire.resolve(code, token=token))[0] == 200
    dingtalk.advance(7201)
    status, body = await wire.resolve(code, token=token)
    assert (status, body["code"]) == (400, "InvalidAuthentication")
    assert (await upload(wire, "a.pdf", token))["errcode"] == 42001
    assert await wire.token() != token


async def test_calls_past_the_rate_are_refused_with_403_and_cost_no_allowance(dingtalk, wire):
    dingtalk.switches.qps, dingtalk.switches.api_allowance = 2, 3
    token, code = await wire.token(), dingtalk.host(b"x").code
    await asyncio.gather(*(wire.resolve(code, token=token) for _ in range(3)))
    dingtalk.advance(1)
    await asyncio.gather(*(wire.resolve(code, token=token) for _ in range(2)))
    assert [(call.status, call.error.rpartition(".")[2]) for call in dingtalk.calls_to("download")] == [
        (200, ""),
        (200, ""),
        (403, "QpsLimitForAppkeyAndApi"),
        (200, ""),
        (403, "ApiCountLimitForOrg"),
    ]


async def test_a_call_must_go_to_its_own_host(wire):
    async with Simulator(hosts=Hosts("127.0.0.1", "oapi.test", "stream.test", "files.test")) as wire.sim:
        assert (await wire.request("/app/registration/init", {}))[0] == 404
        assert (await wire.request("/app/registration/init", {}, headers={"Host": "oapi.test"}))[0] == 200


async def test_a_missing_permission_is_named(dingtalk, wire):
    dingtalk.robot.permissions.remove("qyapi_robot_sendmsg")
    status, body = await wire.resolve("code")
    assert (status, body["accessdenieddetail"]) == (403, {"requiredScopes": ["qyapi_robot_sendmsg"]})


async def test_a_webhook_reports_its_errors_inside_http_200(dingtalk, wire):
    dingtalk.switches.forbidden_words = ("rude",)
    chat = dingtalk.group()
    url = chat.callback({})["sessionWebhook"]
    bodies = [
        text("x" * 20_000),
        text("rude"),
        {"msgtype": "image"},
        {"msgtype": "markdown", "markdown": {"text": "x"}},
    ]
    assert [await errcode(wire, url, body) for body in bodies] == [460101, 430102, 400105, 40035]
    for _ in range(2):
        assert await errcode(wire, url, text("hi @lin", at={"atUserIds": ["lin", "wu"]}, msgUuid="once")) == 0
    assert [(message.text, message.mentions) for message in chat.messages] == [("hi @lin", ("lin",))]
    brief = chat.callback({}, sessionWebhookExpiredTime=int(time.time() * 1000) + 60_000)["sessionWebhook"]
    dingtalk.advance(61)
    assert [await errcode(wire, each, text("late")) for each in (brief, url)] == [300001, 0]


async def test_the_twenty_first_webhook_send_in_a_minute_blocks_that_chat_for_ten(dingtalk, wire):
    url, other = (dingtalk.dm(user).callback({})["sessionWebhook"] for user in ("lin", "wu"))
    assert [await errcode(wire, url, text("x")) for _ in range(21)] == [0] * 20 + [410100]
    dingtalk.advance(500)
    assert [await errcode(wire, each, text("x")) for each in (url, other)] == [410100, 0]
    dingtalk.advance(101)
    assert await errcode(wire, url, text("x")) == 0


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"openConversationId": "cidgroup1=="}, "invalid.openConversationId"),
        ({"msgParam": {"content": "hi"}}, "invalidParameter.msgParam.invalid"),
        ({"msgParam": json.dumps({"content": "x" * 15_000})}, "invalidParameter.msgParam.tooLong"),
        ({"msgKey": "text"}, "invalidParameter.msgKey.invalid"),
        ({"robotCode": "nobody"}, "invalidParameter.robotCode.notExsit"),
    ],
)
async def test_a_bad_group_send_is_refused(dingtalk, wire, fields, code):
    status, body = await wire.api(GROUP_SEND, proactive(openConversationId=dingtalk.group().id) | fields)
    assert (status, body["code"], dingtalk.messages) == (400, code, [])


async def test_a_dm_send_succeeds_and_lists_whom_it_missed(dingtalk, wire):
    chat = dingtalk.dm("lin")
    status, body = await wire.api("/v1.0/robot/oToMessages/batchSend", proactive(userIds=["lin", "nobody"]))
    assert (status, body["invalidStaffIdList"]) == (200, ["nobody"])
    assert (await chat.next_message()).receipt == body["processQueryKey"]


async def test_an_upload_reaches_the_chat_and_unlisted_types_can_be_refused(dingtalk, wire):
    dingtalk.switches.listed_uploads_only = True
    assert (await upload(wire, "notes.txt"))["errcode"] == 40005
    file = {"mediaId": (await upload(wire, "a.zip"))["media_id"], "fileName": "报告.zip", "fileType": "zip"}
    group = dingtalk.group()
    await wire.api(GROUP_SEND, proactive(openConversationId=group.id, msgKey="sampleFile", msgParam=json.dumps(file)))
    message = await dingtalk.next_message()
    assert (message.kind, message.file_name, message.upload.data) == ("file", "报告.zip", b"content")


async def test_a_reaction_is_added_to_a_real_message_and_removed(dingtalk, wire):
    sent = (await dingtalk.dm().text("hi")).data
    badge = {"emotionId": "2659900", "emotionName": "Working", "text": "Working", "backgroundId": "im_bg_1"}
    target = {"robotCode": sent["robotCode"], "openMsgId": sent["msgId"], "openConversationId": sent["conversationId"]}
    body = target | {"emotionType": 2, "emotionName": "Working", "textEmotion": badge}
    assert (await wire.api("/v1.0/robot/emotion/reply", body | {"openMsgId": "other"}))[0] == 400
    await wire.api("/v1.0/robot/emotion/reply", body)
    [reaction] = dingtalk.reactions
    assert (reaction.label, reaction.removed_at) == ("Working", None)
    await wire.api("/v1.0/robot/emotion/recall", body)
    assert reaction.removed_at


def new_card(user, **variables):
    return {
        "cardTemplateId": TEMPLATE,
        "outTrackId": f"card-{user}",
        "callbackType": "STREAM",
        "cardData": {"cardParamMap": variables},
        "openSpaceId": f"dtv1.card//IM_ROBOT.{user}",
        "imRobotOpenDeliverModel": {"spaceType": "IM_ROBOT"},
    }


async def test_a_card_is_streamed_pressed_and_replaced(dingtalk, wire):
    chat, socket = dingtalk.dm("lin"), await wire.connect()
    await wire.api("/v1.0/card/instances/createAndDeliver", new_card("lin", flowStatus="1"))
    [card] = chat.cards
    for guid, content in (("1", "he"), ("1", "repeat"), ("2", "hello")):
        frame = {"outTrackId": card.id, "guid": guid, "key": "msgContent", "content": content, "isFull": True}
        await wire.api("/v1.0/card/streaming", frame, method="PUT")
    assert (card.frames, card.finished) == (["he", "hello"], False)

    press = asyncio.create_task(dingtalk.press(card, "btn_stop", user="lin"))
    headers, data = await wire.frame(socket)
    assert json.loads(data["content"])["cardPrivateData"]["actionIds"] == ["btn_stop"]
    update = {"cardData": {"cardParamMap": {"flowStatus": "3"}}}
    await wire.ack(socket, headers, {"response": update | {"cardUpdateOptions": {"updateCardDataByKey": True}}})
    await press
    assert (card.data["msgContent"], card.finished) == ("hello", True)

    await wire.api("/v1.0/card/instances", update | {"outTrackId": card.id}, method="PUT")
    assert card.data == {"flowStatus": "3"}


async def test_a_card_needs_string_values_and_can_fail_inside_http_200(wire):
    assert (await wire.api("/v1.0/card/instances", new_card("lin", flowStatus=1)))[0] == 400
    status, body = await wire.api("/v1.0/card/instances/createAndDeliver", new_card("nobody"))
    assert (status, body["result"]["deliverResults"][0]["success"]) == (200, False)


async def test_registration_waits_for_the_scan_and_then_expires(dingtalk, wire):
    _, nonce = await wire.request("/app/registration/init", {})
    _, begun = await wire.request("/app/registration/begin", nonce)
    assert await errcode(wire, "/app/registration/begin", nonce)

    async def poll():
        return (await wire.request("/app/registration/poll", begun))[1]

    assert (await poll())["status"] == "WAITING"
    (await dingtalk.registration()).approve(dingtalk.robot)
    assert (await poll())["client_secret"] == dingtalk.robot.client_secret
    dingtalk.advance(begun["expires_in"])
    assert (await poll())["status"] == "EXPIRED"
