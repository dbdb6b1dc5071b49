"""`dingbridge run` between a simulator with no delay and the tests' scripted agent, whose records can be checked."""

import time
from contextlib import asynccontextmanager

from adapters.dingtalk.simulator import Simulator, Switches
from tests.benchmarks.bench import PATIENCE
from tests.support.bridge import Bridge, merged
from tests.support.soak import UNPACED


@asynccontextmanager
async def scripted_bridge(bench, overrides=None):
    """It is not started yet. Pacing is raised, so that the bridge is timed and not DingTalk's allowance."""
    async with Simulator(Switches(qps=None, webhook_per_minute=None)) as dingtalk:
        config = merged({"channels": {"team": UNPACED}}, overrides or {})
        bridge = Bridge(dingtalk, config, program=(bench.program,))
        try:
            yield bridge
        except Exception as error:
            error.add_note("\n".join(["The bridge ended its output with:", *bridge.output[-15:]]))
            raise
        finally:
            await bridge.close()


async def reply_to(chat, words, *pictures):
    """The seconds from the message to the next one in the chat, and that one's text."""
    push = await (chat.rich_text(words, *pictures) if pictures else chat.text(words))
    reply = await chat.next_message(PATIENCE)
    return reply.at - push.sent_at, reply.text


async def timed(work):
    """The seconds that it took, and its result."""
    started = time.monotonic()
    result = await work
    return time.monotonic() - started, result
