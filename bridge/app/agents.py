"""Making an agent back end from its settings."""

import os
from collections.abc import Collection

from bridge.agents.protocol import AgentBridge
from bridge.settings import AcpSettings, AgentSettings, DaemonSettings


def make_bridge(name: str, settings: AgentSettings, secret_variables: Collection[str]) -> AgentBridge:
    """Each back end is imported only when it is configured."""
    if isinstance(settings, DaemonSettings):
        from bridge.agents.daemon.bridge import DaemonBridge

        return DaemonBridge(name, settings)
    from bridge.agents.acp.bridge import AcpBridge

    assert isinstance(settings, AcpSettings)
    inherited = {variable: value for variable, value in os.environ.items() if variable not in secret_variables}
    return AcpBridge(name, settings, inherited | settings.env)
