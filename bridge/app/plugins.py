"""Adapters, consoles and commands, found through package entry points."""

from functools import cache
from importlib.metadata import EntryPoint, EntryPoints, distributions


@cache
def _installed() -> EntryPoints:
    return EntryPoints(point for distribution in distributions() for point in distribution.entry_points)


def plugins(kind: str) -> dict[str, EntryPoint]:
    return {point.name: point for point in _installed().select(group=f"dingbridge.{kind}")}
