"""A `WeComChannel` in the test's own process, on the simulator, with a recorder in the core's place."""

import pytest

from adapters.wecom.channel import WeComChannel
from adapters.wecom.settings import WeComSettings
from tests.support.channel import Rig, eventually
from tests.support.wecom import WeCom


class WeComRig(Rig):
    def __init__(self, wecom, folder):
        super().__init__(None, folder)
        self.wecom = wecom

    def settings(self, bot_id="aibOne", **keys):
        quick = {"retry_delay": 0.01, "live_interval": 0.01}
        return WeComSettings(agent="main", **self.wecom.channel(bot_id) | quick | keys)

    async def launch(self, **keys):
        self.channel = WeComChannel("team", self.settings(**keys), self)
        await self.channel.connect()
        return self.channel

    async def start(self, **keys):
        await self.launch(**keys)
        await self.until_state("connected")
        return self.channel

    async def until_state(self, state):
        await eventually(lambda: self.channel.status().connections == (state,))

    async def envelope(self, sending):
        message_id = (await sending)["body"]["msgid"]
        return await eventually(lambda: next((each for each in self.envelopes if each.message_id == message_id), None))


@pytest.fixture
async def wecom():
    async with WeCom() as simulator:
        yield simulator


@pytest.fixture
async def rig(wecom, tmp_path):
    rig = WeComRig(wecom, tmp_path)
    yield rig
    await rig.close()
