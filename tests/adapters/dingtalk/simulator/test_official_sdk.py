import asyncio
import hashlib
import os
import sys
from pathlib import Path

import pytest

from tests.support.bridge import clean_environment


@pytest.fixture
async def sdk_robot(dingtalk):
    robot, script = dingtalk.robot, Path(__file__).with_name("sdk_robot.py")
    env = clean_environment(DINGTALK_OPENAPI_ENDPOINT=dingtalk.url, no_proxy="*")
    process = await asyncio.create_subprocess_exec(
        sys.executable, script, robot.client_id, robot.client_secret, env=env
    )
    yield process
    if process.returncode is None:
        process.kill()
    await process.wait()


async def test_the_official_sdk_receives_rich_text_resolves_its_pictures_and_replies(dingtalk, sdk_robot):
    [connection] = await dingtalk.connected()
    pictures = [os.urandom(100_000) for _ in range(3)]
    digests = [hashlib.sha256(picture).hexdigest() for picture in pictures]
    for chat, mention in ((dingtalk.dm(), []), (dingtalk.group(), ["@Bridge"])):
        sent = await chat.rich_text("改前", pictures[0], "改后", *pictures[1:])
        assert (await dingtalk.acked(sent)).code == 200
        [reply], [card] = chat.messages, chat.cards
        assert (reply.kind, reply.text.split("\n")) == ("markdown", [*mention, "改前", "改后", *digests])
        assert (card.data["msgContent"], card.finished) == ("A card too", True)

    ping = await dingtalk.ping(connection)
    assert (await dingtalk.acked(ping)).data == ping.data
    await dingtalk.disconnect(connection)
    assert await dingtalk.connected() != [connection]
    assert [call for call in dingtalk.calls if not call.ok] == []
    assert (dingtalk.violations, sdk_robot.returncode) == ([], None)
