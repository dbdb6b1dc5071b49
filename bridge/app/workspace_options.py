"""From the config to the options of an agent's workspaces, for the running bridge and for the CLI alike."""

import os
import sys
from collections.abc import Collection
from pathlib import Path

from bridge.app.config import Config
from bridge.settings import AcpSettings
from bridge.workspaces.options import Options


def workspaces_root(state_dir: Path) -> Path:
    return state_dir / "workspaces"


def workspace_options(config: Config, name: str, secret_variables: Collection[str]) -> Options | None:
    """None for an agent that has one process in one folder for everyone."""
    settings = config.agents[name]
    if not isinstance(settings, AcpSettings) or (settings.workspace == "shared" and not settings.sandbox):
        return None
    return Options(
        name,
        settings.cwd,
        settings.command,
        {variable: value for variable, value in os.environ.items() if variable not in secret_variables},
        settings.env,
        private=settings.workspace == "private",
        sandbox=settings.sandbox,
        allow_read=settings.allow_read,
        allow_write=settings.allow_write,
        setup=settings.setup,
        push_remote=settings.push_remote,
        hidden=(config.general.state_dir, config.file.path, config.file.dotenv),
        programs=(os.path.realpath(sys.executable),),  # It runs the relay to our tools.
    )
