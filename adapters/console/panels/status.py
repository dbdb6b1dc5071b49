"""The state of the bridge, its channels and its agents."""

import re
import time

from adapters.console.context import RequestContext
from adapters.console.panels.panel import Panel
from adapters.console.texts import say, word
from bridge.model import Json, Language

# The report is in English, for logs and scripts. These find the key of each problem in `[health]`, and its values.
_PROBLEMS = {
    "channel_down": "channel (?P<name>.+) is down",
    "stuck": "channel (?P<name>.+) has been unable to deliver a reply for over (?P<minutes>[0-9]+) min",
    "agent": "agent (?P<name>.+): (?P<state>[a-z ]+)",
    "unwritable": "the state cannot be written: (?P<detail>.*)",
    "disk_full": "the disk is full",
    "damaged": r"the database is damaged \((?P<detail>.*)\); .*",
    "dead_task": "a task died of (?P<detail>.*); .*",
    "stopping": "the bridge is stopping",
}


def problem_in(language: Language, problem: str) -> str:
    for key, pattern in _PROBLEMS.items():
        if found := re.fullmatch(pattern, problem, re.DOTALL):
            values = found.groupdict()
            state = word(language, values.pop("state", "").replace(" ", "_"))
            return say(language, f"health.{key}", state=state, **values)
    return problem


async def _load(context: RequestContext) -> Json:
    status = await context.host.status()
    problems = [problem_in(context.host.language, problem) for problem in status["problems"]]
    return {"status": status | {"problems": problems}, "now": time.time()}


STATUS = Panel("status", "status", _load, is_live=True)
