"""Which nodes are running, and when none of them was listening to a channel."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from bridge.kit.outages import KEPT, Outage
from bridge.model import Json
from bridge.store.connection import Connection
from bridge.store.notes import note, put_note
from bridge.store.postgres.lease import HAS_EXPIRED

BEATS_PER_LEASE = 10
IS_LATE = "renewed_at + lease * 0.4 < clock_timestamp()"
_NOW = "extract(epoch FROM clock_timestamp())::float8"
_OUTAGES = "outages"


@dataclass(frozen=True, slots=True)
class Presence:
    """What a node says of itself. `channels` are those whose shares it takes.

    `is_full`: turns wait for a slot there. `is_failing`: one of its agents does not work.
    """

    channels: Sequence[str]
    slots: int
    is_full: bool
    is_failing: bool
    report: Json


@dataclass(frozen=True, slots=True)
class NodeRecord:
    """`is_late`: it has missed several heartbeats, but its lease has not run out yet."""

    run: str
    name: str
    files_dir: str
    is_late: bool
    presence: Presence


def running_nodes(db: Connection) -> list[NodeRecord]:
    query = f"""SELECT run, name, files_dir, {IS_LATE}, channels, slots, is_full, is_failing, report FROM nodes
        WHERE NOT {HAS_EXPIRED} ORDER BY name"""
    return [
        NodeRecord(run, name, files_dir, is_late, Presence(channels, slots, is_full, is_failing, json.loads(report)))
        for run, name, files_dir, is_late, channels, slots, is_full, is_failing, report in db.execute(query)
    ]


def has_node(db: Connection, run: str) -> bool:
    return bool(db.execute("SELECT 1 FROM nodes WHERE run = ?", (run,)).fetchone())


def announce(db: Connection, run: str, presence: Presence) -> None:
    db.execute(
        "UPDATE nodes SET channels = ?::text[], slots = ?, is_full = ?, is_failing = ?, report = ? WHERE run = ?",
        (
            list(presence.channels),
            presence.slots,
            presence.is_full,
            presence.is_failing,
            json.dumps(presence.report),
            run,
        ),
    )


def remove_node(db: Connection, run: str) -> None:
    db.execute("DELETE FROM nodes WHERE run = ?", (run,))


def note_listening(
    db: Connection, node: str, channels: Collection[str], shortest_outage: float
) -> dict[str, tuple[Outage, ...]]:
    """`channels` are those for which this node has a connection. Gives each channel's outages."""
    outages = {}
    for channel, last, now in db.execute(f"SELECT channel, max(at), {_NOW} FROM listeners GROUP BY channel").fetchall():
        past: list[tuple[float, float | None]] = note(db, _OUTAGES, channel) or []
        if now - last > shortest_outage and not any(start == last for start, _ in past):
            past = [*past, (last, now if channel in channels else None)]
            if channel in channels:
                put_note(db, _OUTAGES, channel, past[-KEPT:])
        outages[channel] = tuple(Outage(*each) for each in past)
    db.execute(
        f"""INSERT INTO listeners SELECT unnest(?::text[]), ?, {_NOW}
        ON CONFLICT (channel, node) DO UPDATE SET at = excluded.at""",
        (list(channels), node),
    )
    return outages
