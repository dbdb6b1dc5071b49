"""The files of a private checkout: recording them as a git tree, and making them match one.

The agent could have changed anything in the checkout, so with the sandbox on, every git here runs inside one. It
uses a git directory of the bridge's, whose settings the agent cannot change, and has no network.
"""

import asyncio
import os
import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import IO

from bridge.workspaces.errors import Reason, WorkspaceError
from bridge.workspaces.files import folder_beneath, make_beneath, place_beneath, read_beneath, remove, write_durably
from bridge.workspaces.git import LFS_SETTINGS, NO_CONVERSION, Git, exact_pattern, make_repository, readable
from bridge.workspaces.installations import Installations
from bridge.workspaces.layout import Layout, project_copy
from bridge.workspaces.record import Checkpoint, Record, Version
from bridge.workspaces.sandbox import OwnMount, SandboxView, bubblewrap

_ALWAYS_EXCLUDED = b".dingbridge/\n"
_BORROWED = Path("objects/info/alternates")
_SAVED = "refs/heads/saved"
_NONE_IS_IGNORED = 1


class Checkout:
    """Making one reads the disk. The caller holds the workspace's lock for each call."""

    def __init__(self, layout: Layout, record: Record, search_path: str) -> None:
        self._layout = layout
        self._copy = project_copy(layout.root, record.agent)
        self._borrowed = os.fsencode(self._copy / "objects") + b"\n"
        self._mend_borrowing()
        self._author = record.owner.person_name or "dingbridge"
        self._has_lfs = shutil.which("git-lfs", path=search_path) is not None
        git = Git.unconfigured(layout.work, search_path)
        settings = (f"core.excludesFile={layout.excludes}", "core.quotePath=false", "checkout.workers=0")
        self.git = replace(git, directory=layout.checkpoints, settings=settings)
        self._agents_git = replace(git, directory=layout.work / ".git")
        if record.sandbox:
            installed = Installations(search_path, [Path.home()])
            programs = tuple(
                path for name in ("git", "git-lfs") for path in installed.of_program(installed.locate(name))
            )
            files = (OwnMount(layout.work, writable=True), OwnMount(self._copy))
            ours = (OwnMount(layout.checkpoints, writable=True), OwnMount(layout.excludes))
            self.git = replace(self.git, sandbox=bubblewrap(SandboxView((*files, *ours), programs)))
            # This one obeys the agent's settings, so it must not reach the checkpoints.
            self._agents_git = replace(self._agents_git, sandbox=bubblewrap(SandboxView(files, programs)))

    def _mend_borrowing(self) -> None:
        """After the state folder was moved. The path is absolute because Git LFS understands no other."""
        for root, file in ((self._layout.checkpoints, _BORROWED), (self._layout.work, ".git" / _BORROWED)):
            if read_beneath(root, file) not in (None, self._borrowed):
                place_beneath(root, file, self._borrowed)

    async def create(self, version: Version) -> None:
        """Starts from nothing. No agent has had these folders yet."""
        await asyncio.to_thread(self._make_repositories, version)
        await self.git("read-tree", "--reset", "-u", version.tree)
        await asyncio.to_thread(self._finish_agents_repository, version)
        if version.submodules:
            await self.move_head(version)

    def _make_repositories(self, version: Version) -> None:
        layout, lfs = self._layout, LFS_SETTINGS if self._has_lfs else {}
        remove(layout.work)
        remove(layout.checkpoints)
        identity = {"user.name": self._author, "user.email": "dingbridge@dingbridge.invalid"}
        for directory, settings in ((layout.checkpoints, lfs), (layout.work / ".git", lfs | identity)):
            make_repository(directory, version.commit, settings)
            (directory / _BORROWED).write_bytes(self._borrowed)
            (directory / "info/exclude").write_bytes(_ALWAYS_EXCLUDED)
            if not version.committed:
                (directory / "info/attributes").write_bytes(NO_CONVERSION)
            if (self._copy / "shallow").exists():
                shutil.copy(self._copy / "shallow", directory)
        layout.excludes.write_bytes(b"")

    def _finish_agents_repository(self, version: Version) -> None:
        directory = self._layout.work / ".git"
        branch = directory / "refs/heads" / version.branch
        branch.parent.mkdir(parents=True, exist_ok=True)
        branch.write_text(f"{version.commit}\n")
        (directory / "HEAD").write_text(f"ref: refs/heads/{version.branch}\n", "utf-8")
        # With our index, the agent's first `git status` need not read every file.
        shutil.copy2(self._layout.checkpoints / "index", directory / "index")
        for name in version.submodules:
            make_beneath(self._layout.work, Path(name))

    async def snapshot(self) -> str:
        """The tree of the files as they are now, without those that are ignored."""
        await asyncio.to_thread(self._remove_stale_locks)
        await self.git.stage_all()
        return await self.git.object_id("write-tree")

    def _remove_stale_locks(self) -> None:
        """We hold the workspace's lock, so any of git's is left from a crash."""
        with folder_beneath(self._layout.checkpoints, Path()) as folder:
            for name in ("index.lock", "scratch.index.lock"):
                remove(name, folder)

    async def restore(self, tree: str, *, after_crash: bool = False) -> None:
        """Makes the files match the tree. Unless `after_crash`, they must be as at the last snapshot."""
        if after_crash:
            await asyncio.to_thread(self._remove_stale_locks)
            await self.git.stage_all()
        await self.git("read-tree", "--reset", "-u", tree)

    async def spare_ignored(self, tree: str, differing: Iterable[str]) -> set[str]:
        """Keeps a `restore` from deleting files that are in the snapshot only because an ignore rule was removed."""
        if not any(Path(name).name == ".gitignore" for name in differing):
            return set()
        await self.git.attempt("checkout", tree, "--", ":(glob)**/.gitignore")
        ignored = await self.git.entries("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
        added = await self.git.entries("diff-index", "--cached", "-z", "--name-only", "--diff-filter=A", tree)
        spared = set(ignored).intersection(added)
        await self.git("update-index", "-z", "--force-remove", "--stdin", feed=b"".join(n + b"\0" for n in spared))
        return set(map(readable, spared))

    async def ignores_none_of(self, files: Iterable[Path]) -> bool:
        """False also if git cannot tell. It reads no index, so unlike the other calls it needs no lock."""
        names = b"".join(os.fsencode(file) + b"\0" for file in files)
        done = await self.git.attempt("check-ignore", "--no-index", "-z", "--stdin", feed=names)
        return done.code == _NONE_IS_IGNORED and not done.errors.strip()

    async def move_head(self, version: Version) -> None:
        """Shows the agent's own git the new base. The agent may have broken that repository, which harms nothing."""
        await self._agents_git.attempt("reset", "--quiet", version.commit, "--")

    async def merge(self, base: str, ours: str, theirs: str, *, renames: bool = True) -> tuple[str, tuple[str, ...]]:
        """Merges into the files, which are `ours`. Returns the new tree, and the files with both sides left in them."""
        await self.git.attempt("update-index", "-q", "--refresh")
        git = self.git.with_variables({f"GITHEAD_{ours}": "workspace", f"GITHEAD_{theirs}": "incoming"})
        done = await git.attempt("merge-recursive", *(() if renames else ("--no-renames",)), base, "--", ours, theirs)
        if done.code not in (0, 1):
            raise WorkspaceError(Reason.GIT_FAILED, done.errors)
        unmerged = sorted(
            {entry.split(b"\t", 1)[1] for entry in await self.git.entries("ls-files", "-z", "--unmerged")}
        )
        if unmerged:
            await self.git("update-index", "-z", "--force-remove", "--stdin", feed=b"\0".join(unmerged) + b"\0")
        return await self.snapshot(), tuple(map(readable, unmerged))

    async def still_in_conflict(self, checkpoint: Checkpoint) -> tuple[str, ...]:
        if not checkpoint.conflicts:
            return ()
        search = ("grep", "-z", "--name-only", "-e", "^<<<<<<< workspace", checkpoint.tree, "--")
        found = await self.git.with_variables({"GIT_LITERAL_PATHSPECS": "1"}).attempt(*search, *checkpoint.conflicts)
        return tuple(readable(name).partition(":")[2] for name in found.output.split(b"\0")[:-1])

    async def has_landed(self, work: Checkpoint, version: Version, commit: str | None = None) -> bool:
        """Whether that version of the project has all of these changes, or the `commit` that they were pushed as."""
        if commit and (await self.git.attempt("merge-base", "--is-ancestor", commit, version.commit)).code == 0:
            return True
        changed = set(await self.git.changed(work.base.tree, work.tree))
        return changed.isdisjoint(await self.git.changed(work.tree, version.tree))

    async def has_other_commits(self, base: Version) -> bool:
        """Whether the agent left commits on another branch or in the stash, which the files do not show."""
        return bool((await self._agents_git.attempt("rev-list", "-1", "--all", "--not", "HEAD", base.commit)).output)

    async def exclude_new_files(self) -> None:
        """Keeps what is there now, and not in the last snapshot, out of all later ones."""
        names = await self.git.entries("ls-files", "-z", "--others", "--exclude-standard", "--directory")
        await asyncio.to_thread(self._exclude, (exact_pattern(os.fsdecode(name)) for name in names))

    def _exclude(self, patterns: Iterable[str]) -> None:
        lines = b"".join(os.fsencode(pattern) + b"\n" for pattern in patterns)
        write_durably(self._layout.excludes, self._layout.excludes.read_bytes() + lines)

    async def tree_with_changes(self, start: str | None, old: str, new: str) -> str:
        return await self.git.tree_with_changes(start, old, new, self._layout.checkpoints / "scratch.index")

    async def save(self, work: Checkpoint, into: IO[bytes]) -> None:
        """Writes a bundle of two commits: the changed files before and after. It needs no other repository."""
        before = await self.tree_with_changes(None, work.tree, work.base.tree)
        after = await self.tree_with_changes(None, work.base.tree, work.tree)
        parent = await self.git.object_id("commit-tree", "-m", "Before", before)
        await self.git(
            "update-ref", _SAVED, await self.git.object_id("commit-tree", "-m", "After", "-p", parent, after)
        )
        await self.git("bundle", "create", "-", _SAVED, into=into)

    async def merge_saved(self, ours: str, bundle: IO[bytes]) -> tuple[str, tuple[str, ...]]:
        commit = (await self.git("bundle", "unbundle", "/dev/stdin", feed=bundle)).split()[0].decode()
        before, after = [await self.git.object_id("rev-parse", f"{commit}{step}^{{tree}}") for step in ("~", "")]
        return await self.merge(before, ours, after, renames=False)
