"""Making an agent's back end and workspaces from its settings."""

import asyncio
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from bridge.agents.asking import made_to_ask
from bridge.agents.events import AgentError
from bridge.agents.presets import recognise
from bridge.agents.protocol import AgentBridge, Launch, Launcher
from bridge.agents.tools.qwen_defaults import write_qwen_defaults
from bridge.app.config import Config
from bridge.app.workspace_options import workspace_options
from bridge.channel.agent_tools import TOOL_NAMES
from bridge.channel.registries import RunningAgent
from bridge.kit.nodes import Nodes
from bridge.settings import AcpSettings, DaemonSettings
from bridge.workspaces.errors import Reason, WorkspaceError
from bridge.workspaces.layout import QWEN_DEFAULTS, WORKSPACES
from bridge.workspaces.workspaces import Workspaces

if TYPE_CHECKING:
    from bridge.agents.daemon.bridge import SharedDaemon

# An agent holds about a quarter of this when idle. The rest is for its pictures and the commands that it runs.
_MEMORY_PER_PROCESS = 1 << 30


class AgentFactory:
    """There is one for each running bridge. It owns what back ends have to share.

    With `own_folder`, workspaces and the files for agents go there, and not into `state_dir`.
    """

    def __init__(self, own_folder: Path | None = None, nodes: Nodes | None = None) -> None:
        self._nodes = nodes
        self._own_folder = own_folder
        # After a reload, an agent's old and new back ends use the same workspaces for a while.
        self._with_workspaces: WeakKeyDictionary[AgentBridge, Workspaces] = WeakKeyDictionary()
        self._daemons: dict[str, SharedDaemon] = {}

    def make(self, config: Config, name: str, secret_variables: Collection[str]) -> RunningAgent:
        """Each back end is imported only when it is configured."""
        settings = config.agents[name]
        if isinstance(settings, DaemonSettings):
            from bridge.agents.daemon.bridge import DaemonBridge

            return RunningAgent(name, settings, DaemonBridge(name, settings, self._daemons, self._nodes))
        from bridge.agents.acp.bridge import AcpBridge

        assert isinstance(settings, AcpSettings)
        if not (options := workspace_options(config, name, secret_variables)):
            launcher = plain_launcher(settings, secret_variables, self._own_folder or config.general.state_dir)
            return RunningAgent(name, settings, AcpBridge(name, settings, launcher))
        workspaces = Workspaces((self._own_folder or config.general.files_dir) / WORKSPACES, options)
        most = settings.max_processes or _processes_that_fit()
        launcher = partial(self._launch_in, workspaces, settings, options.environment)
        bridge = AcpBridge(name, settings, launcher, most, keeps_shared_process=False)
        self._with_workspaces[bridge] = workspaces
        return RunningAgent(name, settings, bridge, workspaces)

    async def _launch_in(
        self, workspaces: Workspaces, settings: AcpSettings, inherited: Mapping[str, str], process_key: str
    ) -> Launch:
        """First ends the workspace's process in another back end, unless that one is busy."""
        workspace = workspaces.by_key(process_key)
        others = [bridge for bridge, theirs in self._with_workspaces.items() if theirs is not workspaces]
        ended = [await bridge.stop_process(process_key) for bridge in others]
        try:
            found = await workspace.launch(alone=all(ended))
        except WorkspaceError as error:
            cause = f"command not found: {error.detail}" if error.reason is Reason.NO_PROGRAM else error.reason
            raise AgentError("unavailable", f"it cannot start in its workspace: {cause}") from None
        launch = Launch(found.command, found.cwd, _showing_our_tools(found.environment, workspace.tools))
        return await asyncio.to_thread(made_to_ask, launch, settings, inherited)


def plain_launcher(settings: AcpSettings, secret_variables: Collection[str], own_folder: Path) -> Launcher:
    """Runs `command` in `cwd`, with our environment less our secrets."""
    inherited = {variable: value for variable, value in os.environ.items() if variable not in secret_variables}

    async def launch(_process_key: str) -> Launch:
        environment = recognise(settings.command)[0].new_password() | inherited | settings.env
        plain = Launch(settings.command, settings.cwd, _showing_our_tools(environment, own_folder))
        return await asyncio.to_thread(made_to_ask, plain, settings, inherited)

    return launch


def _showing_our_tools(environment: Mapping[str, str], folder: Path) -> dict[str, str]:
    """`folder` is one that only the bridge writes."""
    with suppress(OSError):  # The agent then works all the same, but has to search for our tools.
        return {**environment, **write_qwen_defaults(folder / QWEN_DEFAULTS, TOOL_NAMES, environment)}
    return dict(environment)


def _processes_that_fit() -> int:
    return max(2, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // _MEMORY_PER_PROCESS)
