"""What a channel reports to operators, through `channel status` and `doctor`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self

from bridge.kit.outages import Outage


@dataclass(frozen=True, slots=True)
class Allowance:
    """Use of a platform's monthly allowance. `forecast` is the use expected by the month's end."""

    name: str
    used: int
    limit: int
    forecast: int
    exhausted: bool = False


@dataclass(frozen=True, slots=True)
class ApiCalls:
    """How many calls to one of the platform's APIs have had this outcome."""

    api: str
    outcome: str
    count: int

    @classmethod
    def of(cls, counts: Mapping[tuple[str, str], int]) -> tuple[Self, ...]:
        return tuple(cls(api, outcome, count) for (api, outcome), count in counts.items())


@dataclass(frozen=True, slots=True)
class LinkStatus:
    """`connections` holds a word or two for each, such as "connected" or "bad credentials".

    `reconnects` and `api_calls` count from the channel's start, and become metrics.
    """

    healthy: bool
    connections: tuple[str, ...] = ()
    outages: tuple[Outage, ...] = ()
    allowances: tuple[Allowance, ...] = ()
    last_error: str = ""
    reconnects: int = 0
    api_calls: tuple[ApiCalls, ...] = ()


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    outcome: Literal["ok", "warn", "fail", "skipped"]
    detail: str
    fix: str = ""
