"""`dingbridge init`. `dingbridge --help` loads this module, so it imports little."""

import os
import shlex
import shutil
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import click

from bridge.agents.presets import PRESETS, UNCONFIRMED, Preset
from bridge.app.config_file import DEFAULT_LANGUAGE, locale_language
from bridge.app.plugins import plugins
from bridge.app.setup.account import AccountSetup
from bridge.app.setup.command_line import agent_command
from bridge.app.setup.files import NewConfig
from bridge.model import Language
from bridge.texts.operating import phrase
from bridge.texts.phrases import translate

_LANGUAGES = click.Choice(["zh", "en"])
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
@click.option("--language", type=_LANGUAGES, help=f"Of the bot and of these commands.  [default: {DEFAULT_LANGUAGE}]")
def init(language: Language | None, **options: Any) -> None:
    """Write a first config and a private .env. Overwrites nothing.

    Unless the options say how to get the robot's credentials, it asks.
    """
    language = language or _choose_language()
    try:
        _write_config(language, **options)
    except click.ClickException as error:
        error.message = translate(language, error.message)  # type: ignore[misc]  # A new one would lose its option.
        raise


def _choose_language() -> Language:
    """The locale only suggests an answer: many servers are set to English where everyone chats in Chinese."""
    if click.get_current_context().args or not sys.stdin.isatty():
        return DEFAULT_LANGUAGE
    suggested = locale_language()
    return cast(Language, _ask(suggested, "语言 / Language", type=_LANGUAGES, default=suggested))


def _write_config(
    language: Language,
    platform: str | None,
    config: Path,
    agent: str | None,
    command: tuple[str, ...] | None,
    cwd: Path | None,
    allow_user: tuple[str, ...],
    allow_group: tuple[str, ...],
    admin: tuple[str, ...],
) -> None:
    ask = partial(_ask, language)
    if agent and command:
        raise click.UsageError(phrase("init.agent_or_command"))
    config = config.expanduser().parent.resolve() / config.name
    for path in (config, config.with_name(".env")):
        if path.exists() or path.is_symlink():
            raise click.ClickException(phrase("init.exists", path=path))
    words = click.get_current_context().args
    if not platform and not words:
        platform = ask(phrase("init.ask_platform"), type=click.Choice(list(_PLATFORMS)), default=_USUAL_PLATFORM)
    platform = platform or _USUAL_PLATFORM
    values = _account_command(platform).make_context("dingbridge init", words).params
    account: AccountSetup = _PLATFORMS[platform].load()(ask, **values)
    if account.is_interactive:
        agent = agent or (
            None if command else ask(phrase("init.ask_agent"), type=click.Choice(list(PRESETS)), default="qwen")
        )
        admin = admin or tuple(ask(phrase("init.ask_admin"), default="", show_default=False).split())
    new = NewConfig(
        config,
        workspace=(cwd or config.with_name("workspace")).expanduser().resolve(),
        preset=Preset(command, caveat=UNCONFIRMED) if command else PRESETS[agent or "qwen"],
        language=language,
        people={"allow_users": allow_user, "allow_groups": allow_group, "admins": admin},
        channel_type=platform,
    )
    if new.exposes_secrets:
        raise click.UsageError(phrase("init.cwd_holds_secrets"))
    try:
        for folder in (config.parent, new.workspace):
            folder.mkdir(parents=True, exist_ok=True)
        credentials = account.obtain(partial(_show_qr, language, account.platform))
        if credentials.owner and not admin:
            new = replace(new, people=new.people | {"admins": (credentials.owner,)})
        secrets = {account.secret_variable: credentials.secret}
        new.write(account.channel_keys(credentials), secrets)
    except OSError as error:
        raise click.ClickException(
            phrase("init.cannot_write", path=error.filename or config, error=error.strerror)
        ) from None
    _tell_next_steps(new, secrets)
    from bridge.workspaces.checks import sandbox_warning

    if warning := sandbox_warning():
        _tell(language, warning)


def _tell(language: Language, text: str) -> None:
    click.echo(translate(language, text))


def _ask(language: Language, question: str, **options: object) -> str:
    try:
        return str(click.prompt(translate(language, question), **options)).strip()  # type: ignore[call-overload]
    except click.Abort:
        raise click.UsageError(phrase("init.no_answer")) from None


def _show_qr(language: Language, platform: str, address: str) -> None:
    import segno

    segno.make(address, micro=False).terminal(compact=True)
    _tell(language, phrase("init.scan", platform=platform, address=address))


def _tell_next_steps(new: NewConfig, secrets: dict[str, str]) -> None:
    config, preset, tell = new.config, new.preset, partial(_tell, new.language)
    tell(phrase("init.wrote", config=config, dotenv=new.env_file))
    for name, secret in secrets.items():
        if os.environ.get(name, "") not in ("", secret):
            tell(phrase("init.other_secret", name=name))
    if not shutil.which(preset.command[0]):
        tell(phrase("init.not_on_path", program=preset.command[0]))
    if preset.caveat:
        tell(preset.caveat)
    option = f"--config {shlex.quote(str(config))}"
    tell(phrase("init.next", option=option))
    if new.people["admins"]:
        return
    if new.people["allow_users"]:
        tell(phrase("init.add_admin"))
    else:
        tell(phrase("init.admit_yourself", option=option))
