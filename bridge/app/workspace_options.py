"""From the config to the options of an agent's workspaces, for the running bridge and for the CLI alike."""

import os
import shutil
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

from bridge.app.config import Config
from bridge.app.config_file import ConfigError
from bridge.settings import AcpSettings, AgentSettings
from bridge.workspaces import checks
from bridge.workspaces.options import Options
from bridge.workspaces.sandbox import overlap


def workspace_options(config: Config, name: str, secret_variables: Collection[str]) -> Options | None:
    """None for an agent that has one process in one folder for everyone."""
    settings = config.agents[name]
    if not isinstance(settings, AcpSettings) or (settings.workspace == "shared" and not settings.sandbox):
        return None
    others = [other for other_name, other in config.agents.items() if other_name != name]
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
        hidden=(*{config.general.state_dir, config.general.files_dir}, config.file.path, config.file.dotenv),
        other_projects=tuple(other.cwd for other in others if other.cwd),
        written_by_others=tuple(path for other in others for _, path in _written_by(other)),
        programs=(os.path.realpath(sys.executable),),  # It runs the relay to our tools.
    )


def refuse_writable_projects(config: Config) -> None:
    """Git runs on a private workspace's project outside the sandbox, and everyone's checkout follows that project."""
    for name, private in _private_agents(config):
        for writer, settings in config.agents.items():
            for key, path in _written_by(settings):
                if overlap(path, private.cwd):
                    raise ConfigError(
                        f"{config.file.path}: agents.{writer}.{key}: lets that agent write in the project of "
                        f"agents.{name}, whose workspaces are private; give it another folder, such as a second clone"
                    )


async def refuse_unusable_workspaces(config: Config) -> None:
    """Raises `ConfigError` with the cause and the fix. It makes at most one sandbox."""
    refuse_writable_projects(config)
    sandboxed = [name for name, each in config.agents.items() if isinstance(each, AcpSettings) and each.sandbox]
    if sandboxed and (problem := await checks.problem()):
        raise ConfigError(f"{config.file.path}: agents.{sandboxed[0]}.sandbox: {problem.summary}. {problem.fix}")
    for name, _ in _private_agents(config):
        if not shutil.which("git"):
            raise ConfigError(f"{config.file.path}: agents.{name}.workspace: private workspaces need git; install it")


def _private_agents(config: Config) -> Iterator[tuple[str, AcpSettings]]:
    for name, settings in config.agents.items():
        if isinstance(settings, AcpSettings) and settings.workspace == "private":
            yield name, settings


def _written_by(settings: AgentSettings) -> Iterator[tuple[str, Path]]:
    """The operator's folders that an agent is meant to write, each with the key that says so."""
    acp = settings if isinstance(settings, AcpSettings) else None
    if settings.cwd and not (acp and acp.workspace == "private"):
        yield "cwd", settings.cwd
    yield from (("allow_write", path) for path in (acp.allow_write if acp else ()))
