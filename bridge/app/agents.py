"""Making an agent's back end and workspaces from its settings."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from bridge.agents.events import AgentError
from bridge.agents.protocol import Launch, Launcher
from bridge.agents.tools.qwen_defaults import write_qwen_defaults
from bridge.app.config import Config
from bridge.app.workspace_options import workspace_options, workspaces_root
from bridge.channel.agent_tools import TOOL_NAMES
from bridge.channel.registries import RunningAgent
from bridge.settings import AcpSettings, DaemonSettings
from bridge.workspaces.errors import WorkspaceError
from bridge.workspaces.workspaces import Workspaces

if TYPE_CHECKING:
    from bridge.agents.daemon.bridge import SharedDaemon

# An agent holds about a quarter of this when idle. The rest is for its pictures and the commands that it runs.
_MEMORY_PER_PROCESS = 1 << 30


class AgentFactory:
    """There is one for each running bridge. It owns what the back ends that use one daemon have to share."""

    def __init__(self) -> None:
        self._daemons: dict[str, SharedDaemon] = {}

    def make(self, config: Config, name: str, secret_variables: Collection[str]) -> RunningAgent:
        """Each back end is imported only when it is configured."""
        settings = config.agents[name]
        if isinstance(settings, DaemonSettings):
            from bridge.agents.daemon.bridge import DaemonBridge

            return RunningAgent(name, settings, DaemonBridge(name, settings, self._daemons))
        from bridge.agents.acp.bridge import AcpBridge

        assert isinstance(settings, AcpSettings)
        if not (options := workspace_options(config, name, secret_variables)):
            launcher = plain_launcher(settings, secret_variables, config.general.state_dir)
            return RunningAgent(name, settings, AcpBridge(name, settings, launcher))
        workspaces = Workspaces(workspaces_root(config.general.state_dir), options)
        most = settings.max_processes or _processes_that_fit()
        bridge = AcpBridge(name, settings, _workspace_launcher(workspaces), most, keeps_shared_process=False)
        return RunningAgent(name, settings, bridge, workspaces)


def plain_launcher(settings: AcpSettings, secret_variables: Collection[str], own_folder: Path) -> Launcher:
    """Runs `command` in `cwd`, with our environment less our secrets."""
    inherited = {variable: value for variable, value in os.environ.items() if variable not in secret_variables}

    async def launch(_process_key: str) -> Launch:
        return Launch(settings.command, settings.cwd, _showing_our_tools(inherited | settings.env, own_folder))

    return launch


def _workspace_launcher(workspaces: Workspaces) -> Launcher:
    async def launch(process_key: str) -> Launch:
        workspace = workspaces.by_key(process_key)
        try:
            found = await workspace.launch()
        except WorkspaceError as error:
            raise AgentError("unavailable", f"its workspace cannot be used: {error.reason}") from None
        return Launch(found.command, found.cwd, _showing_our_tools(found.environment, workspace.tools))

    return launch


def _showing_our_tools(environment: Mapping[str, str], folder: Path) -> dict[str, str]:
    """`folder` is one that only the bridge writes."""
    with suppress(OSError):  # The agent then works all the same, but has to search for our tools.
        return {**environment, **write_qwen_defaults(folder / "qwen-defaults.json", TOOL_NAMES, environment)}
    return dict(environment)


def _processes_that_fit() -> int:
    return max(2, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // _MEMORY_PER_PROCESS)
