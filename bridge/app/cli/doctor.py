"""`dingbridge doctor`: tries each link and gives the fix."""

import asyncio
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from bridge.app.backups.layout import Storage, refuse_mismatched_state
from bridge.app.cli.agent_checks import check_agent
from bridge.app.config import Config
from bridge.app.plugins import plugins
from bridge.app.status import DISK_LOW
from bridge.app.workspace_options import refuse_writable_projects
from bridge.channel.reports import Check
from bridge.model import StoreError
from bridge.settings import MB, ChannelSettings, DaemonSettings
from bridge.store.pairings import Pairing, grants
from bridge.store.sqlite import MIGRATIONS, format_of, reading
from bridge.store.sqlite_inspection import has_database, verify
from bridge.texts.operating import phrase

OnCheck = Callable[[str, Check], None]


async def diagnose(config: Config, report: OnCheck) -> None:
    refuse_writable_projects(config)
    report("config", Check(phrase("check.file"), "ok", str(config.file.path)))
    dotenv = config.file.dotenv
    if dotenv.exists() and dotenv.stat().st_mode & stat.S_IROTH:
        report("config", Check(".env", "warn", phrase("doctor.open_dotenv"), f"chmod 600 {dotenv}"))
    storage = Storage.of(config.file)
    for key, folder in (("state_dir", storage.state_dir), ("shared_dir", config.general.shared_dir)):
        if folder:
            report("state", await asyncio.to_thread(_check_folder, key, folder))
    checks, granted = await asyncio.to_thread(_check_database, storage, config.general.node_name)
    for check in checks:
        report("state", check)
    for name, channel in config.channels.items():
        paired = {grant.kind for grant in granted if grant.channel == name}
        for check in _check_people(channel, paired, has_webhook=bool(config.general.alert_webhook)):
            report(f"channels.{name}", check)
        for check in await plugins("channels")[channel.type].load().diagnose(channel):
            report(f"channels.{name}", check)
    for name, agent in config.agents.items():
        for check in _check_daemon(config, name, granted) if isinstance(agent, DaemonSettings) else ():
            report(f"agents.{name}", check)
        async for check in check_agent(config, name):
            report(f"agents.{name}", check)


def _check_daemon(config: Config, name: str, granted: list[Pairing]) -> Iterator[Check]:
    if _admits_several_people(config, name, granted):
        detail = phrase("people.one_trust_group")
        fix = phrase("people.use_acp")
        yield Check(phrase("check.apart"), "warn", detail, fix)


def _admits_several_people(config: Config, agent: str, granted: list[Pairing]) -> bool:
    channels = {name: channel for name, channel in config.channels.items() if agent in channel.all_agents}
    grants = [grant for grant in granted if grant.channel in channels]
    people = {grant.subject for grant in grants if grant.kind == "user"}
    for channel in channels.values():
        people.update(channel.allow_users, channel.admins)
    has_open_group = any(group.members for channel in channels.values() for group in channel.groups.values())
    return len(people) > 1 or "*" in people or has_open_group or any(grant.kind == "members" for grant in grants)


def _check_people(channel: ChannelSettings, paired: set[str], *, has_webhook: bool) -> Iterator[Check]:
    """`paired` holds the kinds of pairing that the channel has granted."""
    if not (channel.allow_users or channel.admins or "user" in paired):
        fix = phrase("people.admit")
        yield Check(phrase("check.access"), "warn", phrase("people.nobody"), fix)
    if channel.identity and not (channel.admins or "admin" in paired):
        detail = phrase("people.only_webhook" if has_webhook else "people.no_admin")
        yield Check(phrase("check.admins"), "warn", detail, phrase("people.make_an_admin"))


def _check_database(storage: Storage, node: str) -> tuple[list[Check], list[Pairing]]:
    if not storage.database:
        check, granted = _check_sqlite(storage.state_dir)
        return [check], granted
    try:
        from bridge.app.cli.database_checks import check_postgres
    except StoreError as no_driver:
        return [Check(phrase("check.database"), "fail", no_driver.args[0])], []
    return check_postgres(storage.database, storage, node)


def _check_sqlite(state_dir: Path) -> tuple[Check, list[Pairing]]:
    try:
        refuse_mismatched_state(state_dir)
        if not has_database(state_dir):
            return Check(phrase("check.database"), "ok", phrase("doctor.no_database")), []
        with reading(state_dir) as db:
            verify(db)
            detail = phrase("doctor.older_database" if format_of(db) < len(MIGRATIONS) else "doctor.sound_database")
            return Check(phrase("check.database"), "ok", detail), grants(db) if format_of(db) else []
    except (StoreError, OSError) as error:
        return Check(phrase("check.database"), "fail", str(error), phrase("doctor.see_backups")), []


def _check_folder(key: str, folder: Path) -> Check:
    existing = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        return Check(
            phrase("check.folder"), "fail", f"{existing}: {error.strerror}", phrase("doctor.own_folder", setting=key)
        )
    free = shutil.disk_usage(existing).free
    if free < DISK_LOW:
        return Check(
            phrase("check.folder"),
            "warn",
            phrase("doctor.little_space", megabytes=free // MB),
            phrase("doctor.free_space"),
        )
    return Check(phrase("check.folder"), "ok", phrase("doctor.writable", folder=folder, megabytes=free // MB))
