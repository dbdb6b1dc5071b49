"""Reads ACP's config options, in which an agent may offer its modes and its models."""

from bridge.agents.json_values import objects_at
from bridge.model import Json


def config_options(holder: Json, category: str) -> list[Json]:
    return [each for each in objects_at(holder, "configOptions") if category in (each.get("category"), each.get("id"))]


def config_choices(option: Json) -> list[Json]:
    """Choices may come in groups."""
    return [choice for entry in objects_at(option, "options") for choice in objects_at(entry, "options") or [entry]]
