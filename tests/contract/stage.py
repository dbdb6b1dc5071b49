"""The real bridge process, between one platform's driver and the scripted agent."""

import itertools
from contextlib import asynccontextmanager

import pytest

from adapters.dingtalk.simulator import Simulator
from tests.support.bridge import Bridge


class Stage:
    """The channel is named "team". It admits the people that `newcomer` makes, and no others."""

    def __init__(self, platform, keys, env):
        self.platform = platform
        self._people = (f"person{number}" for number in itertools.count())
        access = {"allow_users": [f"person{number}" for number in range(50)], "allow_groups": [platform.group_id]}
        channel = {"agent": "main", **access, **platform.channel(), **keys}
        # `Bridge` wants a simulator for its default channel, which this one replaces.
        self.bridge = Bridge(Simulator(), {"channels": {"team": channel}}, env=env)
        self.agent = self.bridge.agent

    def newcomer(self, *, in_group=False):
        """The id and the chat of someone who has not written yet."""
        return (user := next(self._people)), self.platform.chat(user, in_group=in_group)

    def needs(self, promise):
        if reason := self.platform.cannot.get(promise):
            pytest.skip(reason)

    async def start(self):
        await self.bridge.start(connections=0)
        await self.platform.connected()

    async def kill(self):
        await self.bridge.kill()
        await self.platform.disconnected()

    async def recorded(self, sending, event="message.received"):
        """Sends a message, and returns its handle once the bridge has logged that event for it."""
        before = len(self.bridge.events(event))
        sent = await sending
        await self.bridge.wait_log(event, before + 1)
        return sent

    def prompts_with(self, words):
        return [prompt for prompt in self.agent.prompts if words in prompt["text"]]

    async def status(self):
        return (await self.bridge.cli("channel", "status", "--json")).json()["channels"]["team"]


@asynccontextmanager
async def staged(platform, env=None, **keys):
    """Not started yet. On the way out, it checks that the log holds none of the platform's secrets."""
    stage = Stage(platform, keys, env)
    try:
        yield stage
        log = "\n".join(stage.bridge.output)
        assert [secret for secret in platform.secrets() if secret in log] == []
    finally:
        await stage.bridge.close()
