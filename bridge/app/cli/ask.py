"""`dingbridge ask`."""

import click


@click.command(hidden=True)
def ask() -> None:
    raise click.ClickException("not built yet")
