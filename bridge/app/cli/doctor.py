"""`dingbridge doctor`: tries each link and gives the fix."""

import asyncio
import os
import shutil
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path

from bridge.app.cli.agent_checks import check_agent
from bridge.app.config import Config
from bridge.app.plugins import plugins
from bridge.app.upkeep import DISK_LOW
from bridge.channel.reports import Check
from bridge.settings import MB
from bridge.store.database import FILE_NAME, StoreError, read_once

Report = Callable[[str, Check], None]


async def diagnose(config: Config, report: Report) -> None:
    report("config", Check("file", "ok", str(config.file.path)))
    dotenv = config.file.dotenv
    if dotenv.exists() and dotenv.stat().st_mode & stat.S_IROTH:
        report("config", Check(".env", "warn", "every account on this machine can read it", f"chmod 600 {dotenv}"))
    report("state", await asyncio.to_thread(_check_state, config.general.state_dir))
    for name, channel in config.channels.items():
        if not (channel.allow_users or channel.admins):
            fix = "List staff ids in allow_users, or write to the robot and run `dingbridge pairing approve CODE`."
            report(f"channels.{name}", Check("access", "warn", "the config admits nobody", fix))
        for check in await plugins("channels")[channel.type].load().diagnose(channel):
            report(f"channels.{name}", check)
    for name in config.agents:
        async for check in check_agent(config, name):
            report(f"agents.{name}", check)


def _check_state(state_dir: Path) -> Check:
    existing = next(folder for folder in (state_dir, *state_dir.parents) if os.path.lexists(folder))
    try:
        tempfile.TemporaryFile(dir=existing).close()
        if (state_dir / FILE_NAME).exists():
            read_once(state_dir, lambda db: None)
    except OSError as error:
        return Check(
            "folder", "fail", f"{existing}: {error.strerror}", "Set state_dir to a folder that this account owns."
        )
    except StoreError as error:
        return Check("folder", "fail", str(error), "Upgrade dingbridge, or restore the folder from a backup.")
    free = shutil.disk_usage(existing).free
    if free < DISK_LOW:
        return Check("folder", "warn", f"only {free // MB} MB free", "Free some space, or set retention_days.")
    return Check("folder", "ok", f"{state_dir} is writable, with {free // MB} MB free")
