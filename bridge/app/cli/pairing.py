"""`dingbridge pairing`."""

import sys
from pathlib import Path

import click

from bridge.app.admin_client import AdminError, NotRunning
from bridge.app.cli import display
from bridge.app.cli.common import ask_bridge, config_option, failure, json_option, read_state, show
from bridge.app.cli.display import Report


@click.group()
def pairing() -> None:
    """Admit users and groups by the code that they were given."""


@pairing.command("list")
@config_option
@json_option
def list_pairings(config: Path, as_json: bool) -> None:
    """Show open requests and grants. Works while the bridge is stopped, too."""
    try:
        pairings = ask_bridge(config, "pairing.list")
    except NotRunning:
        from dataclasses import asdict

        from bridge.store.pairings import all_pairings

        pairings = [asdict(each) for each in read_state(config, all_pairings) if each.is_live]
    show(pairings, as_json, display.pairings_text)


@pairing.command()
@click.argument("codes", metavar="CODE...", nargs=-1, required=True)
@click.option("--admin", is_flag=True, help="Make each user an admin too. CODE may then be the id of someone paired.")
@click.option("--members", is_flag=True, help="Let everyone in each group use the bot there. CODE may then be its id.")
@config_option
@json_option
def approve(codes: tuple[str, ...], admin: bool, members: bool, config: Path, as_json: bool) -> None:
    """Admit whoever was given each CODE. A code that fails does not stop the others."""
    may_ask = not as_json and sys.stdin.isatty() and sys.stdout.isatty()
    groups = [each for each in ask_bridge(config, "pairing.list") if each["kind"] == "group"]
    granted: list[Report] = []
    problems = []
    for code in dict.fromkeys(code.strip() for code in codes):
        group = next((each for each in groups if each["code"] == code.upper() or each["subject"] == code), None)
        with_members = bool(group and (members or (not group["approved_at"] and _offer_members(group, may_ask))))
        try:
            granted += ask_bridge(config, "pairing.approve", code=code, admin=admin and not group, members=with_members)
        except AdminError as error:
            problems.append(f"{code}: {error}")
    if granted:
        show(granted, as_json, display.pairings_text)
    if not admin and (user := next((each for each in granted if each["kind"] == "user"), None)):
        _offer_admin(config, user, may_ask)
    for problem in problems:
        failure(problem).show()
    sys.exit(1 if problems else 0)


def _name(request: Report) -> str:
    return display.printable(request["label"] or request["subject"])


def _offer_members(group: Report, may_ask: bool) -> bool:
    offer = f"everyone of your organisation in {_name(group)} use the bot there"
    if not may_ask:
        click.echo(f"To let {offer}: dingbridge pairing approve {group['code']} --members", err=True)
    return may_ask and click.confirm(f"Let {offer}, with no code of their own?")


def _offer_admin(config: Path, user: Report, may_ask: bool) -> None:
    if not display.lacks_admin(ask_bridge(config, "status", 10)["channels"].get(user["channel"], {})):
        return
    click.echo(f"{user['channel']} has no admin. Admins get alerts, and may stop or approve anyone's turn.", err=True)
    if not may_ask:
        click.echo(f"To make {_name(user)} one: dingbridge pairing approve {user['code']} --admin", err=True)
    elif click.confirm(f"Make {_name(user)} an admin?"):
        click.echo(display.pairings_text(ask_bridge(config, "pairing.approve", code=user["code"], admin=True)))


@pairing.command()
@click.argument("subject", metavar="ID")
@click.option("--channel", "channel_name", help="Only on this channel.")
@config_option
@json_option
def revoke(subject: str, channel_name: str | None, config: Path, as_json: bool) -> None:
    """Withdraw the grant or request of the user or group ID."""
    revoked = ask_bridge(config, "pairing.revoke", subject=subject, channel=channel_name)
    show(revoked, as_json, display.revoked_text)
