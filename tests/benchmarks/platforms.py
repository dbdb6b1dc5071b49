"""Five screenshots on the office link, on every platform that has a contract driver.

`python -m tests.benchmarks.platforms [NAME...]` times each from the push to the agent's prompt, without TLS.
"""

import sys
import time
from statistics import median

import uvloop

from tests.benchmarks.network import OFFICE_LINK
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


async def measure(driver):
    """The time of each round, and the link's own."""
    pictures, times = screenshots(), []
    async with driver() as platform, staged(platform) as stage:
        await stage.start()
        platform.set_link(**OFFICE_LINK)
        for _ in range(ROUNDS):
            _, chat = stage.newcomer()
            await chat.say("<<say ready>>")
            await chat.next()
            started = time.time()
            await chat.say("<<say seen>>", *map(Picture, pictures))
            await chat.next()
            prompt = stage.agent.prompts[-1]
            assert Exchange(prompt, []).images == digests(*pictures)
            times.append(prompt["at"] - started)
        return times, link_time(platform, pictures)


async def main(names):
    print(f"| Platform | Link alone | Median | Fastest | Over the link (target {TARGET:.0%}) |\n{'| --- ' * 5}|")
    for name, driver in drivers().items():
        if name in names or not names:
            times, link = await measure(driver)
            shown = " | ".join(f"{seconds * 1000:.0f} ms" for seconds in (link, median(times), min(times)))
            over = median(times) / link - 1
            print(f"| {name} | {shown} | {over:.0%}, {'met' if over <= TARGET else 'missed'} |", flush=True)


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1:]))
