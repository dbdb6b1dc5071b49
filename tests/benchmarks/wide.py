"""Other inputs, small and large. Only `fitting` has the default limits for pictures."""

import asyncio
import hashlib
import re
import time
from functools import partial

from PIL import Image

from tests.benchmarks import samples
from tests.benchmarks.agent import CHUNK, receipt
from tests.benchmarks.bench import (
    PATIENCE,
    PicturesDiffer,
    ask,
    digest_of,
    field,
    interleaved,
    picture_round,
    warm_chat,
)
from tests.benchmarks.floors import all_at_once, text_times, warm_chats
from tests.benchmarks.history import history
from tests.benchmarks.network import NO_DELAY, OFFICE_LINK
from tests.benchmarks.report import Row, percentile
from tests.benchmarks.stalls import longest_stall
from tests.support.fake_model import FakeModel
from tests.support.pictures import photo, picture

UNPACED = {"channels": {"team": {"calls_per_second": 10_000}}}
DEFAULT_LIMITS = {"limits": None}
LONGEST_STALL = 0.02
_IN_FLIGHT = 16


async def daemon(bench):
    """Timed to the model's request, so Qwen Code's agent is within the time of both."""
    if not bench.has_peer:
        print("| The daemon back end | needs the peer | | | |")
        return
    known = {hashlib.sha256(each).hexdigest(): digest_of(each) for each in [*samples.screenshots(), *samples.photos()]}
    async with FakeModel() as model, bench.contenders(model=model, daemon=True) as both:
        model.answer = lambda request: receipt(time.time(), [known.get(image.sha256, "") for image in request.images])
        yield Row("Daemon: a text message", await text_times(both, bench.rounds(4)))
        for name, link in (("office link", OFFICE_LINK), ("no delay", NO_DELAY)):
            bench.network.set_link(link)
            for kind, pictures in (("screenshots", samples.screenshots()), ("photos", samples.photos())):
                turns = await interleaved(both, bench.rounds(3), partial(picture_round, pictures=pictures))
                yield Row(f"Daemon: 5 {kind}, {name}", field("prompt", turns))
        yield Row("Daemon: CPU for that turn, with `qwen serve`", field("cpu", turns))
        yield Row("Daemon: memory after those turns, with `qwen serve`", [[each.memory()] for each in both], "MB")


async def untouched(bench):
    """The photos of `fast`, on memory that a virtual machine may have handed back."""
    async with bench.contenders() as both:
        work = partial(picture_round, pictures=samples.photos(), touch_memory=False)
        turns = await interleaved(both, bench.rounds(15), work)
    yield Row("5 photos, no delay, free memory untouched", field("prompt", turns))
    yield Row("... CPU", field("cpu", turns))


async def counts(bench):
    cases = [
        ("1 screenshot", samples.screenshots(1), None),
        ("9 screenshots", samples.screenshots(9), None),
        ("50 screenshots", samples.screenshots(50, 290_000), None),
        ("50 screenshots, pacing raised", samples.screenshots(50, 290_000), UNPACED),
    ]
    for name, pictures, overrides in cases:
        async with bench.contenders(overrides) as both:
            for link_name, link in (("office link", OFFICE_LINK), ("no delay", NO_DELAY)):
                bench.network.set_link(link)
                rounds = bench.rounds(5 if len(pictures) < 50 else 1)
                turns = await interleaved(both, rounds, partial(picture_round, pictures=pictures))
                yield Row(f"{name}, {link_name}", field("prompt", turns))


async def fitting(bench):
    """Ours alone: the peer fits nothing."""
    cases = {
        "A 12 MP JPEG of 6 MB": lambda: [photo(6_000_000, dimensions=(4000, 3000))],
        "A 48 MP JPEG of 14 MB": lambda: [photo(14_000_000, dimensions=(8000, 6000))],
        "A 12 MP HEIC": lambda: [samples.heic((4000, 3000))],
        "A 48 MP HEIC": lambda: [samples.heic((8000, 6000))],
        "A PNG of 1080 x 12000": lambda: [picture("PNG", 1080, 12000)],
        "9 photos of 2.3 MB": lambda: samples.photos(9),
        "50 photos of 2.3 MB": lambda: samples.photos(50),
    }
    for name, make in cases.items():
        if None in (pictures := make()):
            print(f"| {name} | needs `heif-enc` on PATH | | | |")
            continue
        async with bench.contenders(DEFAULT_LIMITS, peer=False) as alone:
            turns = await interleaved(
                alone, bench.rounds(3 if len(pictures) < 50 else 1), partial(_fitted_round, pictures=pictures)
            )
            yield Row(f"{name}, fitted", field("prompt", turns))
            if peak := alone[0].peak_memory():
                yield Row("... peak memory", [[peak]], "MB")


