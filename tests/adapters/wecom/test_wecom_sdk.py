"""WeCom's own Python SDK as a client of the simulator. It has no uploads, so those are not checked here."""

import asyncio
import ssl
import warnings
from unittest.mock import Mock

import pytest
import trustme

from tests.support.wecom import WeCom, item

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    import aibot


@pytest.fixture
async def wecom(monkeypatch):
    """The SDK speaks only TLS, so it is made to trust the simulator's certificate."""
    authority = trustme.CA()
    tls, trust = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(trust)
    for module in (aibot.ws, aibot.api):
        monkeypatch.setattr(module, "_SSL_CONTEXT", trust)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    async with WeCom(tls=tls) as simulator:
        yield simulator


@pytest.fixture
async def connect(wecom):
    """Gives a client, and a function that waits for its next event of a name."""
    clients = []

    async def connect(secret=wecom.robots["aibOne"]):
        options = aibot.WSClientOptions("aibOne", secret, ws_url=wecom.ws_url, heartbeat_interval=50, logger=Mock())
        clients.append(client := aibot.WSClient(options))
        names = ("authenticated", "error", "message.mixed", "event.template_card_event", "event.disconnected_event")
        events = {name: asyncio.Queue() for name in names}
        for name, queue in events.items():
            client.on(name, lambda value=None, queue=queue: queue.put_nowait(value))
        await client.connect()
        return client, lambda name: asyncio.wait_for(events[name].get(), 30)

    yield connect
    for client in clients:
        client.disconnect()
    await wecom.until(lambda: not wecom.sockets)


async def test_the_sdk_holds_a_whole_conversation(wecom, connect):
    (client, event), chat, data = await connect(), wecom.chat(), b"four" * 9  # Its pad is 28 bytes.
    await event("authenticated")
    await chat.say("look", wecom.host(data, "季度 a.png"))
    frame = await event("message.mixed")
    link = frame["body"]["mixed"]["msg_item"][1]["image"]
    assert await client.download_file(link["url"], link["aeskey"]) == (data, "季度 a.png")

    await client.reply_stream(frame, "s1", "so")
    await client.reply_stream(frame, "s1", "so far", finish=True)
    assert (await chat.next()).frames == ["so", "so far"]
    with pytest.raises(Exception, match="846608"):
        await client.reply_stream(frame, "s1", "more")
    await client.send_message("lin", item("markdown", content="**unasked**"))
    assert (await chat.next()).text == "unasked"

    card = {"card_type": "button_interaction", "task_id": "t1", "button_list": [{"key": "yes", "text": "Yes"}]}
    await client.reply_template_card(frame, card)
    clicking = asyncio.create_task(chat.click(await chat.next(), "yes"))
    await client.update_template_card(await event("event.template_card_event"), card, ["lin"])
    assert (await clicking)["userids"] == ["lin"]
    await wecom.until(lambda: wecom.sent("ping"))


async def test_the_sdk_sees_a_wrong_secret_and_being_replaced(connect):
    _, first = await connect()
    await first("authenticated")
    _, refused = await connect("wrong")
    assert "853000" in str(await refused("error"))
    await connect()
    assert (await first("event.disconnected_event"))["body"]["msgtype"] == "event"
