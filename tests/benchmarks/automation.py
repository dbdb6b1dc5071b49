"""Many turns that nobody typed, all at once: schedules and hooks. Each must be answered exactly once."""

import asyncio
import json
import re
import sqlite3
import time
from contextlib import closing

from bridge.store.sqlite import FILE_NAME
from tests.benchmarks.bench import PATIENCE
from tests.benchmarks.report import Row
from tests.benchmarks.scripted import reply_to, scripted_bridge, timed
from tests.support.hooks import call_hook, hook_to

_TIME_TO_START = 4
_HOOKS = 10


async def schedules(bench):
    """Each has another owner. They are made in the chat, and given one due time while the bridge is stopped."""
    for count in (10,) if bench.is_quick else (10, 1000):
        async with scripted_bridge(bench) as bridge:
            await bridge.start()
            chats = [bridge.dingtalk.dm(f"user{number}") for number in range(count)]
            for chat in chats:
                _, text = await reply_to(chat, f"/schedule every 2h <<say For {chat.user}.>>")
                assert "is set" in text, text
            await bridge.stop()
            due = time.time() + _TIME_TO_START
            with closing(sqlite3.connect(bridge.state_dir / FILE_NAME)) as db, db:
                db.execute("UPDATE schedules SET next_at = ?", (due,))
            await bridge.start()
            due = max(due, time.time())
            answers = [await chat.next_message(PATIENCE) for chat in chats]
            await bridge.stop()
            for chat, answer in zip(chats, answers, strict=True):
                assert answer.text.endswith(f"\nFor {chat.user}.") and len(chat.messages) == 2, answer.text
        yield Row(f"{count:,} schedules due at once, to the last answer", [[max(each.at for each in answers) - due]])


async def hooks(bench):
    """The calls are spread over ten hooks, whose limits are raised. Each hook's turns run one after another."""
    for count in (10,) if bench.is_quick else (10, 400):
        limits = dict.fromkeys(("max_unfinished", "per_hour", "per_day"), count)
        tables = {f"hook{n}": hook_to(user=f"user{n}", prompt="Explain.", **limits) for n in range(_HOOKS)}
        async with scripted_bridge(bench, {"hooks": tables}) as bridge:
            chats = [bridge.dingtalk.dm(f"user{number}") for number in range(_HOOKS)]
            await bridge.start()
            started = time.time()
            accepted, calls = await timed(asyncio.gather(*(_call(bridge, job) for job in range(count))))
            assert {each.status for each in calls} == {202}, calls
            answers = [await chat.next_message(PATIENCE) for chat in chats for _ in range(count // _HOOKS)]
            await bridge.stop()
            jobs = [int(job) for chat in chats for each in chat.messages for job in re.findall(r"job-(\d+)", each.text)]
            assert sorted(jobs) == list(range(count)), jobs
        yield Row(f"{count} calls to hooks at once, until all are accepted", [[accepted]])
        yield Row("... to the last answer", [[max(each.at for each in answers) - started]])


async def _call(bridge, job):
    body = json.dumps({"name": f"job-{job}", "log": "a line of the log\n" * 50}).encode()
    return await call_hook(bridge, f"hook{job % _HOOKS}", body, content_type="application/json")
