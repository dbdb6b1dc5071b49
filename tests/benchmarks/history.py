"""Start-up, the command line and the console over a long history."""

import asyncio
import hashlib
import os
import shutil
import time

import aiohttp

from bridge.store.sqlite import MIGRATIONS
from tests.benchmarks.bench import interleaved
from tests.benchmarks.floors import restart, text_times
from tests.benchmarks.report import Row
from tests.benchmarks.samples import KEPT
from tests.support import large_state
from tests.support.bridge import run_command
from tests.support.console import BEARER

_PAGES = {
    "the list": "/",
    "the longest conversation": f"/conversations/c{large_state.LONG_CONVERSATION}",
    "a search for a common word": f"/?q={large_state.COMMON}",
    "a search for a common Chinese word": f"/?q={large_state.COMMON_CHINESE}",
    "a search for one letter": f"/?q={large_state.COMMON[0]}",
    "a search for a rare word": f"/?q={large_state.RARE}",
}


async def history(bench):
    for messages in (1000,) if bench.is_quick else (1000, 1_000_000):
        state_dir = bench.folder / f"history-{messages}"
        shutil.copytree(await _seeded(messages), state_dir)
        async with bench.contenders({"state_dir": state_dir}, peer=False, started=False) as alone:
            async for work, samples, limit in _measure(alone, bench.rounds(5), messages):
                yield Row(f"{messages:,} messages: {work}", samples, under=limit)
        shutil.rmtree(state_dir)


async def _seeded(messages):
    schema = hashlib.sha256(b"".join(script.read_bytes() for script in MIGRATIONS)).hexdigest()[:8]
    kept, unfinished = KEPT / f"history-{messages}-{schema}", KEPT / "history.part"
    if not kept.exists():
        shutil.rmtree(unfinished, ignore_errors=True)
        await large_state.seed(unfinished, conversations=messages // 10, turns=messages)
        unfinished.rename(kept)
    return kept


async def _measure(alone, rounds, messages):
    async def timed(work):
        async def once(_):
            started = time.monotonic()
            await work()
            return time.monotonic() - started

        return await interleaved(alone, rounds, once)

    async def command(*words):
        finished = await run_command(*ours.command(*words), env=ours.env)
        assert finished.code == 0, finished.stdout + finished.stderr

    async def page(path):
        url = f"http://127.0.0.1:{ours.port}{path}"
        async with aiohttp.request("GET", url, headers=BEARER, raise_for_status=True) as response:
            await response.read()

    (ours,) = alone
    await asyncio.to_thread(os.sync)  # Or the first commit would wait for the copy to reach the disk.
    yield "start to connected", await interleaved(alone, rounds, restart), None
    await ours.start()
    yield "`channel status`", await timed(lambda: command("channel", "status")), 0.3
    yield "`trace`", await timed(lambda: command("trace", f"seeded{messages // 2}")), None
    for name, path in _PAGES.items():
        yield f"console, {name}", await timed(lambda path=path: page(path)), None
    yield "a text message", await text_times(alone, rounds), None
