"""Stopping, being down, and what is found at the next start."""

import signal
import sqlite3
import time
from contextlib import closing

import pytest
from aiohttp import test_utils, web

from tests.support.pictures import picture

pytestmark = pytest.mark.slow

ADMIN = {"channels": {"team": {"admins": ["boss"]}}}


def change_state(bridge, statement, *values):
    with closing(sqlite3.connect(bridge.state_dir / "dingbridge.db")) as db, db:
        db.execute(statement, values)


async def leave_queued(bridge, chat, *parts):
    """Kills the bridge with one turn running and one queued."""
    await chat.text("<<hold>>")
    await bridge.agent.wait("held")
    await bridge.dingtalk.acked(await chat.rich_text(*parts))
    await bridge.kill()


async def test_messages_are_taken_until_the_last_turn_has_ended(bridge, dingtalk):
    chat, other = dingtalk.dm(), dingtalk.dm("other")
    await chat.text("<<ask ls>>")
    await chat.next_message()
    bridge.send_signal(signal.SIGTERM)
    await bridge.wait_log("bridge.stopping")
    await dingtalk.acked(await other.rich_text("<<say kept>>", picture()))
    await chat.text("/approve")
    assert await bridge.exited() == 0
    assert (chat.messages[-1].text, other.messages) == ("ls: once", [])
    await bridge.start()
    assert (await other.next_message()).text == "kept"


async def test_admins_are_told_of_a_gap_also_by_the_webhook(start_bridge, dingtalk):
    posted = []

    async def hook(request):
        posted.append(await request.json())
        dingtalk.changed()
        return web.json_response({})

    app = web.Application()
    app.router.add_post("/hook", hook)
    async with test_utils.TestServer(app) as server:
        bridge = await start_bridge({**ADMIN, "alert_webhook": str(server.make_url("/hook"))})
        await bridge.stop()
        went_down = time.time() - 3000
        change_state(
            bridge, "UPDATE notes SET value = json_set(value, '$.last_up', ?) WHERE key = 'outages'", went_down
        )
        await bridge.start()
        alert = (await dingtalk.dm("boss").next_message()).text
        await dingtalk.until(lambda: posted)
    assert f"offline from {time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(went_down))} to 20" in alert
    assert [body["text"]["content"] for body in posted] == [alert]


@pytest.mark.parametrize(
    ("change", "told"),
    [("queued_at = queued_at - 30 * 86400", "may be out of date"), ("is_preparing = 1", "went down while preparing")],
)
async def test_an_old_or_fatal_message_waits_to_be_asked_for_again(bridge, dingtalk, change, told):
    chat = dingtalk.dm()
    await leave_queued(bridge, chat, "<<say deleted the build>>", picture())
    change_state(bridge, f"UPDATE turns SET {change} WHERE state = 'queued'")
    await bridge.start()
    notices = [(await chat.next_message()).text for _ in range(2)]
    assert any(told in notice and "/retry" in notice for notice in notices)
    assert len(bridge.agent.prompts) == 1
    await chat.text("/retry T2")
    assert (await chat.next_message()).text == "deleted the build"


async def test_a_clock_that_was_set_back_does_not_lengthen_the_merge_window(start_bridge, dingtalk):
    bridge, chat = await start_bridge({"channels": {"team": {"merge_window": 0.2}}}), dingtalk.dm()
    await leave_queued(bridge, chat, picture())
    change_state(bridge, "UPDATE turns SET queued_at = queued_at + 8 * 3600")
    await bridge.start()
    assert len((await bridge.agent.wait("prompt", 2, timeout=10))["images"]) == 1


@pytest.mark.parametrize("table", ["outbox", "turn_search_data", "seen"])
async def test_a_damaged_database_page_is_told_to_the_sender_the_admins_and_status(start_bridge, dingtalk, table):
    bridge, chat = await start_bridge(ADMIN), dingtalk.dm()
    await chat.text("<<say before>>")
    await bridge.wait_log("reply.sent")
    await chat.next_message()
    await bridge.stop()
    path = bridge.state_dir / "dingbridge.db"
    with closing(sqlite3.connect(path)) as db:
        [(page,)] = db.execute("SELECT rootpage FROM sqlite_schema WHERE name = ?", (table,))
        [(size,)] = db.execute("PRAGMA page_size")
    with path.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(bytes(size))

    await bridge.start()
    await chat.text("<<say after>>")
    said = (await chat.next_message()).text
    assert said == "after" or "could not save" in said
    boss = dingtalk.dm("boss")
    while "the database is damaged" not in (await boss.next_message()).text:
        pass  # A slow restart is reported first.
    status = await bridge.cli("channel", "status")
    assert (status.code, "the database is damaged" in status.stdout) == (1, True)
