"""Making an agent back end from its settings."""

import os
from collections.abc import Collection
from typing import TYPE_CHECKING

from bridge.agents.protocol import AgentBridge, Launch, Launcher
from bridge.settings import AcpSettings, AgentSettings, DaemonSettings

if TYPE_CHECKING:
    from bridge.agents.daemon.bridge import SharedDaemon


class BridgeFactory:
    """There is one for each running bridge. It owns what the back ends that use one daemon have to share."""

    def __init__(self) -> None:
        self._daemons: dict[str, SharedDaemon] = {}

    def make(
        self,
        name: str,
        settings: AgentSettings,
        secret_variables: Collection[str],
        launcher: Launcher | None = None,
        max_processes: int = 1,
    ) -> AgentBridge:
        """With a `launcher`, an ACP agent has a process for each key. Without one, all sessions share one process.

        Each back end is imported only when it is configured.
        """
        if isinstance(settings, DaemonSettings):
            from bridge.agents.daemon.bridge import DaemonBridge

            return DaemonBridge(name, settings, self._daemons)
        from bridge.agents.acp.bridge import AcpBridge

        assert isinstance(settings, AcpSettings)
        launch = launcher or plain_launcher(settings, secret_variables)
        return AcpBridge(name, settings, launch, max_processes, keeps_shared_process=launcher is None)


def plain_launcher(settings: AcpSettings, secret_variables: Collection[str]) -> Launcher:
    """Runs `command` in `cwd`, with our environment less our secrets."""
    inherited = {variable: value for variable, value in os.environ.items() if variable not in secret_variables}

    async def launch(_process_key: str) -> Launch:
        return Launch(settings.command, settings.cwd, inherited | settings.env)

    return launch
