"""Feishu's official SDK against our simulator. Importing the SDK takes many seconds."""

import asyncio
import os
import sys
from pathlib import Path

from tests.support.bridge import clean_environment
from tests.support.feishu.server import Feishu
from tests.support.people import digests

ROBOT = Path(__file__).parents[1] / "support/feishu/sdk_robot.py"


async def test_the_official_sdk_connects_reads_downloads_replies_and_answers_a_press():
    async with Feishu() as feishu:
        command = (sys.executable, "-P", ROBOT, feishu.url, feishu.app_id, feishu.app_secret)
        robot = await asyncio.create_subprocess_exec(*command, env=clean_environment(no_proxy="*"))
        try:
            await feishu.until(lambda: any(socket.pings for socket in feishu.gateway.open), timeout=90)
            chat, pictures = feishu.group("oc_team", "ou_lin"), [os.urandom(100_000) for _ in range(3)]
            quoted = chat.earlier("text", {"text": "改前"})
            push = await chat.post("改后", *map(feishu.image, pictures), parent_id=quoted.id, pieces=3)
            assert await feishu.acked(push) == 200
            card, image, file = chat.messages
            assert card.text.split("\n") == ["Lin", "Bridge", "改前", *digests(*pictures)]
            assert (image.upload, file.upload) == (("", b"pixels"), ("报告.txt", b"figures"))
            assert await chat.press(card, {"choice": "deny"}) == "ou_lin chose deny"
        finally:
            robot.kill()
            await robot.wait()
