"""The memory of many people's agents: ours has a process for each workspace, and the peer one for everyone."""

import asyncio

from tests.benchmarks.network import NO_DELAY
from tests.benchmarks.report import Row
from tests.benchmarks.waits import wait_for_answer, with_qwen_code

_SETTLES = 2


async def people(bench):
    """All processes count, Qwen Code's too. Memory that several share is counted once."""
    async with with_qwen_code(bench, NO_DELAY) as (_, both):
        served = 0
        for count in (1, 2) if bench.is_quick else (1, 8, 25):
            for contender in both:
                for _ in range(count - served):
                    await wait_for_answer(contender.new_chat())
            served = count
            await asyncio.sleep(_SETTLES)
            name = f"Memory with the agents, after {count} {'person has' if count == 1 else 'people have'} asked"
            yield Row(name, [[each.memory_with_agents()] for each in both], "MB")
