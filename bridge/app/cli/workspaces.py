"""`dingbridge workspace`. It reads the disk, so it works whether or not the bridge is running."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from bridge.app.cli import display
from bridge.app.cli.common import config_option, json_option
from bridge.app.config_file import ConfigFile

_REFUSALS = {
    "not_found": "there is no such workspace; `dingbridge workspace list` shows their names",
    "busy": "the agent is working in it; try again when its turn has ended",
    "unpushed_work": "it has work that is not pushed; add --force to remove that too",
}


@click.group()
def workspace() -> None:
    """List or remove people's workspaces."""


@contextmanager
def _workspaces_of(config: Path) -> Iterator[Path]:
    """Gives their folder, and turns what goes wrong there into one line."""
    from bridge.workspaces.errors import WorkspaceError
    from bridge.workspaces.layout import WORKSPACES

    files_dir = ConfigFile(config).files_dir()
    try:
        # Files that another account leaves there would lock the bridge out.
        if files_dir.exists() and files_dir.stat().st_uid != os.geteuid():
            raise click.ClickException(f"{files_dir} belongs to another account; run this as the bridge's own")
        yield files_dir / WORKSPACES
    except WorkspaceError as error:
        text = _REFUSALS.get(error.reason) or f"{error.reason.replace('_', ' ')}: {error.detail}"
        raise click.ClickException(display.printable(text)) from None
    except OSError as error:
        raise click.ClickException(f"{files_dir}: {error.strerror}") from None


@workspace.command("list")
@config_option
@json_option
def list_all(config: Path, as_json: bool) -> None:
    """Show whose each workspace is, its size, and whether it has unpushed work."""
    import asyncio
    from dataclasses import asdict

    from bridge.workspaces.inventory import list_workspaces

    with _workspaces_of(config) as root:
        found = asyncio.run(list_workspaces(root))
    if as_json:
        click.echo(json.dumps(list(map(asdict, found)), ensure_ascii=False, indent=2, default=str))
        return
    rows = [
        (
            each.key,
            each.owner.channel,
            each.owner.chat_name or each.owner.chat if each.owner.chat else "direct",
            each.owner.person_name or each.owner.person or "everyone",
            f"{each.size / 1e6:.1f} MB",
            "yes" if each.unpushed else "no",
            each.branch or "-",
        )
        for each in found
    ]
    heading = ("NAME", "CHANNEL", "CHAT", "PERSON", "SIZE", "UNPUSHED", "LAST BRANCH")
    click.echo(display.table([heading, *rows]) if rows else "There are no workspaces.")


@workspace.command()
@click.argument("name")
@click.option("--force", is_flag=True, help="Remove it even if it has unpushed work.")
@config_option
def remove(name: str, force: bool, config: Path) -> None:
    """Remove the workspace NAME. Its owner's next message makes a new one."""
    import asyncio

    from bridge.workspaces.inventory import remove_workspace

    with _workspaces_of(config) as root:
        asyncio.run(remove_workspace(root, name, force=force))
    click.echo(f"Removed {name}.")
