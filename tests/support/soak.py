"""What the chaos and endurance tests share. SOAK=1 makes them long, and SOAK_SEED picks another run."""

import asyncio
import math
import os

from adapters.dingtalk.simulator.journal import PATIENCE

IS_LONG = os.environ.get("SOAK") == "1"
SEED = int(os.environ.get("SOAK_SEED", "1"))

# Keys of a channel that would otherwise hold these tests to DingTalk's real pace.
UNPACED = {
    "calls_per_second": 10_000,
    "sends_per_minute": 10_000,
    "api_allowance": 10_000_000,
    "message_allowance": 10_000_000,
    "retry_delay": 0.02,
    "merge_window": 0,
}


def lift_rate_limits(dingtalk):
    dingtalk.switches.qps = dingtalk.switches.webhook_per_minute = None


async def status_at_rest(bridge):
    """The report of `channel status`, once nothing is waiting, running or unsent. Only a standstill fails."""
    least = math.inf
    async with asyncio.timeout(4 * PATIENCE) as deadline:
        while True:
            report = (await bridge.cli("channel", "status", "--json")).json()
            left = sum(each["waiting"] + each["running"] + each["outbox"] for each in report["channels"].values())
            if not left:
                return report
            if left < least:
                least = left
                deadline.reschedule(asyncio.get_running_loop().time() + 4 * PATIENCE)
