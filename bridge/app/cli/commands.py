"""The commands. Each imports what it needs, so that `channel status` starts quickly."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import click

from bridge.app.admin_client import LARGEST_REQUEST, AdminError, call
from bridge.app.cli import display
from bridge.app.config_file import ConfigError, ConfigFile

# Base64 makes them a third larger, and the text needs room too.
_LARGEST_FILES = LARGEST_REQUEST * 5 // 8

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


def _failure(message: object, exit_code: int = 1) -> click.ClickException:
    return (_Mistake if exit_code == 2 else click.ClickException)(display.printable(message))


class _Main(click.Group):
    """Adds the commands that adapters bring, and turns our errors into one line and an exit code."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        from bridge.app.plugins import plugins

        return sorted({*self.commands, *plugins("commands")})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.commands:
            return self.commands[cmd_name]
        from bridge.app.plugins import plugins

        point = plugins("commands").get(cmd_name)
        return point.load() if point else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ConfigError as error:
            raise _failure(error, 2) from None
        except AdminError as error:
            raise _failure(error, error.exit_code) from None


def _show(report: Any, as_json: bool, as_text: Callable[[Any], str]) -> None:
    click.echo(json.dumps(report, ensure_ascii=False, indent=2) if as_json else as_text(report))


def _ask(config: Path, command: str, timeout: float = 60, /, **arguments: Any) -> Any:
    return call(ConfigFile(config).state_dir(), command, arguments, timeout)


@click.group(cls=_Main, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="dingbridge")
def main() -> None:
    """Connects DingTalk robots to AI agents."""


@main.command()
@config_option
def run(config: Path) -> None:
    """Run the bridge until SIGTERM or Ctrl-C."""
    import gc

    gc.disable()  # Importing makes no garbage, and looking for some takes a tenth of the start.
    from bridge.app import runtime
    from bridge.app.backups.layout import refuse_mismatched_state
    from bridge.app.config import load_config
    from bridge.model import StoreError

    loaded = load_config(config)
    try:
        refuse_mismatched_state(loaded.general.state_dir)
        runtime.run(loaded)
    except StoreError as error:
        raise _failure(error) from None


@main.group()
def channel() -> None:
    """Look at the running bridge, or reload its config."""


@channel.command()
@config_option
@json_option
def status(config: Path, as_json: bool) -> None:
    """Show connections, queues and agents. Exits 1 unless all is well."""
    try:
        report = _ask(config, "status", 10)
    except AdminError as error:
        if as_json:
            _show({"healthy": False, "problems": [str(error)]}, as_json, str)
        raise
    _show(report, as_json, display.status_text)
    sys.exit(0 if report["healthy"] else 1)


@channel.command()
@click.argument("name", required=False)
@config_option
@json_option
def reload(name: str | None, config: Path, as_json: bool) -> None:
    """Apply what changed in the config, or only in channel NAME. A bad config changes nothing."""
    report = _ask(config, "reload", 300, channel=name)
    _show(report, as_json, display.reload_text)
    sys.exit(1 if report["failures"] else 0)


@main.group()
def pairing() -> None:
    """Admit users and groups by the code that they were given."""


@pairing.command("list")
@config_option
@json_option
def list_pairings(config: Path, as_json: bool) -> None:
    """Show open requests and grants."""
    _show(_ask(config, "pairing.list"), as_json, display.pairings_text)


@pairing.command()
@click.argument("code")
@click.option("--admin", is_flag=True, help="Make them an admin too. CODE may then be the id of someone paired.")
@config_option
@json_option
def approve(code: str, admin: bool, config: Path, as_json: bool) -> None:
    """Admit whoever was given CODE."""
    granted = _ask(config, "pairing.approve", code=code, admin=admin)
    _show(granted, as_json, display.pairings_text)
    if not admin and granted[0]["kind"] == "user":
        _offer_admin(config, granted[0], may_ask=not as_json and sys.stdin.isatty() and sys.stdout.isatty())


def _offer_admin(config: Path, user: display.Report, *, may_ask: bool) -> None:
    if not display.lacks_admin(_ask(config, "status", 10)["channels"].get(user["channel"], {})):
        return
    name = display.printable(user["label"] or user["subject"])
    click.echo(f"{user['channel']} has no admin. Admins get alerts, and may stop or approve anyone's turn.", err=True)
    if not may_ask:
        click.echo(f"To make {name} one: dingbridge pairing approve {user['code']} --admin", err=True)
    elif click.confirm(f"Make {name} an admin?"):
        click.echo(display.pairings_text(_ask(config, "pairing.approve", code=user["code"], admin=True)))


@pairing.command()
@click.argument("subject", metavar="ID")
@click.option("--channel", "channel_name", help="Only on this channel.")
@config_option
@json_option
def revoke(subject: str, channel_name: str | None, config: Path, as_json: bool) -> None:
    """Withdraw the grant or request of the user or group ID."""
    revoked = _ask(config, "pairing.revoke", subject=subject, channel=channel_name)
    _show(revoked, as_json, display.revoked_text)


