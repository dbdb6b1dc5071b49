"""Checkpoints, and what is done with them: diff, undo, following the project and merging it."""

import asyncio
from dataclasses import dataclass
from typing import IO

from bridge.workspaces.checkout import Checkout
from bridge.workspaces.errors import Reason, WorkspaceError
from bridge.workspaces.git import readable
from bridge.workspaces.layout import Layout
from bridge.workspaces.record import Checkpoint, Record, Version, store

_MOST_UNDOS = 100


@dataclass(frozen=True, slots=True)
class FileChange:
    """`status` is "added", "modified" or "deleted". The counts of lines are None for a binary file."""

    path: str
    status: str
    added: int | None
    removed: int | None


@dataclass(frozen=True, slots=True)
class Diff:
    """`patch` is for `git apply`. It is None when it would be larger than 64 MiB."""

    files: tuple[FileChange, ...]
    patch: bytes | None


@dataclass(frozen=True, slots=True)
class Synced:
    """The files that the project changed here. Those in `conflicts` hold both sides, or ours if they are binary."""

    files: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()


class Changes:
    """Lives for one operation, during which the caller holds the workspace's lock."""

    def __init__(self, layout: Layout, record: Record, checkout: Checkout) -> None:
        self.record = record
        self.checkout = checkout
        self._layout = layout

    @property
    def current(self) -> Checkpoint:
        assert self.record.current
        return self.record.current

    async def store(self) -> None:
        await asyncio.to_thread(store, self._layout, self.record)

    async def recover(self) -> None:
        """Finishes a rewriting of the files that a crash or a cancellation cut short."""
        if self.record.rewriting:
            await self.checkout.restore(self.current.tree, after_crash=True)
            await self._end_rewriting(moved=True)

    async def look(self) -> Checkpoint:
        """The files as they are, without recording them."""
        return self.current.model_copy(update={"tree": await self.checkout.snapshot()})

    async def record_files(self) -> tuple[str, ...]:
        """Makes a checkpoint, and returns the files that changed since the last."""
        before, now = self.current, await self.look()
        if now.tree != before.tree:
            self._advance(now)
            await self.store()
        return await self.checkout.git.changed(before.tree, now.tree)

    def _advance(self, checkpoint: Checkpoint) -> None:
        self.record.earlier = [*self.record.earlier, self.current][-_MOST_UNDOS:]
        self.record.current = checkpoint

    async def has_unpushed_work(self) -> bool:
        return self.is_unpushed(await self.look()) or await self.checkout.has_other_commits(self.current.base)

    def is_unpushed(self, work: Checkpoint) -> bool:
        pushed = self.record.pushed
        return work.tree != work.base.tree and not (pushed and pushed.checkpoint.tree == work.tree)

    async def diff(self) -> Diff:
        now, git = await self.look(), self.checkout.git
        if now.tree == now.base.tree:
            return Diff((), b"")
        compare = ("diff-tree", "-r", now.base.tree, now.tree)
        entries = await git.entries(*compare, "-z", "--raw", "--numstat")
        count, files = len(entries) // 3, []
        for summary, numbers in zip(entries[: 2 * count : 2], entries[2 * count :], strict=True):
            *lines, name = numbers.split(b"\t", 2)
            added, removed = (int(each) if each.isdigit() else None for each in lines)
            status = {b"A": "added", b"D": "deleted"}.get(summary[-1:], "modified")
            files.append(FileChange(readable(name), status, added, removed))
        try:
            return Diff(tuple(files), await git(*compare, "--patch", "--binary"))
        except WorkspaceError as error:
            if error.reason is not Reason.TOO_LARGE:
                raise
            return Diff(tuple(files), None)

    async def undo(self) -> tuple[str, ...]:
        await self.record_files()
        if not self.record.earlier:
            raise WorkspaceError(Reason.NOTHING_TO_UNDO)
        return await self._go_to(self.record.earlier.pop())

    async def follow(self, version: Version) -> Synced | None:
        """Moves to that version if it loses nothing: there are no changes, or the project has taken them all."""
        await self.record_files()
        now, pushed = self.current, self.record.pushed
        if pushed and await self.checkout.has_landed(pushed.checkpoint, version, pushed.commit):
            self.record.pushed = None
            landed = pushed.checkpoint.tree == now.tree
        else:
            landed = False
        if not (landed or now.tree == now.base.tree or await self.checkout.has_landed(now, version)):
            return None
        self.record.earlier = []
        return Synced(await self._go_to(Checkpoint(tree=version.tree, base=version)))

    async def sync(self, version: Version) -> Synced:
        if version == self.current.base:
            return Synced()
        if followed := await self.follow(version):
            return followed
        before = self.current
        if unresolved := await self.checkout.still_in_conflict(before):
            raise WorkspaceError(Reason.UNRESOLVED_CONFLICT, files=unresolved)
        await self._begin_rewriting()
        tree, conflicts = await self.checkout.merge(before.base.tree, before.tree, version.tree)
        self._advance(Checkpoint(tree=tree, base=version, conflicts=conflicts))
        await self._end_rewriting(moved=True)
        return Synced(await self.checkout.git.changed(before.tree, tree), conflicts)

    async def merge_saved(self, bundle: IO[bytes]) -> None:
        await self._begin_rewriting()
        tree, conflicts = await self.checkout.merge_saved(self.current.tree, bundle)
        self.record.current = Checkpoint(tree=tree, base=self.current.base, conflicts=conflicts)
        await self._end_rewriting(moved=False)

    async def _go_to(self, target: Checkpoint) -> tuple[str, ...]:
        before, self.record.current = self.current, target
        await self._begin_rewriting()
        files = await self.checkout.git.changed(before.tree, target.tree)
        spared = await self.checkout.spare_ignored(target.tree, files)
        await self.checkout.restore(target.tree)
        await self._end_rewriting(moved=target.base != before.base)
        return tuple(file for file in files if file not in spared)

    async def _begin_rewriting(self) -> None:
        self.record.rewriting = True
        await self.store()

    async def _end_rewriting(self, *, moved: bool) -> None:
        if moved:
            await self.checkout.move_head(self.current.base)
        self.record.rewriting = False
        await self.store()