async def _fitted_round(ours, pictures):
    """No picture may be left out, and each block must be a file of the bridge's that decodes."""
    turn = await picture_round(ours, pictures, intact=False)
    newest = max((ours.state_dir / "media").iterdir(), key=lambda folder: int(folder.name[1:]))
    kept = {digest_of.__wrapped__(path.read_bytes()): path for path in newest.rglob("*.*")}
    if not turn.digests or re.search(r'"media\.(failed|unfit)"', ours.log.read_text()):
        raise PicturesDiffer(f"{len(pictures)} pictures were sent, and these arrived: {turn.digests}")
    for digest in turn.digests:
        with Image.open(kept[digest]) as image:
            image.load()
    return turn


async def load(bench):
    cases = [
        ("20 chats send 5 photos, office link", 20, OFFICE_LINK, None),
        ("20 chats send 5 photos, no delay", 20, NO_DELAY, None),
        ("200 chats send 5 photos, no delay, pacing raised", 200, NO_DELAY, UNPACED),
    ]
    for name, chats, link, overrides in cases[: 2 if bench.is_quick else None]:
        stalls = []
        # The peer would need some 9 GB for 200.
        async with bench.contenders(overrides, peer=chats == 20) as both:
            work = partial(_texts_beside_photos, bench, link, chats=chats, stalls=stalls)
            results = await interleaved(both, bench.rounds(2 if chats == 20 else 1), work, warm_ups=0)
            peaks = [[each.peak_memory()] for each in both]
        yield Row(f"{name}: all answered", [[seconds for seconds, _ in each] for each in results])
        turns = [[turn for _, texts in each for turn in texts] for each in results]
        yield Row("... a text's ack, p99", [[percentile(each, 0.99)] for each in field("ack", turns)], under=0.05)
        yield Row("... its prompt", field("prompt", turns))
        yield Row("... its prompt, p99", [[percentile(each, 0.99)] for each in field("prompt", turns)])
        yield Row("... longest stall", [stalls], under=LONGEST_STALL)
        if all(peaks[0]):
            yield Row("... peak memory", peaks, "MB")


async def _texts_beside_photos(bench, link, contender, chats, stalls):
    writers, senders = await warm_chats(contender, 200), await warm_chats(contender, chats)
    pictures = samples.photos()
    bench.network.set_link(link)
    async with longest_stall(contender, stalls), asyncio.TaskGroup() as group:
        started, texts = time.monotonic(), []
        photos = group.create_task(all_at_once(senders, pictures))
        # On a clock, not after each answer, so that a slow moment counts for as long as it lasts.
        while writers and not (await asyncio.wait([photos], timeout=0.05))[0]:
            texts.append(group.create_task(ask(writers.pop())))
        await photos
        seconds = time.monotonic() - started
    bench.network.set_link(NO_DELAY)
    turns = [text.result() for text in texts]
    await contender.dingtalk.until(lambda: all(turn.push.acks for turn in turns))
    return seconds, turns


async def throughput(bench):
    for count in (100,) if bench.is_quick else (1000, 10_000):
        async with bench.contenders(peer=count <= 1000) as both:
            chats = {each: [each.new_chat() for _ in range(count)] for each in both}

            async def sweep(contender, chats=chats):
                return await turns_a_second(chats[contender])

            name = f"{count:,} conversations"
            yield Row(f"{name}: first messages", await interleaved(both, 1, sweep, warm_ups=0), "a second")
            rounds = bench.rounds(5 if count <= 1000 else 1)
            yield Row("... later messages", await interleaved(both, rounds, sweep, warm_ups=0), "a second")
            yield Row("... memory", [[each.memory()] for each in both], "MB")


async def turns_a_second(chats):
    async def worker():
        for chat in waiting:
            await ask(chat)

    started, waiting = time.monotonic(), iter(chats)
    await asyncio.gather(*(worker() for _ in range(_IN_FLIGHT)))
    return len(chats) / (time.monotonic() - started)


async def answers(bench):
    for chunks in (350, 2500, 50_000, 500_000):
        stalls = []
        async with bench.contenders(peer=chunks <= 50_000) as both:
            results = await interleaved(both, bench.rounds(3), partial(_long_answer, chunks=chunks, stalls=stalls))
        yield Row(f"An answer of {chunks * len(CHUNK) // 1000:,} kB in {chunks:,} chunks", results)
        yield Row("... longest stall", [stalls[1:]], under=LONGEST_STALL)


async def _long_answer(contender, chunks, stalls):
    """Until the chat has its last message, which is known when the next question is answered."""
    chat = await warm_chat(contender)
    async with longest_stall(contender, stalls):
        push = await chat.text(f"stream {chunks} chunks")
        await chat.next_message(PATIENCE)
        await ask(chat)
    return chat.messages[-2].at - push.sent_at


WORKLOADS = [untouched, daemon, counts, fitting, load, throughput, answers, history]