@main.command()
@click.argument("target", metavar="[MESSAGE_ID | REFERENCE]", required=False)
@click.option("--last", is_flag=True, help="The latest message.")
@config_option
@json_option
def trace(target: str | None, last: bool, config: Path, as_json: bool) -> None:
    """Show what happened to a message. Works while the bridge is stopped, too."""
    from bridge.model import StoreError
    from bridge.store.sqlite import read_once
    from bridge.store.trace import trace as timeline

    if last == (target is not None):
        raise click.UsageError("Give a message id, a reference such as T42, or --last.")
    try:
        report = read_once(ConfigFile(config).state_dir(), lambda db: timeline(db, target))
    except StoreError as error:
        raise _failure(error) from None
    if not report:
        raise _failure("no such message was received; `dingbridge channel status` lists the times with no connection")
    _show(report, as_json, display.trace_text)


@main.command()
@click.argument("text", default="")
@click.option("--user", metavar="ID", help="Send to this user.")
@click.option("--group", metavar="ID", help="Send to this group.")
@click.option("--file", "files", type=click.File("rb"), multiple=True, help="Send this file too. Can be repeated.")
@click.option("--channel", "channel_name", help="Needed if there are several.")
@click.option(
    "--timeout", type=click.FloatRange(0, 86400, min_open=True), default=60, help="Seconds to wait for delivery."
)
@config_option
@json_option
def send(
    text: str,
    user: str | None,
    group: str | None,
    files: tuple[BinaryIO, ...],
    channel_name: str | None,
    timeout: float,
    config: Path,
    as_json: bool,
) -> None:
    """Send markdown TEXT ("-" reads it from stdin) and files. Exits 0 once all was delivered."""
    from base64 import b64encode

    room, encoded = _LARGEST_FILES, []
    for file in files:
        content = file.read(room + 1)
        if (room := room - len(content)) < 0:
            raise _failure(f"the files are over {_LARGEST_FILES // 1_000_000} MB together", 2)
        encoded.append({"name": Path(file.name).name, "base64": b64encode(content).decode()})
    text = sys.stdin.buffer.read().decode("utf-8-sig", "replace") if text == "-" else text
    result = _ask(
        config,
        "send",
        timeout + 30,
        channel=channel_name,
        user=user,
        group=group,
        text=text,
        files=encoded,
        timeout=timeout,
    )
    if as_json or result["state"] == "sent":
        _show(result, as_json, lambda _: "Sent.")
    if result["state"] != "sent":
        raise _failure(result["error"])


@contextmanager
def _changing_files() -> Iterator[None]:
    """New files are private, SIGTERM cleans up as Ctrl-C does, and a failure is one line."""
    import os
    import signal

    from bridge.model import StoreError

    os.umask(0o077)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except StoreError as error:
        raise _failure(error) from None
    except OSError as error:
        raise _failure(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error) from None


@main.command()
@click.argument("file", type=click.Path(path_type=Path))
@config_option
@json_option
def backup(file: Path, config: Path, as_json: bool) -> None:
    """Save the state in the private archive FILE. Works while the bridge runs."""
    from bridge.app.backups.saving import back_up

    with _changing_files():
        count = back_up(ConfigFile(config).state_dir(), file)
        report = {"file": str(file), "files": count, "bytes": file.stat().st_size}
    _show(report, as_json, display.backup_text)


@main.command()
@click.argument("file", type=click.Path(path_type=Path))
@config_option
@json_option
def restore(file: Path, config: Path, as_json: bool) -> None:
    """Replace the state with the backup FILE, and keep the old one aside. Stop the bridge first."""
    from dataclasses import asdict

    from bridge.app.backups import restoring

    with _changing_files():
        done = restoring.restore(ConfigFile(config).state_dir(), file)
    replaced = str(done.replaced_state) if done.replaced_state else None
    report = {"backup_made_at": done.backup_made_at, "replaced_state": replaced, **asdict(done.database)}
    _show(report, as_json, display.restore_text)


@main.command()
@config_option
@json_option
def console(config: Path, as_json: bool) -> None:
    """Print a one-time login link for the web console."""
    _show(_ask(config, "console"), as_json, lambda report: str(report["url"]))


@main.command()
@config_option
@json_option
def doctor(config: Path, as_json: bool) -> None:
    """Try each link, from the config to the model, and give the fix. Costs three short turns per agent."""
    import asyncio
    from dataclasses import asdict

    from bridge.app.cli.doctor import diagnose
    from bridge.app.config import load_config
    from bridge.app.logs import LevelFilter, configure_logging
    from bridge.channel.reports import Check

    checks = []

    def report(subject: str, check: Check) -> None:
        checks.append({"subject": subject, **asdict(check)})
        if not as_json:
            click.echo(display.check_text(checks[-1]))

    configure_logging(LevelFilter("critical"))
    exit_code = 2
    try:
        asyncio.run(diagnose(load_config(config), report))
        exit_code = int(any(check["outcome"] == "fail" for check in checks))
    except ConfigError as error:
        report("config", Check("file", "fail", str(error)))
    if as_json:
        _show({"healthy": exit_code == 0, "checks": checks}, as_json, str)
    sys.exit(exit_code)
