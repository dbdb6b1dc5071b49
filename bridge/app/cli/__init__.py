"""The `dingbridge` command: what runs in the operator's terminal, as opposed to the running bridge."""

from bridge.app.cli.ask import ask
from bridge.app.cli.commands import main
from bridge.app.cli.workspaces import workspace

main.add_command(ask)
main.add_command(workspace)

__all__ = ["main"]
