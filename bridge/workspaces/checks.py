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

from bridge.agents.protocol import Launch
from bridge.texts.operating import phrase
from bridge.workspaces.errors import Reason, WorkspaceError
from bridge.workspaces.files import remove
from bridge.workspaces.launching import launch_in
from bridge.workspaces.layout import Layout
from bridge.workspaces.options import Options
from bridge.workspaces.running import run
from bridge.workspaces.sandbox import SandboxView, bubblewrap, exists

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


@dataclass(frozen=True, slots=True)
class SandboxProblem:
    """`detail` is the cause in words, mostly bwrap's own."""

    cause: Cause
    detail: str

    @property
    def fix(self) -> str:
        return phrase("sandbox.or_turn_off", fix=phrase(f"sandbox_fix.{self.cause}"))

    @property
    def summary(self) -> str:
        return phrase("sandbox.impossible", error=self.detail)


def sandbox_warning() -> str:
    """For a command with no event loop: what is wrong and the fix, or nothing if a sandbox can be made."""
    found = asyncio.run(problem())
    return phrase("sandbox.will_not_start", problem=found.summary, fix=found.fix) if found else ""


async def problem() -> SandboxProblem | None:
    """Makes one sandbox, and says why if it cannot."""
    if not sys.platform.startswith("linux"):
        return SandboxProblem(Cause.NOT_LINUX, phrase("sandbox.not_linux"))
    if not await asyncio.to_thread(shutil.which, "bwrap"):
        return SandboxProblem(Cause.NO_BWRAP, phrase("sandbox.no_bwrap"))
    command = (*await asyncio.to_thread(bubblewrap, SandboxView()), "/bin/sh", "-c", ":")
    done = await run(Launch(command, Path("/"), {}), timeout=_TIMEOUT)
    if done.code == 0:
        return None
    return SandboxProblem(
        await asyncio.to_thread(likely_cause), " ".join(done.errors.split()) or phrase("sandbox.bwrap_failed")
    )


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
