"""Five screenshots on the office link, on every platform that has a contract driver.

Each is timed from the push to the prompt's last byte, without TLS. `--program` does not apply.
"""

import time

from tests.benchmarks.feishu import feishu_picture
from tests.benchmarks.network import OFFICE_LINK
from tests.benchmarks.report import Row
from tests.benchmarks.samples import screenshots
from tests.contract.driver import Picture, drivers
from tests.contract.stage import staged
from tests.support.people import Exchange, digests

ROUNDS = 15
TARGET = 0.15


def link_time(platform, pictures):
    """What the link alone needs if the downloads overlap fully."""
    calls = getattr(platform, "calls_before_download", 0) * OFFICE_LINK["api_delay"]
    return calls + OFFICE_LINK["first_byte"] + sum(map(len, pictures)) / OFFICE_LINK["bandwidth"]


async def measure(driver, rounds):
    """The time of each round, and the link's own."""
    pictures, times = screenshots(), []
    async with driver() as platform, staged(platform) as stage:
        await stage.start()
        platform.set_link(**OFFICE_LINK)
        for _ in range(rounds):
            _, chat = stage.newcomer()
            await chat.say("<<say ready>>")
            await chat.next()
            started = time.time()
            await chat.say("<<say seen>>", *map(Picture, pictures))
            await chat.next()
            prompt = stage.agent.prompts[-1]
            assert Exchange(prompt, []).images == digests(*pictures)
            times.append(prompt["arrived_at"] - started)
        return times, link_time(platform, pictures)


async def five_screenshots(bench):
    for name, driver in drivers().items():
        times, link = await measure(driver, bench.rounds(ROUNDS))
        yield Row(
            f"5 screenshots on {name}; the link alone takes {link * 1000:.0f} ms", [times], under=link * (1 + TARGET)
        )


WORKLOADS = [five_screenshots, feishu_picture]
