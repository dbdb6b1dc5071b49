"""Moves the contents of Git LFS files between repositories, as plain files named by their hash."""

import asyncio
import hashlib
import os
import re
import stat
from contextlib import suppress
from pathlib import Path, PurePath

from bridge.media.disk import opened, replacing
from bridge.workspaces.errors import Reason, WorkspaceError
from bridge.workspaces.files import folder_beneath
from bridge.workspaces.git import Git

_OBJECTS = PurePath("lfs/objects")
_HASH = re.compile(r"[0-9a-f]{64}")


async def copy_in(project: Git, commit: str, copy: Path) -> None:
    """Gives our copy of the project the contents that the commit needs, as far as the operator has them."""
    directory = Path(os.fsdecode(await project("rev-parse", "--path-format=absolute", "--git-common-dir")).rstrip("\n"))
    if await asyncio.to_thread((directory / _OBJECTS).is_dir):
        listing = (await project.attempt("lfs", "ls-files", "--long", commit)).output.decode(errors="replace")
        hashes = [found[0] for line in listing.splitlines() if (found := _HASH.match(line))]
        await asyncio.to_thread(_copy_all, hashes, directory, copy)


def _copy_all(hashes: list[str], source: Path, target: Path) -> None:
    for name in hashes:
        with suppress(FileNotFoundError), opened(_place(source, name)) as file:
            _store(file, name, target)


def copy_out(checkpoints: Path, project: Path) -> bool:
    """Gives the project the contents that a workspace added, and says whether it has any at all. It blocks."""
    found = False
    with suppress(FileNotFoundError), folder_beneath(checkpoints, _OBJECTS) as top:
        for _, _, names, folder in os.fwalk(dir_fd=top):
            for name in filter(_HASH.fullmatch, names):
                found = True
                with opened(name, folder) as file:
                    _store(file, name, project)
    return found


def _store(source: int, name: str, repository: Path) -> None:
    target = _place(repository, name)
    if target.exists() or not stat.S_ISREG(os.fstat(source).st_mode):
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with opened(target.parent, folder=True) as folder, replacing(name, folder) as copy:
        digest = hashlib.sha256()
        while piece := os.read(source, 1 << 20):
            digest.update(piece)
            copy.write(piece)
        if digest.hexdigest() != name:
            raise WorkspaceError(Reason.GIT_FAILED, f"the LFS object {name} is damaged")
        os.fchmod(copy.fileno(), 0o644)


def _place(repository: Path, name: str) -> Path:
    return repository / _OBJECTS / name[:2] / name[2:4] / name
