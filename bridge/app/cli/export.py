"""`dingbridge export`."""

import re
from pathlib import Path

import click

from bridge.app.cli import display
from bridge.app.cli.common import changing_files, config_option, failure, json_option, read_state, show
from bridge.app.config_file import ConfigFile


@click.command()
@click.argument("conversation")
@click.argument("folder", type=click.Path(path_type=Path), required=False)
@config_option
@json_option
def export(conversation: str, folder: Path | None, config: Path, as_json: bool) -> None:
    """Write CONVERSATION, such as c42, into FOLDER as markdown with its files. Works while the bridge is stopped, too.

    FOLDER must be new or empty, and is ./c42 by default.
    """
    from bridge.app.exporting import export_conversation

    if not (number := re.fullmatch("[Cc]?([0-9]{1,18})", conversation)):
        raise click.UsageError("Name a conversation as /sessions, /status and the console do, such as c42.")
    files_dir, folder = ConfigFile(config).files_dir(), folder or Path(f"c{number[1]}")
    with changing_files():
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise failure(f"{folder} exists and is not an empty folder", 2)
        report = read_state(config, lambda db: export_conversation(db, files_dir, int(number[1]), folder))
    if not report:
        raise failure(f"there is no conversation c{number[1]}")
    show(report, as_json, _as_text)


def _as_text(report: display.Report) -> str:
    missing = f" {report['missing']} more are not stored, and are marked in the text." if report["missing"] else ""
    return display.printable(f"Wrote {report['file']} and {report['files']} files.{missing}")
