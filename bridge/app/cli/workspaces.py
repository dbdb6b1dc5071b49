"""`dingbridge workspace`."""

import click


@click.group()
def workspace() -> None:
    """List or remove people's workspaces."""
