"""`dingbridge init`. `dingbridge --help` loads this module, so it imports little."""

import os
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import click

from bridge.agents.presets import PRESETS, UNCONFIRMED, Preset
from bridge.app.plugins import plugins
from bridge.app.setup.account import AccountSetup
from bridge.app.setup.command_line import agent_command
from bridge.app.setup.files import NewConfig

_ADMIN_QUESTION = "User id of an admin, who gets the alerts (leave it empty if you do not know it)"

_PLATFORMS = plugins("setup")
_USUAL_PLATFORM = next(iter(_PLATFORMS))


def _account_command(platform: str) -> click.Command:
    """Reads the options that `init` itself does not know. Platforms may use the same names."""
    return click.Command(platform, params=list(_PLATFORMS[platform].load().options), add_help_option=False)


class _InitCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_options(ctx, formatter)
        for platform in _PLATFORMS:
            records = [option.get_help_record(ctx) for option in _account_command(platform).params]
            with formatter.section(f"Options with --platform {platform}"):
                formatter.write_dl([record for record in records if record])


@click.command(cls=_InitCommand, context_settings={"ignore_unknown_options": True, "allow_extra_args": True})
@click.option("--platform", type=click.Choice(list(_PLATFORMS)), help=f"[default: {_USUAL_PLATFORM}]")
@click.option(
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    default="config.toml",
    envvar="DINGBRIDGE_CONFIG",
    help="The file to write. A private .env goes beside it.",
)
@click.option("--agent", type=click.Choice(list(PRESETS)), help="The agent to start.  [default: qwen]")
@click.option("--command", callback=agent_command, help="The command line of any other ACP agent.")
@click.option(
    "--cwd",
    type=click.Path(file_okay=False, path_type=Path),
    help="The project that the agent works on.  [default: workspace, beside the config]",
)
@click.option("--allow-user", multiple=True, help='A user id to admit, or "*" for the organisation. Repeatable.')
@click.option("--allow-group", multiple=True, help="A group's conversation id to admit. Repeatable.")
@click.option("--admin", multiple=True, help="The user id of an admin. Repeatable.")
@click.option("--language", type=click.Choice(["zh", "en"]), default="zh", help="Of what the bot says.")
def init(
    platform: str | None,
    config: Path,
    agent: str | None,
    command: tuple[str, ...] | None,
    cwd: Path | None,
    allow_user: tuple[str, ...],
    allow_group: tuple[str, ...],
    admin: tuple[str, ...],
    language: str,
) -> None:
    """Write a first config and a private .env. Overwrites nothing.

    Unless the options say how to get the robot's credentials, it asks.
    """
    if agent and command:
        raise click.UsageError("Give --agent or --command, not both.")
    config = config.expanduser().parent.resolve() / config.name
    for path in (config, config.with_name(".env")):
        if path.exists() or path.is_symlink():
            raise click.ClickException(f"{path} exists already. Move it away, or choose another folder with --config.")
    words = click.get_current_context().args
    if not platform and not words:
        platform = _ask("Platform", type=click.Choice(list(_PLATFORMS)), default=_USUAL_PLATFORM)
    platform = platform or _USUAL_PLATFORM
    values = _account_command(platform).make_context("dingbridge init", words).params
    account: AccountSetup = _PLATFORMS[platform].load()(_ask, **values)
    if account.is_interactive:
        agent = agent or (None if command else _ask("Agent", type=click.Choice(list(PRESETS)), default="qwen"))
        admin = admin or tuple(_ask(_ADMIN_QUESTION, default="", show_default=False).split())
    new = NewConfig(
        config,
        workspace=(cwd or config.with_name("workspace")).expanduser().resolve(),
        preset=Preset(command, caveat=UNCONFIRMED) if command else PRESETS[agent or "qwen"],
        language=language,
        people={"allow_users": allow_user, "allow_groups": allow_group, "admins": admin},
        channel_type=platform,
    )
    if new.exposes_secrets:
        raise click.UsageError("--cwd would hold the .env or the state, for the agent to read. Choose another folder.")
    try:
        for folder in (config.parent, new.workspace):
            folder.mkdir(parents=True, exist_ok=True)
        credentials = account.obtain(_show_qr)
        if credentials.owner and not admin:
            new = replace(new, people=new.people | {"admins": (credentials.owner,)})
        secrets = {account.secret_variable: credentials.secret}
        new.write(account.channel_keys(credentials), secrets)
    except OSError as error:
        raise click.ClickException(f"Cannot write {error.filename or config}: {error.strerror}") from None
    _tell_next_steps(new, secrets)
    from bridge.workspaces.checks import sandbox_warning

    if warning := sandbox_warning():
        click.echo(warning)


def _ask(question: str, **options: object) -> str:
    try:
        return str(click.prompt(question, **options)).strip()  # type: ignore[call-overload]
    except click.Abort:
        raise click.UsageError("No answer. In a script, give the credentials as options; see --help.") from None


def _show_qr(address: str) -> None:
    import segno

    segno.make(address, micro=False).terminal(compact=True)


def _tell_next_steps(new: NewConfig, secrets: dict[str, str]) -> None:
    config, preset = new.config, new.preset
    click.echo(f"Wrote {config} and {new.env_file}.")
    for name, secret in secrets.items():
        if os.environ.get(name, "") not in ("", secret):
            click.echo(f"The environment holds another secret, which would override that one: unset {name}")
    if not shutil.which(preset.command[0]):
        click.echo(f"{preset.command[0]} is not on PATH yet: install it and log in.")
    if preset.caveat:
        click.echo(preset.caveat)
    option = f"--config {shlex.quote(str(config))}"
    click.echo(f"Next:\n  dingbridge doctor {option}\n  dingbridge run {option}")
    if new.people["admins"]:
        return
    if new.people["allow_users"]:
        click.echo("Alerts go to admins, and there is none yet. Send the robot /whoami, and add your id to `admins`.")
    else:
        click.echo("Then message the robot, and admit yourself as the admin, who gets the alerts:")
        click.echo(f"  dingbridge pairing approve CODE --admin {option}")
