"""A `DingTalkChannel` in the test's own process, on the simulator, with a recorder in the core's place."""

import asyncio

from adapters.dingtalk.channel import DingTalkChannel
from adapters.dingtalk.settings import DingTalkSettings
from bridge.channel.host import Intake
from bridge.kit.nodes import Nodes
from bridge.model import Reply
from bridge.settings import Limits
from bridge.store.database import Database
from bridge.store.notes import Notes
from tests.support.bridge import channel_on


async def eventually(condition):
    """For state inside the channel, which announces no change."""
    async with asyncio.timeout(30):
        while not (value := condition()):
            await asyncio.sleep(0.005)
    return value


class Rig:
    """The host. `recording` is awaited with each envelope, to hold a record back or fail it."""

    language = "en"

    def __init__(self, dingtalk, folder):
        self.dingtalk = dingtalk
        self.database = Database(folder)
        self.limits, self.nodes = Limits(), Nodes()
        self.envelopes, self.alerts = [], {}
        self.recording = self.channel = None

    def notes(self, scope):
        return Notes(self.database, scope)

    def admits(self, channel, envelope):
        return True

    def is_command(self, channel, envelope):
        return envelope.text.startswith("/")

    def alert(self, key, text):
        self.alerts[key] = text

    async def receive(self, channel, envelope):
        self.envelopes.append(envelope)
        if self.recording:
            await self.recording(envelope)
        return Intake("queued")

    def settings(self, robot=None, **keys):
        return DingTalkSettings(**channel_on(self.dingtalk, robot, **{"retry_delay": 0.01, **keys}))

    async def launch(self, **keys):
        self.channel = DingTalkChannel("team", self.settings(**keys), self)
        await self.channel.connect()
        return self.channel

    async def start(self, **keys):
        channel = await self.launch(**keys)
        await eventually(lambda: set(channel.status().connections) == {"connected"})
        await self.dingtalk.until(lambda: any(call.ok for call in self.dingtalk.calls_to("token")))
        return channel

    async def stop(self):
        await self.channel.close()
        await self.dingtalk.until(lambda: not self.dingtalk.open_connections())

    async def envelope(self, sending):
        push = await sending
        await self.dingtalk.acked(push)
        return next(each for each in self.envelopes if each.message_id == push.message_id)

    async def fetch(self, attachment):
        return b"".join([piece async for piece in self.channel.fetch(attachment) if isinstance(piece, bytes)])

    async def close(self):
        if self.channel:
            await self.channel.close()
        await self.database.close()


def reply_to(envelope, text="", *, kind="answer", id="r1", **fields):
    return Reply(id, envelope.chat, envelope.sender, envelope.route, kind, text, **fields)
