"""What has been used and said, in the chat and on the command line."""

import asyncio
import csv
import io
import json
import os
import signal
from dataclasses import replace
from datetime import date
from types import SimpleNamespace
from urllib.parse import unquote

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

from bridge.agents import events
from bridge.app.cli import main
from bridge.app.health import HealthWatch
from bridge.channel.reports import Allowance, LinkStatus
from bridge.model import Excerpt, Sender
from bridge.store.usage import UsageRow
from tests.support.core import GROUP, PICTURE, pass_time, run_ready_tasks
from tests.support.pictures import picture

FORMULA = '=SUM(1,2);@x "y"'


@pytest.fixture
def cli(tmp_path, open_engine):
    database = f'database = "{open_engine.url}"' if hasattr(open_engine, "url") else ""
    (config := tmp_path / "config.toml").write_text(f'state_dir = "{tmp_path}"\n{database}')
    os.umask(umask := os.umask(0))
    handler = signal.getsignal(signal.SIGTERM)
    yield lambda *words: CliRunner().invoke(main, [*map(str, words), "--config", str(config)], catch_exceptions=False)
    os.umask(umask)
    signal.signal(signal.SIGTERM, handler)


async def turn(rig, sender, *parts, answer="done", cost=None, **fields):
    await rig.channel.receive(replace(rig.envelope(*parts, by=sender.id, **fields), sender=sender))
    prompt = await rig.agent.next_prompt()
    prompt.emit(events.UsageReported(input_tokens=1000, output_tokens=50, cost=cost, currency="USD" if cost else ""))
    prompt.answer(answer)
    await rig.unread()


@pytest.fixture
async def used(rig):
    await turn(rig, Sender("007", FORMULA), "look", PICTURE, cost=0.002)
    await turn(rig, Sender("007", FORMULA), "again")
    await turn(rig, Sender("bob", "王小明"), "hello", cost=1.5)
    return rig


async def test_people_see_their_own_usage_and_an_admin_everyones_in_a_dm(used):
    own = await used.reply_to("/usage", by="007")
    assert own.startswith("You, this month: turns 2, pictures 1, tokens 2,100, cost 0.0020 USD")
    everyones = await used.reply_to("/usage", by="boss")
    assert "王小明: turns 1, pictures 0, tokens 1,050, cost 1.50 USD" in everyones
    assert "王小明" not in own + await used.reply_to("/usage", by="boss", chat=GROUP)


async def test_usage_sums_by_what_is_asked_and_a_name_stays_text_in_csv(used, cli):
    totals = {"turns": 3, "pictures": 1, "input_tokens": 3000, "output_tokens": 150, "costs": {"USD": 1.502}}
    assert json.loads(cli("usage", "--by", "agent", "--json").stdout) == [{"agent": "main", **totals}]
    assert "王小明" in cli("usage", "--by", "person").stdout
    first, second = csv.DictReader(io.StringIO(cli("usage", "--csv").stdout))
    assert (first["day"], first["person"], first["name"]) == (str(date.today()), "'007", "'=SUM(1,2);'@x \"y\"")
    assert (first["turns"], second["name"], second["cost_USD"]) == ("2", "王小明", "1.5")
    assert "Nothing was used" in cli("usage", "--until", "2020-01-31").stdout
    assert cli("usage", "--since", "2020-02-01", "--until", "2020-01-31").exit_code == 2


async def test_a_sum_has_the_latest_name_and_keeps_currencies_and_channels_apart(rig):
    query = "INSERT INTO usage VALUES (?, ?, 'ann', 'main', ?, ?, 1, 2, 3, 4, ?)"
    rows = [
        ("2030-01-01", "team", "USD", "Before", 8.0),
        ("2030-01-02", "team", "USD", "Zoe", 0.5),
        ("2030-01-03", "team", "CNY", "Yan", 2.0),
        ("2030-01-04", "team", "CNY", "Ann", 1.0),
        ("2030-01-05", "other", "USD", "Another", 4.0),
    ]
    await rig.store.database.write(lambda db: [db.execute(query, row).rowcount for row in rows])
    sums = await rig.store.usage.sums(date(2030, 1, 2), ["person"], {"channel": "team"})
    assert sums == [UsageRow("", "team", "ann", "Ann", "", 3, 6, 9, 12, {"USD": 0.5, "CNY": 3.0})]


async def test_an_export_holds_the_words_as_text_and_the_files(rig, cli, tmp_path):
    words, quote = "<b>a</b> ![x](y) *b*\n# c\n===\n    d_e", Excerpt("quote", "Bob", ("before", PICTURE))
    await turn(rig, Sender("ann", "<i>Ann"), words, PICTURE, quote=quote, answer="<script>\n\n**bold**\n```\nopen")
    await turn(rig, Sender("bob"), "bob's matter")
    await rig.reply_to("/whoami")
    folder = tmp_path / "export"
    assert "and 2 files" in cli("export", "c1", folder).stdout
    html = MarkdownIt().render((folder / "conversation.md").read_text())
    assert "&lt;b&gt;a&lt;/b&gt; ![x](y) *b*<br />\n# c<br />\n===<br />\n\xa0\xa0\xa0\xa0d_e" in html
    assert "<strong>bold</strong>" in html and "<p>Your id: ann</p>" in html
    assert not any(unwanted in html for unwanted in ("<script", "<i>", "matter"))
    sources = [unquote(piece.partition('"')[0]) for piece in html.split('<img src="')[1:]]
    assert [(folder / source).read_bytes() for source in sources] == [picture()] * 2
    assert [cli("export", *words).exit_code for words in (["c1", folder], ["c9", folder / "x"], ["../x"])] == [2, 1, 2]
    for original in (tmp_path / "media/c1").glob("*.png"):
        original.unlink()
    assert json.loads(cli("export", "1", tmp_path / "again", "--json").stdout)["missing"] == 2


async def test_admins_are_warned_once_when_the_forecast_passes_an_allowance(rig):
    allowances = (
        Allowance("api", 1000, 5000, 4900),
        Allowance("messages", 900, 3000, 4200),
        Allowance("x", 9, 99, 999),
    )
    rig.channel.status = lambda: LinkStatus(healthy=True, allowances=allowances)
    status = SimpleNamespace(
        is_stopping=False,
        faults=list,
        link_of=lambda channel: channel.status(),
        free_bytes=lambda: asyncio.sleep(0, 1 << 40),
    )
    watch = HealthWatch(rig.store, rig.channels, rig.agents, status, rig.core.alerts, lambda: rig.settings)
    watching = asyncio.create_task(watch.run())
    for _ in range(3):
        await run_ready_tasks()
        await pass_time(3)
    watching.cancel()
    (warning,) = await rig.unread()
    assert "4200" in warning and "3000" in warning
