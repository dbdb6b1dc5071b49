"""`dingbridge init`. Every command loads this module, so it imports the network on use."""

import os
import re
import shlex
import shutil
from pathlib import Path

import click

from adapters.dingtalk.setup.command_line import agent_command
from adapters.dingtalk.setup.files import SECRET_VARIABLE, Plan
from adapters.dingtalk.setup.presets import PRESETS, UNCONFIRMED, Preset

_ADMIN_QUESTION = "Staff id of an admin, who gets the alerts (leave it empty if you do not know it)"


def _credential(value: str) -> str:
    """Also keeps out what `.env` or the config would read as syntax."""
    if not re.fullmatch(r"[\w+/=.~:@#%&*!-]+", value := value.strip(), re.ASCII):
        raise click.BadParameter("that is not a DingTalk credential; copy it again from 凭证与基础信息")
    return value


def _base_url(context: click.Context, option: click.Parameter, url: str | None) -> str | None:
    if url is not None and not re.fullmatch(r"https?://[^\s/]+\S*", url):
        raise click.BadParameter("must start with http:// or https://")
    return url and url.rstrip("/")


@click.command()
@click.option(
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    default="config.toml",
    envvar="DINGBRIDGE_CONFIG",
    help="The file to write. A private .env goes beside it.",
)
@click.option("--qr", is_flag=True, help="Create the DingTalk app by scanning a QR code.")
@click.option("--client-id", help="The Client ID of an app that exists.")
@click.option("--client-secret", envvar=SECRET_VARIABLE, show_envvar=True, help="Its Client Secret.")
@click.option("--agent", type=click.Choice(list(PRESETS)), help="The agent to start.  [default: qwen]")
@click.option("--command", callback=agent_command, help="The command line of any other ACP agent.")
@click.option(
    "--cwd",
    type=click.Path(file_okay=False, path_type=Path),
    help="The agent's workspace.  [default: workspace, beside the config]",
)
@click.option("--allow-user", multiple=True, help='A staff id to admit, or "*" for the organisation. Repeatable.')
@click.option("--allow-group", multiple=True, help="A group's conversation id to admit. Repeatable.")
@click.option("--admin", multiple=True, help="The staff id of an admin. Repeatable.")
@click.option("--language", type=click.Choice(["zh", "en"]), default="zh", help="Of what the bot says.")
@click.option("--api-url", callback=_base_url, help="In place of https://api.dingtalk.com.")
@click.option("--oapi-url", callback=_base_url, help="In place of https://oapi.dingtalk.com.")
def init(
    config: Path,
    qr: bool,
    client_id: str | None,
    client_secret: str | None,
    agent: str | None,
    command: tuple[str, ...] | None,
    cwd: Path | None,
    allow_user: tuple[str, ...],
    allow_group: tuple[str, ...],
    admin: tuple[str, ...],
    language: str,
    api_url: str | None,
    oapi_url: str | None,
) -> None:
    """Write a first config and a private .env. Overwrites nothing.

    With neither --qr nor --client-id, it asks.
    """
    if qr and client_id:
        raise click.UsageError("Give --qr or --client-id, not both.")
    if agent and command:
        raise click.UsageError("Give --agent or --command, not both.")
    config = config.expanduser().parent.resolve() / config.name
    for path in (config, config.with_name(".env")):
        if path.exists() or path.is_symlink():
            raise click.ClickException(f"{path} exists already. Move it away, or choose another folder with --config.")
    if not (qr or client_id):
        client_id = _ask("Client ID (leave it empty to create an app by QR code)", default="", show_default=False)
        agent = agent or (None if command else _ask("Agent", type=click.Choice(list(PRESETS)), default="qwen"))
        admin = admin or tuple(_ask(_ADMIN_QUESTION, default="", show_default=False).split())
    plan = Plan(
        config,
        workspace=(cwd or config.with_name("workspace")).expanduser().resolve(),
        preset=Preset(command, caveat=UNCONFIRMED) if command else PRESETS[agent or "qwen"],
        language=language,
        people={"allow_users": allow_user, "allow_groups": allow_group, "admins": admin},
        urls={key: url for key, url in (("api_url", api_url), ("oapi_url", oapi_url)) if url},
    )
    if plan.exposes_secrets:
        raise click.UsageError("--cwd would hold the .env or the state, for the agent to read. Choose another folder.")
    pasted = client_id and (
        _credential(client_id),
        _credential(client_secret or _ask("Client Secret", hide_input=True)),
    )
    try:
        for folder in (config.parent, plan.workspace):
            folder.mkdir(parents=True, exist_ok=True)
        client_id, secret = pasted or _register(oapi_url)
        plan.write(client_id, secret)
    except OSError as error:
        raise click.ClickException(f"Cannot write {error.filename or config}: {error.strerror}") from None
    _tell_next_steps(plan, secret)


def _ask(question: str, **options: object) -> str:
    try:
        return str(click.prompt(question, **options)).strip()  # type: ignore[call-overload]
    except click.Abort:
        raise click.UsageError("No answer. In a script, give --qr, or --client-id and --client-secret.") from None


def _register(oapi_url: str | None) -> tuple[str, str]:
    import asyncio

    import segno

    from adapters.dingtalk.settings import OAPI_URL
    from adapters.dingtalk.setup.registration import RegistrationError, register

    def show(address: str) -> None:
        segno.make(address, micro=False).terminal(compact=True)
        click.echo(f"Scan this with DingTalk, or open {address}\nWaiting…")

    try:
        return asyncio.run(register(oapi_url or OAPI_URL, show))
    except RegistrationError as error:
        advice = "Try again, or create the app in the developer console and give --client-id."
        raise click.ClickException(f"{error}. {advice}") from None


def _tell_next_steps(plan: Plan, secret: str) -> None:
    config, preset = plan.config, plan.preset
    click.echo(f"Wrote {config} and {plan.env_file}.")
    if os.environ.get(SECRET_VARIABLE, "") not in ("", secret):
        click.echo(f"The environment holds another secret, which would override that one: unset {SECRET_VARIABLE}")
    if not shutil.which(preset.command[0]):
        click.echo(f"{preset.command[0]} is not on PATH yet: install it and log in.")
    if preset.caveat:
        click.echo(preset.caveat)
    option = f"--config {shlex.quote(str(config))}"
    click.echo(f"Next:\n  dingbridge doctor {option}\n  dingbridge run {option}")
    if plan.people["admins"]:
        return
    if plan.people["allow_users"]:
        click.echo("Alerts go to admins, and there is none yet. Send the robot /whoami, and add your id to `admins`.")
    else:
        click.echo("Then message the robot, and admit yourself as the admin, who gets the alerts:")
        click.echo(f"  dingbridge pairing approve CODE --admin {option}")
