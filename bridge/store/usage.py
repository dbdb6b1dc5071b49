"""How much each person has used of each agent, by day. It outlives their conversations, and holds nothing written."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date

from bridge.store.connection import Connection
from bridge.store.database import Database
from bridge.store.records import Turn

_COLUMNS = {"day": ("day",), "person": ("channel", "person"), "agent": ("agent",)}
_COUNTS = ("turns", "pictures", "input_tokens", "output_tokens")


@dataclass(slots=True)
class Spent:
    """What one turn used. The tokens and the cost are as far as its agent reports them."""

    agent: str
    pictures: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    currency: str = ""


@dataclass(slots=True)
class UsageRow:
    """`costs` are by currency. In a sum, the fields that it is not grouped by are empty."""

    day: str = ""
    channel: str = ""
    person: str = ""
    name: str = ""
    agent: str = ""
    turns: int = 0
    pictures: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    costs: dict[str, float] = field(default_factory=dict)


def add_usage(db: Connection, turn: Turn, spent: Spent) -> None:
    sender = turn.asked_by.envelope.sender
    key = (date.today().isoformat(), turn.conversation.channel, sender.id, spent.agent, spent.currency)
    db.execute(
        """INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, 1, ?, ?, ?, ?)
        ON CONFLICT (day, channel, person, agent, currency) DO UPDATE SET name = excluded.name, turns = usage.turns + 1,
        pictures = usage.pictures + excluded.pictures, input_tokens = usage.input_tokens + excluded.input_tokens,
        output_tokens = usage.output_tokens + excluded.output_tokens, cost = usage.cost + excluded.cost""",
        (*key, sender.name, spent.pictures, spent.input_tokens, spent.output_tokens, spent.cost),
    )


def usage_since(
    db: Connection, first_day: date, by: Sequence[str], only: Mapping[str, str] | None = None, last_day: date = date.max
) -> list[UsageRow]:
    """A row for each group and currency, in the order of `by`. `only` holds the values that columns must have."""
    fields, only = _columns(by), only or {}
    counts = [f"CAST(sum({column}) AS BIGINT)" for column in _COUNTS]
    # A person may have been renamed. With the day before each name, the greatest is the latest.
    name = "substr(max(day || name), 11)" if "person" in by else "''"
    query = f"""SELECT {", ".join(["currency", "sum(cost)", name, *counts, *fields])} FROM usage
        WHERE day BETWEEN ? AND ? {"".join(f" AND {column} = ?" for column in only)}
        GROUP BY {", ".join([*fields, "currency"])} ORDER BY {", ".join([*fields, "max(day)"])}"""
    names = ("name", *_COUNTS, *fields)
    return [
        UsageRow(**dict(zip(names, values, strict=True)), costs={currency: cost} if cost else {})
        for currency, cost, *values in db.execute(query, (first_day.isoformat(), last_day.isoformat(), *only.values()))
    ]


def _columns(by: Sequence[str]) -> list[str]:
    return [column for key in by for column in _COLUMNS[key]]


def summed(rows: Iterable[UsageRow], by: Sequence[str]) -> list[UsageRow]:
    """`by` holds any of "day", "person" and "agent". The sums come in the order of their first rows."""
    fields = _columns(by)
    sums: dict[tuple[str, ...], UsageRow] = {}
    for row in rows:
        key = {name: getattr(row, name) for name in fields}
        total = sums.setdefault(tuple(key.values()), UsageRow(**key))
        total.name = row.name if "person" in by else ""
        total.turns += row.turns
        total.pictures += row.pictures
        total.input_tokens += row.input_tokens
        total.output_tokens += row.output_tokens
        for currency, amount in row.costs.items():
            total.costs[currency] = total.costs.get(currency, 0) + amount
    return list(sums.values())


def cost_text(amount: float, currency: str) -> str:
    """A few turns can cost less than a cent."""
    return f"{amount:.{2 if amount >= 0.1 else 4}f} {currency}".strip()


class Usage:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def sums(self, first_day: date, by: Sequence[str], only: Mapping[str, str] | None = None) -> list[UsageRow]:
        return await self._database.read(lambda db: summed(usage_since(db, first_day, by, only), by))
