"""Each released state format opens whole.

A folder in `tests/states/` was left by a bridge killed in mid-work. Its webhooks are marked expired and its message
ids recent, so that the test does not depend on the date. Never change one; add one for a new format.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import aiohttp
import pytest

from bridge.store.sqlite import MIGRATIONS
from tests.support.people import digests
from tests.support.pictures import picture

STATES = Path(__file__).parents[1] / "states"
TOKEN = "a-token-for-the-http-port"


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
async def test_a_stored_state_opens_whole_and_its_work_goes_on(make_bridge, dingtalk, version):
    bridge = make_bridge({"http": {"token": TOKEN}, "channels": {"team": {"allow_users": ["user001"]}}})
    shutil.copytree(STATES / str(version), bridge.state_dir)
    with closing(sqlite3.connect(bridge.state_dir / "dingbridge.db")) as db, db:  # As after a short downtime.
        db.execute("UPDATE turns SET queued_at = unixepoch() - 60 WHERE state = 'queued'")
    stored = {path.read_bytes() for path in bridge.state_dir.glob("media/c1/*")}
    chat = dingtalk.dm("user001")
    await bridge.start()

    unsent, interrupted, queued = [(await chat.next_message()).text for _ in range(3)]
    assert (unsent, "was not run again" in interrupted, queued) == ("The unsent answer", True, "The queued answer")
    [prompt] = bridge.agent.prompts
    assert "改前" in prompt["context"]  # Its session is gone, so the new one has a recap.
    assert len(prompt["images"]) == 2
    assert {image["sha256"] for image in prompt["images"]} < set(digests(*stored))

    async with aiohttp.ClientSession(bridge.http_url, headers={"Authorization": f"Bearer {TOKEN}"}) as http:
        transcript = await (await http.get("/conversations/c1")).text()
        found = await (await http.get("/", params={"q": "改前"})).text()
    for shown in ("改前", "<strong>first</strong>", "download link has expired", "季度 plan.pdf", "cat plan"):
        assert shown in transcript
    assert "/conversations/c1" in found

    await chat.rich_text("again", picture(), msgId="msg-queued")
    await bridge.wait_log("message.duplicate")
    await dingtalk.dm("paired").text("<<say still admitted>>")
    assert (await dingtalk.dm("paired").next_message()).text == "still admitted"
