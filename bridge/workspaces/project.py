"""Reads the operator's folder into a repository of ours, from which the checkouts are made.

No agent can write either of them, so git runs here without a sandbox.
"""

import asyncio
import os
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from bridge.workspaces import lfs
from bridge.workspaces.errors import Reason, WorkspaceError
from bridge.workspaces.files import identity, remove
from bridge.workspaces.git import NO_CONVERSION, Git, exact_pattern, make_repository
from bridge.workspaces.layout import project_copy
from bridge.workspaces.locks import operation
from bridge.workspaces.options import Options, digest
from bridge.workspaces.record import Version
from bridge.workspaces.sandbox import overlap

_PRIVATE_FILES = (
    ".env",
    ".env.*",
    "!.env.example",
    "!.env.sample",
    ".dingbridge/",
    ".ssh/",
    ".netrc",
    ".git-credentials",
)
# A plain folder must be scanned to see a change. If that is slow, it gets at most this share of the time.
_QUICK_SCAN, _SCAN_SHARE = 0.1, 0.05


@dataclass(frozen=True, slots=True)
class Repository:
    """The operator's. `own` holds HEAD, and `common` the rest; they differ in a linked work tree."""

    top: Path
    own: Path
    common: Path

    def head_state(self) -> object:
        """Differs after HEAD moves. It reads a few small files, and starts no process."""
        with suppress(OSError):
            head = (self.own / "HEAD").read_text(errors="surrogateescape").strip()
            names = (head.removeprefix("ref: "), "packed-refs", "reftable/tables.list")
            return head, [identity(folder / name) for folder in (self.own, self.common) for name in names]
        return None


