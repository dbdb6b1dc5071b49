"""`dingbridge backup`, `restore` and `migrate`."""

from pathlib import Path

import click

from bridge.app.cli import display
from bridge.app.cli.common import changing_files, config_option, failure, json_option, show
from bridge.app.config_file import ConfigFile


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@config_option
@json_option
def backup(file: Path, config: Path, as_json: bool) -> None:
    """Save the state in the private archive FILE. Works while the bridge runs."""
    from bridge.app.backups.layout import Storage
    from bridge.app.backups.saving import back_up

    with changing_files():
        count = back_up(Storage.of(ConfigFile(config)), file)
        report = {"file": str(file), "files": count, "bytes": file.stat().st_size}
    show(report, as_json, display.backup_text)


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@config_option
@json_option
def restore(file: Path, config: Path, as_json: bool) -> None:
    """Replace the state with the backup FILE, and keep the old one aside. Stop the bridge, or every node, first."""
    from dataclasses import asdict

    from bridge.app.backups import restoring
    from bridge.app.backups.layout import Storage
    from bridge.texts.operating import say

    settings = ConfigFile(config)
    with changing_files():
        done = restoring.restore(Storage.of(settings), file, say(settings.language(), "nodes.lost_in_restore"))
    replaced = str(done.replaced_state) if done.replaced_state else None
    report = {"backup_made_at": done.backup_made_at, "replaced_state": replaced, **asdict(done.database)}
    report["kept_workspaces"] = done.kept_workspaces
    show(report, as_json, display.restore_text)


@click.command()
@config_option
@json_option
def migrate(config: Path, as_json: bool) -> None:
    """Copy the SQLite state into the config's empty database and shared_dir. Stop the bridge first."""
    from bridge.app.backups.layout import Storage
    from bridge.app.config import load_config

    storage = Storage.of(load_config(config).file)
    if not storage.database:
        raise failure(f"{config}: database: set it to the address of the PostgreSQL database to copy into", 2)
    with changing_files():
        from bridge.app.backups import migrating

        done = migrating.migrate(storage.database, storage)
    report = {"rows": done.rows, "state_dir": str(storage.state_dir), "files_dir": str(storage.files_dir)}
    replaced = str(done.replaced_files) if done.replaced_files else None
    show(report | {"replaced_files": replaced}, as_json, display.migrate_text)
