"""How much was used, by day, by person and by agent."""

from dataclasses import asdict
from datetime import date, timedelta

from adapters.console.context import RequestContext
from adapters.console.panels.panel import Panel
from adapters.console.refusal import Refusal
from bridge.model import Json

SPANS = ("7", "30", "90")
MEASURES = ("turns", "pictures", "tokens")
PEOPLE_SHOWN = 100


async def _load(context: RequestContext) -> Json:
    span, measure = context.request.query.get("days", "30"), context.request.query.get("of", "turns")
    if span not in SPANS or measure not in MEASURES:
        raise Refusal(400, "bad_request")
    days = [date.today() - timedelta(back) for back in reversed(range(int(span)))]

    async def sums(*by: str) -> list[Json]:
        """The largest first."""
        rows = await context.host.usage(days[0], by)
        shown = (asdict(row) | {"tokens": row.input_tokens + row.output_tokens} for row in rows)
        return sorted(shown, key=lambda row: row[measure], reverse=True)

    by_day, people = {row["day"]: row[measure] for row in await sums("day")}, await sums("person")
    return {
        "span": span,
        "spans": SPANS,
        "measure": measure,
        "measures": MEASURES,
        "bars": [(day.isoformat(), by_day.get(day.isoformat(), 0)) for day in days],
        "total": await sums(),
        "agents": await sums("agent"),
        "people": people[:PEOPLE_SHOWN],
        "people_left_out": len(people[PEOPLE_SHOWN:]),
    }


USAGE = Panel("usage", "usage", _load)
