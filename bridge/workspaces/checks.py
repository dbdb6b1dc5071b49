"""Finds out whether a sandbox can be made here, and whether it hides what it should."""

import asyncio
import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice
from pathlib import Path

from bridge.workspaces.errors import Reason, WorkspaceError
from bridge.workspaces.files import remove
from bridge.workspaces.launching import launch_in
from bridge.workspaces.layout import Layout
from bridge.workspaces.options import Options
from bridge.workspaces.running import Launch, run
from bridge.workspaces.sandbox import View, bubblewrap, exists

_TIMEOUT = 30
_FILES_TRIED_IN_A_FOLDER = 50
_TRY_EACH = 'for path; do if [ -S "$path" ] || [ -n "$(od -N1 -An < "$path")" ]; then printf "%s\\0" "$path"; fi; done'


class Cause(StrEnum):
    NOT_LINUX = "not_linux"
    NO_BWRAP = "no_bwrap"
    CONTAINER = "container"
    APPARMOR = "apparmor"
    NAMESPACES_OFF = "namespaces_off"
    REFUSED = "refused"


_FIXES = {
    Cause.NOT_LINUX: "The sandbox needs Linux. Run dingbridge on Linux or in a Linux virtual machine.",
    Cause.NO_BWRAP: "Install bubblewrap: `apt-get install bubblewrap` or `dnf install bubblewrap`.",
    Cause.CONTAINER: (
        "This container may not make namespaces. Start it with `--security-opt seccomp=unconfined "
        "--security-opt apparmor=unconfined --security-opt systempaths=unconfined`."
    ),
    Cause.APPARMOR: (
        "AppArmor keeps bwrap from making user namespaces. Write `abi <abi/4.0>, profile bwrap /usr/bin/bwrap "
        "flags=(unconfined) { userns, }` to /etc/apparmor.d/bwrap, and run `systemctl reload apparmor`."
    ),
    Cause.NAMESPACES_OFF: (
        "User namespaces are switched off. Set `user.max_user_namespaces=15000` with sysctl, "
        "and `kernel.unprivileged_userns_clone=1` where it exists."
    ),
    Cause.REFUSED: (
        "The system refused bwrap. Under systemd, remove RestrictNamespaces, ProtectKernelTunables, "
        "ProtectKernelLogs, ProtectProc and SystemCallFilter from the unit."
    ),
}


@dataclass(frozen=True, slots=True)
class SandboxProblem:
    """`detail` is the cause in words, mostly bwrap's own."""

    cause: Cause
    detail: str

    @property
    def fix(self) -> str:
        return f"{_FIXES[self.cause]} Or set `sandbox = false`, which lets the agent read all that this account can."

    @property
    def summary(self) -> str:
        return f"no sandbox can be made here ({' '.join(self.detail.split())})"


def sandbox_warning() -> str:
    """For a command with no event loop: what is wrong and the fix, or nothing if a sandbox can be made."""
    found = asyncio.run(problem())
    return f"`dingbridge run` will not start, since {found.summary}. {found.fix}" if found else ""


async def problem() -> SandboxProblem | None:
    """Makes one sandbox, and says why if it cannot."""
    if not sys.platform.startswith("linux"):
        return SandboxProblem(Cause.NOT_LINUX, "this is not Linux")
    if not await asyncio.to_thread(shutil.which, "bwrap"):
        return SandboxProblem(Cause.NO_BWRAP, "bwrap is not installed")
    command = (*await asyncio.to_thread(bubblewrap, View()), "/bin/sh", "-c", ":")
    done = await run(Launch(command, Path("/"), {}), timeout=_TIMEOUT)
    if done.code == 0:
        return None
    return SandboxProblem(await asyncio.to_thread(likely_cause), done.errors or "bwrap failed")


def likely_cause(machine: Path = Path("/")) -> Cause:
    def setting(name: str) -> str:
        with suppress(OSError):
            return (machine / "proc/sys" / name).read_text().strip()
        return ""

    if "0" in (setting("user/max_user_namespaces"), setting("kernel/unprivileged_userns_clone")):
        return Cause.NAMESPACES_OFF
    if exists(machine / ".dockerenv") or exists(machine / "run/.containerenv"):
        return Cause.CONTAINER
    return Cause.APPARMOR if setting("kernel/apparmor_restrict_unprivileged_userns") == "1" else Cause.REFUSED


async def readable_inside(root: Path, options: Options, private: Iterable[Path]) -> list[Path]:
    """Tries to read each path, and a colleague's file, from the sandbox that this agent gets. Returns those it could.

    For a folder, the files directly in it are tried. A socket counts if it can be seen.
    """
    real = await asyncio.to_thread(root.resolve)
    ours, colleague = (Layout(real, f".check-{secrets.token_hex(4)}") for _ in range(2))
    try:
        launch, control = await asyncio.to_thread(_prepare_check, ours, colleague, options, private)
        done = await run(launch, timeout=_TIMEOUT)
    finally:
        for layout in (ours, colleague):
            await asyncio.to_thread(remove, layout.folder)
    read = [Path(os.fsdecode(name)) for name in done.output.split(b"\0")[:-1]]
    # If the sandbox's own file could not be read either, the other failures prove nothing.
    if control not in read:
        raise WorkspaceError(Reason.NO_SANDBOX, done.errors)
    return [path for path in read if path != control]


def _prepare_check(ours: Layout, colleague: Layout, options: Options, private: Iterable[Path]) -> tuple[Launch, Path]:
    ours.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    for layout in (ours, colleague):
        for folder in (layout.work, layout.home, layout.tools, layout.attachments):
            folder.mkdir(parents=True)
        (layout.home / "note").write_text("private")
    paths = (ours.home / "note", colleague.home / "note", *_files_of(private))
    command = ("/bin/sh", "-c", _TRY_EACH, "sh", *map(str, paths))
    return launch_in(ours, options, ours.home, command, alone=True), paths[0]


def _files_of(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        with suppress(OSError):
            if path.is_dir():
                found = (each for each in path.iterdir() if each.is_file() or each.is_socket())
                yield from islice(found, _FILES_TRIED_IN_A_FOLDER)
            else:
                yield path
