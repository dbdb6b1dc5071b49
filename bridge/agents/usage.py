"""Turns the several ways in which agents report what they spend into amounts that can be added up."""

from bridge.agents.events import AgentEvent, UsageReported, Working
from bridge.agents.json_values import object_at, text_at
from bridge.model import Json

_LARGEST = 10**12


def round_usage(update: Json) -> UsageReported | None:
    """Qwen Code reports each request to its model, a sub-agent's too."""
    return _tokens(object_at(update, "_meta", "usage"))


def with_usage(event: AgentEvent, usage: UsageReported | None) -> list[AgentEvent]:
    """The events of one update. A usage is a sign of life too, so it needs no `Working` beside it."""
    if not usage:
        return [event]
    return [usage] if isinstance(event, Working) else [event, usage]


class UsageMeter:
    """One session's. Its cost is reported as a running total, which after a resume may include earlier runs."""

    def __init__(self, *, resumed: bool) -> None:
        self._total: float | None = None if resumed else 0
        self._counts_rounds = False

    def in_update(self, update: Json) -> UsageReported | None:
        if usage := round_usage(update):
            self._counts_rounds = True
            return usage
        cost = object_at(update, "cost")
        if update.get("sessionUpdate") != "usage_update" or (total := _amount(cost.get("amount"))) is None:
            return None
        before, self._total = self._total, total
        if before is None or total <= before:
            return None
        return UsageReported(cost=total - before, currency=text_at(cost, "currency")[:8])

    def in_result(self, result: Json) -> UsageReported | None:
        return None if self._counts_rounds else _tokens(object_at(result, "usage"))


def _tokens(usage: Json) -> UsageReported | None:
    read, written = (int(_amount(usage.get(key)) or 0) for key in ("inputTokens", "outputTokens"))
    return UsageReported(read, written) if read or written else None


def _amount(value: object) -> float | None:
    return value if isinstance(value, int | float) and 0 <= value < _LARGEST else None
