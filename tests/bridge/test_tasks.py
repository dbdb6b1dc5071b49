import asyncio
from collections import Counter

from bridge.tasks import LoopThrottle


async def test_a_throttle_spreads_tasks_over_passes_of_the_loop_in_order():
    throttle, passes, through = LoopThrottle(2), 0, []

    async def enter(number):
        await throttle.wait()
        through.append((number, passes))

    crowd = asyncio.gather(*map(enter, range(9)))
    while not crowd.done():
        passes += 1
        await asyncio.sleep(0)
    assert [number for number, _ in through] == list(range(9))
    assert max(Counter(at for _, at in through).values()) == 2
