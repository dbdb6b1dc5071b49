import asyncio
import json

import pytest
import websockets


async def test_a_ticket_opens_one_connection_within_ninety_seconds(dingtalk, wire):
    (_, used), (_, stale) = await wire.ticket(), await wire.ticket()
    dingtalk.advance(85)
    await wire.connect(used)
    with pytest.raises(websockets.InvalidStatus):
        await wire.connect(used)
    dingtalk.advance(6)
    with pytest.raises(websockets.InvalidStatus):
        await wire.connect(stale)
    assert len(dingtalk.connections) == 1


async def test_a_ticket_needs_the_exact_secret_and_an_accept_header(dingtalk, wire):
    status, body = await wire.ticket(clientSecret=dingtalk.robot.client_secret + " ")
    assert (status, body["code"]) == (401, "authFailed")
    assert (await wire.ticket(accept="*/*"))[1].startswith(b"<result>")


async def test_each_message_goes_to_one_of_its_robots_subscribed_connections(dingtalk, wire):
    sockets = [await wire.connect(), await wire.connect()]
    await wire.connect(topics=["/v1.0/card/instances/callback"])
    await wire.connect(robot=dingtalk.add_robot("dingother"))
    sent = [(await dingtalk.dm().text("hello")).message_id for _ in range(20)]
    shares = []
    for socket, connection in zip(sockets, dingtalk.connections, strict=False):
        await connection.write("end")
        shares.append([json.loads(json.loads(frame)["data"])["msgId"] async for frame in frames_before_end(socket)])
    assert all(shares)
    assert sorted(shares[0] + shares[1]) == sorted(sent)


async def frames_before_end(socket):
    while (frame := await socket.recv()) != "end":
        yield frame


async def test_a_message_sent_while_offline_is_lost_for_good(dingtalk, wire):
    dingtalk.switches.redeliver_after = 0
    lost = await dingtalk.dm().text("lost")
    socket = await wire.connect()
    await dingtalk.dm().text("kept")
    assert [(await wire.frame(socket))[1]["text"]["content"] for _ in range(2)] == ["kept", "kept"]
    assert lost.lost


async def test_only_an_unacked_message_comes_again_and_in_a_new_frame(dingtalk, wire):
    dingtalk.switches.redeliver_after = 0.5
    socket = await wire.connect()
    acked = await dingtalk.dm().text("one")
    await wire.ack(socket, (await wire.frame(socket))[0])
    ignored = await dingtalk.dm().text("two")
    (first, original), (second, copy) = await wire.frame(socket), await wire.frame(socket)
    assert original == copy == ignored.data
    assert first["messageId"] != second["messageId"]
    assert (len(acked.frame_ids), len(acked.acks)) == (1, 1)


async def test_an_ack_whose_data_is_not_a_string_does_not_count(dingtalk, wire):
    socket = await wire.connect()
    sent = await dingtalk.dm().text("one")
    await socket.send(json.dumps({"code": 200, "headers": {"messageId": sent.frame_ids[0]}, "data": {}}))
    await dingtalk.until(lambda: dingtalk.violations)
    assert not sent.acks


async def test_a_retired_connection_gets_pongs_but_no_messages_and_is_then_cut(dingtalk, wire):
    socket = await wire.connect()
    await dingtalk.disconnect()
    assert (await wire.frame(socket))[0]["topic"] == "disconnect"
    await (await socket.ping())
    assert (await dingtalk.dm().text("in the gap")).lost
    await dingtalk.disconnect(grace=0)
    await socket.wait_closed()
    assert socket.close_code == 1006


async def test_a_half_open_connection_swallows_messages_and_pings_until_it_is_closed(dingtalk, wire):
    socket = await wire.connect()
    dingtalk.half_open()
    swallowed = await dingtalk.dm().text("hello")
    heard = [await socket.ping(), asyncio.create_task(socket.recv())]
    done, _ = await asyncio.wait(heard, timeout=0.1)
    heard[1].cancel()
    assert not done
    assert not swallowed.lost
    socket.transport.abort()
    await dingtalk.until(lambda: not dingtalk.open_connections())


async def test_callbacks_have_the_shapes_of_a_dm_and_a_group(dingtalk):
    direct = (await dingtalk.dm("lin").text("hi")).data
    assert (direct["conversationType"], direct["senderStaffId"], direct["text"]) == ("1", "lin", {"content": "hi"})
    assert "atUsers" not in direct
    group = dingtalk.group()
    assert (await group.text("hi")).data["text"] == {"content": " hi"}
    rich = (await group.rich_text("look", b"bytes", senderStaffId=None)).data
    assert [part.get("text", part.get("type")) for part in rich["content"]["richText"]] == [
        "@Bridge",
        "look",
        "picture",
    ]
    assert (rich["conversationType"], "senderStaffId" in rich) == ("2", False)


async def test_callbacks_lose_their_content_once_the_allowance_is_spent(dingtalk):
    dingtalk.switches.stream_allowance = 1
    last, spent = await dingtalk.dm().text("one"), await dingtalk.dm().text("two")
    assert "text" in last.data
    assert ("text" in spent.data, spent.data["errorCode"]) == (False, 20001)
