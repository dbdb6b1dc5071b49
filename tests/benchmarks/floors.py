"""The bridge alone: a trivial agent, one shared workspace, no sandbox, and raised limits for pictures."""

import asyncio

from tests.benchmarks.bench import ask, field, interleaved, picture_round, warm_chat
from tests.benchmarks.network import NO_DELAY, OFFICE_LINK
from tests.benchmarks.report import Row
from tests.benchmarks.samples import photos, screenshots

# Under the 20 sends a minute that a chat gets by default.
_TEXTS_PER_CHAT = 15
_BETWEEN_TEXTS = 0.02
_IDLE = 3


def _link_time(pictures):
    return OFFICE_LINK["api_delay"] + OFFICE_LINK["first_byte"] + sum(map(len, pictures)) / OFFICE_LINK["bandwidth"]


async def office(bench):
    async with bench.contenders() as both:
        bench.network.set_link(OFFICE_LINK)
        turns = await interleaved(both, bench.rounds(9), lambda each: picture_round(each, screenshots()))
        yield Row(
            "5 screenshots of 300 kB, office link",
            field("prompt", turns),
            ratio=3.5,
            under=1.1 * _link_time(screenshots()),
        )
        turns = await interleaved(both, bench.rounds(7), lambda each: picture_round(each, photos()))
        yield Row("5 photos of 2.3 MB, office link", field("prompt", turns), under=1.06 * _link_time(photos()))
        bench.network.set_link(NO_DELAY)


async def fast(bench):
    async with bench.contenders(baseline=True) as both:
        turns = await interleaved(both, bench.rounds(31), lambda each: picture_round(each, photos()))
    for name, measure in (("The same photos, no delay", "prompt"), ("Bridge CPU for that turn", "cpu")):
        samples = field(measure, turns)
        baseline = samples.pop() if bench.baseline else None
        yield Row(name, samples)
        if baseline:
            yield Row("... with the baseline in the peer's place", [samples[0], baseline], ratio=1)


async def memory(bench):
    idle, peak = [[], []], [[], []]
    for _ in range(bench.rounds(3)):
        async with bench.contenders() as both:
            await asyncio.sleep(_IDLE)
            for side, each in enumerate(both):
                idle[side].append(each.memory())
            for side, each in enumerate(both):
                await all_at_once(await warm_chats(each, 20), photos())
                peak[side].append(each.peak_memory())
    yield Row("Memory when idle", idle, "MB", ratio=3)
    if all(peak[0]):
        yield Row("Peak memory, 20 chats sending those photos at once", peak, "MB", ratio=8)


async def start(bench):
    async with bench.contenders(started=False) as both:
        yield Row("Start to Stream connected", await interleaved(both, bench.rounds(7), restart), ratio=3.5)


async def text(bench):
    async with bench.contenders() as both:
        yield Row("A text message, no delay", await text_times(both, bench.rounds(12)), ratio=1 / 2.5)


async def restart(contender):
    seconds = await contender.start()
    await contender.stop()
    return seconds


async def text_times(contenders, rounds):
    async def one_chat(contender):
        chat, seconds = await warm_chat(contender), []
        for _ in range(_TEXTS_PER_CHAT):
            await asyncio.sleep(_BETWEEN_TEXTS)
            seconds.append((await ask(chat)).prompt)
        return seconds

    results = await interleaved(contenders, rounds, one_chat)
    return [[seconds for chat in each for seconds in chat] for each in results]


async def warm_chats(contender, count):
    return [await warm_chat(contender) for _ in range(count)]


async def all_at_once(chats, pictures):
    await asyncio.gather(*(ask(chat, pictures) for chat in chats))


WORKLOADS = [office, fast, memory, start, text]
