"""`dingbridge usage`."""

import sys
from collections.abc import Sequence
from datetime import date, datetime
from pathlib import Path

import click

from bridge.app.cli import display
from bridge.app.cli.common import config_option, json_option, read_state, show

_LABELS = {"day": ("day",), "person": ("channel", "person", "name"), "agent": ("agent",)}
_COUNTS = ("turns", "pictures", "input_tokens", "output_tokens")
_DAY = click.DateTime(["%Y-%m-%d"])


@click.command()
@click.option("--by", type=click.Choice(list(_LABELS)), multiple=True, help="Can be repeated. Default: all three.")
@click.option("--since", type=_DAY, metavar="YYYY-MM-DD", help="The first day. Default: the first of this month.")
@click.option("--until", type=_DAY, metavar="YYYY-MM-DD", help="The last day.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet.")
@config_option
@json_option
def usage(
    by: tuple[str, ...], since: datetime | None, until: datetime | None, as_csv: bool, config: Path, as_json: bool
) -> None:
    """Show turns, pictures, tokens and costs. Works while the bridge is stopped, too."""
    from bridge.store.usage import summed, usage_since

    last = until.date() if until else date.max
    first = since.date() if since else min(last, date.today()).replace(day=1)
    if as_csv and as_json:
        raise click.UsageError("Give either --csv or --json.")
    if first > last:
        raise click.UsageError("--since is after --until.")
    keys = list(dict.fromkeys(by or _LABELS))
    columns = [*(column for key in keys for column in _LABELS[key]), *_COUNTS]
    found = read_state(config, lambda db: usage_since(db, first, keys, last_day=last))
    rows = [{column: getattr(row, column) for column in (*columns, "costs")} for row in summed(found, keys)]
    if as_csv:
        _write_csv(rows, columns)
    else:
        show(rows, as_json, lambda _: display.usage_text(rows, columns))


def _write_csv(rows: Sequence[display.Report], columns: Sequence[str]) -> None:
    """There is a column of costs for each currency."""
    import csv

    currencies = sorted({currency for row in rows for currency in row["costs"]})
    writer = csv.writer(sys.stdout)
    writer.writerow([*columns, *(display.printable(f"cost_{currency}").rstrip("_") for currency in currencies)])
    for row in rows:
        cells = [row[column] if column in (*_COUNTS, "day") else _as_text(row[column]) for column in columns]
        writer.writerow([*cells, *(round(row["costs"].get(currency, 0), 6) for currency in currencies)])


def _as_text(text: str) -> str:
    """A spreadsheet would run `=…` as a formula and cut the zeros off `007`. An apostrophe stops both.

    Where the list separator is a semicolon, a cell also starts after each of those.
    """
    parts = display.printable(text).split(";")
    return ";".join(part if not part or part[0].isalpha() else f"'{part}" for part in parts)