class Project:
    def __init__(self, root: Path, options: Options) -> None:
        self.copy = project_copy(root, options.agent)
        self.repository: Repository | None = None
        self._options = options
        self._hidden = (root, *options.hidden)
        self._git = Git.unconfigured(self.copy, options.environment.get("PATH", os.defpath))
        self._reading = asyncio.Lock()
        self._version: Version | None = None
        self._state: object = None
        self._next_scan = 0.0

    def operators_git(self, folder: Path) -> Git:
        return Git.as_operator(folder, self._options.environment)

    async def latest(self, *, thorough: bool = False) -> Version:
        """What is committed, or all of a plain folder. `thorough` scans even a large plain folder again."""
        async with self._reading:
            known = self._version if await asyncio.to_thread(self._head_state) == self._state else None
            if known and (known.committed or (not thorough and time.monotonic() < self._next_scan)):
                return known
            async with operation(self.copy.with_suffix(".lock")):
                self._version = None
                self._version = await (self._read_folder(known) if known else self._read())
                return self._version

    def _head_state(self) -> object:
        return self.repository.head_state() if self.repository else (self._options.cwd / ".git").exists()

    async def _read(self) -> Version:
        cwd = await asyncio.to_thread(self._options.cwd.resolve)
        if not await asyncio.to_thread(cwd.is_dir):
            raise WorkspaceError(Reason.NO_PROJECT, str(cwd))
        git = self.operators_git(cwd)
        places = ("--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir")
        found = await git.attempt("rev-parse", *places)
        if found.code != 0 and "not a git repository" not in found.errors:
            raise WorkspaceError(Reason.GIT_FAILED, found.errors)
        repository = Repository(*map(Path, os.fsdecode(found.output).splitlines())) if found.code == 0 else None
        committed = repository and (await git.attempt("rev-parse", "--verify", "--quiet", "HEAD:./")).code == 0
        # A folder that merely lies in some repository, of which it is no part, is a plain folder.
        self.repository = repository if repository and (committed or repository.top == cwd) else None
        await asyncio.to_thread(self._check_allow_write, self.repository.top if self.repository else cwd)
        self._state = await asyncio.to_thread(self._head_state)
        return await (self._read_commit(repository, cwd) if repository and committed else self._read_folder(None))

    def _check_allow_write(self, top: Path) -> None:
        """Git runs on the project outside the sandbox, so no agent may write it."""
        ours = [top, *([self.repository.common] if self.repository else [])]
        own = self._options.allow_write if self._options.sandbox else ()
        for path in map(Path.resolve, (*own, *self._options.written_by_others)):
            if any(overlap(path, each) for each in ours):
                raise WorkspaceError(Reason.PROJECT_WRITABLE, str(path))

    async def _read_commit(self, repository: Repository, cwd: Path) -> Version:
        git = self.operators_git(repository.top)
        commit, branch = (await git("rev-parse", "HEAD", "--abbrev-ref", "HEAD")).decode(errors="replace").split()
        secrets = await asyncio.to_thread(self._hidden_in, repository.top)
        secrets = [name for name in secrets if Path(name).name == ".env"]
        if secrets and await git("ls-tree", commit, "--", *secrets):
            raise WorkspaceError(Reason.SECRET_COMMITTED, files=tuple(secrets))
        await asyncio.to_thread(self._open_copy, commit)
        await self._fetch(repository.top, commit)
        tree, submodules = await self._with_submodules(repository.top, commit)
        subfolder = "/".join(cwd.relative_to(repository.top).parts)
        branch = "main" if branch == "HEAD" else branch
        return Version(
            commit=commit, tree=tree, branch=branch, committed=True, subfolder=subfolder, submodules=submodules
        )

    def _open_copy(self, like_id: str) -> None:
        if not (self.copy / "HEAD").exists():
            make_repository(self.copy, like_id, {"core.bare": "true"})
        # We hold the copy's lock, so any of git's is left from a crash.
        for stale in (*self.copy.glob("*.lock"), *self.copy.glob("refs/heads/*.lock")):
            remove(stale)

    async def _fetch(self, source: Path, commit: str) -> None:
        """Only that commit's history: other branches may be colleagues' work."""
        options = ("--quiet", "--no-tags", "--update-shallow", "--no-recurse-submodules", "--no-write-fetch-head")
        git = replace(self.operators_git(self.copy), settings=("protocol.version=2", "protocol.file.allow=always"))
        # A ref for each source lets the next fetch from it bring only what is new.
        await git("--git-dir=.", "fetch", *options, str(source), f"+{commit}:refs/heads/{digest(str(source))}")
        await lfs.copy_in(self.operators_git(source), commit, self.copy)

    async def _with_submodules(self, top: Path, commit: str) -> tuple[str, tuple[str, ...]]:
        """The commit's tree with the files of the submodules that the operator has checked out, and their paths."""
        listing = await self._git.entries("ls-tree", "-r", "-d", "-z", commit)
        links = [entry.split(b"\t", 1) for entry in listing if entry.startswith(b"160000 ")]
        if not links:
            return await self._git.object_id("rev-parse", f"{commit}^{{tree}}"), ()
        trees = {}
        for summary, name in links:
            folder, pinned = top / os.fsdecode(name), summary.split()[2].decode()
            if await asyncio.to_thread((folder / ".git").exists):
                git = self.operators_git(folder)
                if (await git.attempt("cat-file", "-e", pinned)).code != 0:
                    pinned = await git.object_id("rev-parse", "HEAD")
                await self._fetch(folder, pinned)
                trees[os.fsdecode(name)], _ = await self._with_submodules(folder, pinned)
        git = self._git.with_variables({"GIT_INDEX_FILE": str(self.copy / "submodules.index")})
        await git("read-tree", commit)
        removals = b"".join(b"0 %s\t%s\0" % (summary.split()[2], name) for summary, name in links)
        await git("update-index", "-z", "--index-info", feed=removals)
        for path, tree in trees.items():
            await git("read-tree", "-i", f"--prefix={path}/", tree)
        return await git.object_id("write-tree"), tuple(name.decode(errors="replace") for _, name in links)

    async def _read_folder(self, known: Version | None) -> Version:
        started = time.monotonic()
        # Packing the new files as they are read is much quicker than writing an object file for each.
        settings = ("core.bare=false", "core.bigFileThreshold=1", "pack.compression=1")
        git = replace(self._git, folder=self._options.cwd, directory=self.copy, settings=settings)
        if known is None:
            await asyncio.to_thread(self._open_copy, "")
            await asyncio.to_thread((self.copy / "info/attributes").write_bytes, NO_CONVERSION)
        # Given on the command line, these outrank the folder's own ignore files.
        private = [*_PRIVATE_FILES, *map(exact_pattern, await asyncio.to_thread(self._hidden_in, self._options.cwd))]
        if not await git.stage_all(private) and known:
            spent = time.monotonic() - started
            self._next_scan = time.monotonic() + spent / _SCAN_SHARE if spent > _QUICK_SCAN else 0
            return known
        ignoring = ("--exclude-standard", *(f"--exclude={pattern}" for pattern in private))
        if newly_ignored := await git("ls-files", "-z", "--cached", "--ignored", *ignoring):
            await git("update-index", "-z", "--force-remove", "--stdin", feed=newly_ignored)
        tree = await git.object_id("write-tree")
        # With a fixed date, the same files are the same commit after a restart.
        dated = git.with_variables({f"GIT_{role}_DATE": "2000-01-01T00:00:00Z" for role in ("AUTHOR", "COMMITTER")})
        return Version(commit=await dated.object_id("commit-tree", "-m", "The project's files", tree), tree=tree)

    def _hidden_in(self, folder: Path) -> list[str]:
        real = folder.resolve()
        hidden = (path.resolve() for path in self._hidden)
        return [str(path.relative_to(real)) for path in hidden if real in path.parents]
