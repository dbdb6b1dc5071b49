"""The reports on usage, over a year in which everyone asks every day."""

import csv
import sqlite3
from contextlib import closing
from datetime import date, timedelta

from bridge.store.sqlite import FILE_NAME
from tests.benchmarks.report import Row
from tests.benchmarks.scripted import reply_to, scripted_bridge, timed
from tests.support.bridge import run_command
from tests.support.console import TOKEN, Console

_DAYS = [date.today() - timedelta(back) for back in reversed(range(365))]
_TURNS_A_DAY = 7
_LONGEST_SPAN_IN_THE_CONSOLE = 90


async def usage(bench):
    for people in (10,) if bench.is_quick else (10, 1000):
        async with scripted_bridge(bench, {"http": {"token": TOKEN}}) as bridge:
            await bridge.start()
            _fill(bridge.state_dir, people)
            for name, report in _REPORTS.items():
                times = [await report(bridge, bench.program, people) for _ in range(bench.rounds(3))]
                yield Row(f"A year of {people:,} people: {name}", [times])


def _fill(state_dir, people):
    rows = (
        (day.isoformat(), f"user{number}", f"Person {number}", _TURNS_A_DAY)
        for day in _DAYS
        for number in range(people)
    )
    with closing(sqlite3.connect(state_dir / FILE_NAME)) as db, db:
        db.executemany("INSERT INTO usage VALUES (?, 'team', ?, 'main', 'USD', ?, ?, 2, 9000, 800, 0.25)", rows)


async def _by_person(bridge, program, people):
    words = ("usage", "--by", "person", "--since", _DAYS[0], "--csv", "--config", bridge.config_path)
    seconds, finished = await timed(run_command(program, *words))
    turns = [int(row["turns"]) for row in csv.DictReader(finished.stdout.splitlines())]
    assert turns == [len(_DAYS) * _TURNS_A_DAY] * people, finished.stderr
    return seconds


async def _last_month(bridge, program, people):
    words = ("usage", "--since", _DAYS[-30], "--config", bridge.config_path)
    seconds, finished = await timed(run_command(program, *words))
    assert finished.stdout.count("0.25 USD") == 30 * people, finished.stderr
    return seconds


async def _page(bridge, _, people):
    seconds, page = await timed(Console(bridge).get(f"/usage?days={_LONGEST_SPAN_IN_THE_CONSOLE}"))
    assert f"{_LONGEST_SPAN_IN_THE_CONSOLE * people * _TURNS_A_DAY:,}" in page.text, page.status
    return seconds


async def _in_the_chat(bridge, *_):
    seconds, text = await reply_to(bridge.dingtalk.dm("user0"), "/usage")
    assert f"this month: turns {_DAYS[-1].day * _TURNS_A_DAY}," in text, text
    return seconds


_REPORTS = {
    "`dingbridge usage --by person` for the year": _by_person,
    "`dingbridge usage` for 30 days, a line for each person and day": _last_month,
    f"the console's Usage page for {_LONGEST_SPAN_IN_THE_CONSOLE} days": _page,
    "`/usage`": _in_the_chat,
}
