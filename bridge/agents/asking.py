"""Starts a known agent so that it asks before it acts, however plainly the config names it."""

from collections.abc import Mapping
from dataclasses import replace

from bridge.agents.opencode_rules import asking_rules
from bridge.agents.presets import KNOWN_AGENTS, recognise
from bridge.agents.protocol import Launch
from bridge.settings import AcpSettings


def made_to_ask(launch: Launch, settings: AcpSettings, inherited: Mapping[str, str]) -> Launch:
    """Adds what the agent's preset has and the operator has not set. `inherited` is our environment. It blocks."""
    preset, line = recognise(settings.command)[0], " ".join(settings.command)
    arguments = [word for key, words in preset.asking_arguments.items() if key not in line for word in words]
    environment = {**dict(preset.env), **launch.environment}
    if preset is KNOWN_AGENTS["opencode"]:
        environment |= asking_rules({**inherited, **settings.env}, settings.cwd)
    return replace(launch, command=(*launch.command, *arguments), environment=environment)
