"""The schedules and hook calls of the chaos test, and the audit of what became of them."""

import asyncio
import re
from collections import Counter
from contextlib import suppress
from itertools import pairwise

import aiohttp

from adapters.dingtalk.simulator.journal import PATIENCE
from tests.support.hooks import call_hook, hook_to

_GROUP = "cidHooks=="
_CALLS_PER_ROUND = 2
_ROOMY = {"max_unfinished": 10_000, "per_hour": 10_000, "per_day": 10_000}
CONFIG = {
    "limits": {"schedule_interval": 1, "schedules_per_person": 10_000},
    "hooks": {"ci": hook_to(group=_GROUP, **_ROOMY)},
}


class Automation:
    """One schedule runs each second throughout. Each round adds one that runs once, and some hook calls.

    `send` takes a chat and words, and returns once the bridge has acknowledged them.
    """

    def __init__(self, bridge, send):
        self._bridge, self._send, dingtalk = bridge, send, bridge.dingtalk
        self._regular, self._planner, self._group = (
            dingtalk.dm("regular"),
            dingtalk.dm("planner"),
            dingtalk.group(_GROUP),
        )
        self._references, self._planned = {}, []

    async def start(self):
        await self._send(self._regular, "/schedule every 1s <<say tick>>")
        await self._regular.next_message()

    async def play_round(self, number):
        self._planned.append(f"timer{number}x")
        tags = [f"call{number}n{each}x" for each in range(_CALLS_PER_ROUND)]
        planning = self._send(self._planner, f"/schedule in 1s <<say timer{number}x>>")
        await asyncio.gather(planning, *map(self._call_twice, tags))

    async def _call_twice(self, tag):
        """The second call is a little later, so that a disturbance may fall between the two."""
        self._references[tag] = {await self._call(tag)}
        await asyncio.sleep(0.15)
        self._references[tag].add(await self._call(tag))

    async def _call(self, tag):
        async with asyncio.timeout(4 * PATIENCE):
            while True:
                if bridge := self._bridge.serving_http():
                    with suppress(aiohttp.ClientError):
                        called = await call_hook(bridge, "ci", f"<<say {tag}>>", headers={"Idempotency-Key": tag})
                        assert called.status in (202, 503), called
                        # It has no reference yet while its chat is between two nodes.
                        if reference := called.body.get("reference"):
                            return reference
                await asyncio.sleep(0.05)

    async def finish(self):
        await self._send(self._regular, "/schedule cancel 1")
        with suppress(TimeoutError):
            await self._bridge.dingtalk.until(lambda: all(map(self._endings_of_schedule, self._planned)))

    def _endings_of_schedule(self, tag):
        """The same one may be delivered again."""
        return {each.text for each in self._planner.messages if each.text.startswith("⏰") and tag in each.text}

    def _endings_of_call(self, tag):
        signs = (tag, *(f"(ref. {reference})" for reference in self._references[tag]))
        return {each.text for each in self._group.messages if any(sign in each.text for sign in signs)}

    def faults(self):
        texts = [prompt["text"] for prompt in self._bridge.agent.prompts]
        prompted = Counter(tag for text in texts for tag in re.findall(r"(?:timer|call)\w+x", text))
        query = """SELECT t.queued_at, t.ended_at, t.sent_at FROM turns t JOIN messages m ON m.id = t.asked_by
            WHERE m.message_id LIKE 'schedule:1:%' ORDER BY t.id"""
        runs = self._bridge.read_state(lambda db: [tuple(row) for row in db.execute(query)])
        ticks, sent = sum("<<say tick>>" in text for text in texts), sum(bool(run[2]) for run in runs)
        answered = [tag for tag in self._references if any(tag in text for text in self._endings_of_call(tag))]
        return {
            "triggers run twice": [tag for tag, count in prompted.items() if count > 1],
            "schedules without one ending": [tag for tag in self._planned if len(self._endings_of_schedule(tag)) != 1],
            "calls without one ending": [tag for tag in self._references if len(self._endings_of_call(tag)) != 1],
            "calls with two references": [tag for tag, found in self._references.items() if len(found) != 1],
            "overlapping runs": [later for earlier, later in pairwise(runs) if later[0] < earlier[1]],
            "counts of regular runs that are off": [] if 2 <= ticks <= sent else [(ticks, sent)],
            "counts of answered calls that are low": [] if len(answered) > len(self._references) / 4 else [answered],
        }
