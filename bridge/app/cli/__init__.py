"""The `dingbridge` command: what runs in the operator's terminal, as opposed to the running bridge."""

from bridge.app.cli.commands import main

__all__ = ["main"]
