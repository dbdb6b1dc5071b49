"""What the commands share: their options, their two ways to the state, and how they report."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click

from bridge.app.admin_client import call
from bridge.app.cli import display
from bridge.app.config_file import ConfigFile

T = TypeVar("T")

config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    default="config.toml",
    envvar="DINGBRIDGE_CONFIG",
    metavar="FILE",
    help="The config file. Default: $DINGBRIDGE_CONFIG, else ./config.toml.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class _Mistake(click.ClickException):
    exit_code = 2


def failure(message: object, exit_code: int = 1) -> click.ClickException:
    return (_Mistake if exit_code == 2 else click.ClickException)(display.printable(message))


def show(report: Any, as_json: bool, as_text: Callable[[Any], str]) -> None:
    click.echo(json.dumps(report, ensure_ascii=False, indent=2) if as_json else as_text(report))


def ask_bridge(config: Path, command: str, timeout: float = 60, /, **arguments: Any) -> Any:
    return call(ConfigFile(config).state_dir(), command, arguments, timeout)


def read_state(config: Path, work: Callable[[Any], T]) -> T:
    """Gives `work` the database, whether or not the bridge is running."""
    from bridge.model import StoreError
    from bridge.store import sqlite

    file = ConfigFile(config)
    try:
        if not (url := file.database()):
            return sqlite.read_once(file.state_dir(), work)
        from bridge.store.postgres import schema

        return schema.read_once(url, work)
    except StoreError as error:
        raise failure(error) from None


@contextmanager
def changing_files() -> Iterator[None]:
    """New files are private, SIGTERM cleans up as Ctrl-C does, and a failure is one line."""
    import os
    import signal

    from bridge.model import StoreError

    os.umask(0o077)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except StoreError as error:
        raise failure(error) from None
    except OSError as error:
        raise failure(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error) from None
