"""The commands. Each imports what it needs, so that `channel status` starts quickly."""

import sys
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import click

from bridge.app.admin_client import LARGEST_REQUEST, AdminError, NotRunning
from bridge.app.cli import display
from bridge.app.cli.common import ask_bridge, config_option, failure, json_option, read_state, show
from bridge.app.cli.export import export
from bridge.app.cli.pairing import pairing
from bridge.app.cli.state import backup, migrate, restore
from bridge.app.cli.usage import usage
from bridge.app.config_file import ConfigError, ConfigFile
from bridge.texts.operating import phrase
from bridge.texts.phrases import translate

# Base64 makes them a third larger, and the text needs room too.
_LARGEST_FILES = LARGEST_REQUEST * 5 // 8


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
            raise failure(error, 2) from None
        except AdminError as error:
            raise failure(error, error.exit_code) from None


@click.group(cls=_Main, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="dingbridge")
def main() -> None:
    """Connects DingTalk, Feishu and WeCom robots to AI agents."""


main.add_command(backup)
main.add_command(export)
main.add_command(migrate)
main.add_command(pairing)
main.add_command(restore)
main.add_command(usage)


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
        if not loaded.general.database:  # A node checks its own each time that it joins.
            refuse_mismatched_state(loaded.general.state_dir)
        runtime.run(loaded)
    except StoreError as error:
        raise failure(error) from None


@main.group()
def channel() -> None:
    """Look at the running bridge, or reload its config."""


@channel.command()
@config_option
@json_option
def status(config: Path, as_json: bool) -> None:
    """Show connections, queues and agents. Exits 1 unless all is well."""
    language = ConfigFile(config).language()
    try:
        report = ask_bridge(config, "status", 10)
    except ConfigError as error:
        raise failure(translate(language, error), 2) from None
    except AdminError as error:
        if as_json:
            show({"healthy": False, "problems": [str(error)]}, as_json, str)
        why = phrase("status.not_running" if isinstance(error, NotRunning) else "status.no_answer", error=error)
        raise failure(translate(language, why), error.exit_code) from None
    show(report, as_json, partial(display.status_text, language))
    sys.exit(0 if report["healthy"] else 1)


@channel.command()
@click.argument("name", required=False)
@config_option
@json_option
def reload(name: str | None, config: Path, as_json: bool) -> None:
    """Apply what changed in the config, or only in channel NAME. A bad config changes nothing."""
    report = ask_bridge(config, "reload", 300, channel=name)
    show(report, as_json, display.reload_text)
    sys.exit(1 if report["failures"] else 0)


@main.command()
@click.argument("target", metavar="[MESSAGE_ID | REFERENCE]", required=False)
@click.option("--last", is_flag=True, help="The latest message.")
@config_option
@json_option
def trace(target: str | None, last: bool, config: Path, as_json: bool) -> None:
    """Show what happened to a message. Works while the bridge is stopped, too."""
    from bridge.store.trace import trace as timeline

    if last == (target is not None):
        raise click.UsageError("Give a message id, a reference such as T42, or --last.")
    if not (report := read_state(config, lambda db: timeline(db, target))):
        raise failure("no such message was received; `dingbridge channel status` lists the times with no connection")
    show(report, as_json, display.trace_text)


@main.command()
@click.argument("text", default="")
@click.option("--user", metavar="ID", help="Send to this user.")
@click.option("--group", metavar="ID|NAME", help="Send to this group, by its id or the name that it was paired under.")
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
            raise failure(f"the files are over {_LARGEST_FILES // 1_000_000} MB together", 2)
        encoded.append({"name": Path(file.name).name, "base64": b64encode(content).decode()})
    text = sys.stdin.buffer.read().decode("utf-8-sig", "replace") if text == "-" else text
    result = ask_bridge(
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
        show(result, as_json, lambda _: "Sent.")
    if result["state"] != "sent":
        raise failure(result["error"])


@main.command()
@config_option
@json_option
def console(config: Path, as_json: bool) -> None:
    """Print a one-time login link for the web console."""
    show(ask_bridge(config, "console"), as_json, lambda report: str(report["url"]))


@main.command()
@config_option
@json_option
def doctor(config: Path, as_json: bool) -> None:
    """Try each link, from the config to the model, and give the fix. Costs up to four turns per agent."""
    import asyncio
    from dataclasses import asdict

    from bridge.app.cli.doctor import diagnose
    from bridge.app.config import load_config
    from bridge.app.logs import LevelFilter, configure_logging
    from bridge.channel.reports import Check

    checks, language = [], ConfigFile(config).language()

    def report(subject: str, check: Check) -> None:
        checks.append({"subject": subject, **asdict(check)})
        if not as_json:
            click.echo(display.check_text(language, checks[-1]))

    configure_logging(LevelFilter("critical"))
    exit_code = 2
    try:
        asyncio.run(diagnose(load_config(config), report))
        exit_code = int(any(check["outcome"] == "fail" for check in checks))
    except ConfigError as error:
        report("config", Check(phrase("check.file"), "fail", phrase("doctor.bad_config", error=error)))
    if as_json:
        show({"healthy": exit_code == 0, "checks": checks}, as_json, str)
    sys.exit(exit_code)
