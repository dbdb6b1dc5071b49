"""Turns a workspace's files into a commit on a branch of the operator's repository, and pushes that.

The files leave the sandbox as a pack, which git checks. The commit is made outside, so its parents and its author
are never the agent's choice.
"""

import asyncio
import re
import tempfile
from dataclasses import dataclass

from bridge.workspaces import lfs
from bridge.workspaces.changes import Changes
from bridge.workspaces.errors import Reason, WorkspaceError
from bridge.workspaces.git import OUR_IDENTITY, Git
from bridge.workspaces.layout import Layout
from bridge.workspaces.options import digest, slug
from bridge.workspaces.project import Project
from bridge.workspaces.record import LastPush, Version

_PRINTED_LINK = re.compile(r"^remote:.*?(https?://\S+)", re.MULTILINE)
_REVIEW = re.compile(r"merge|pull|review|compare|change")


@dataclass(frozen=True, slots=True)
class Pushed:
    """`files` differ from the project. `new_commit` is false if the branch had them all. `remote` is None if unset."""

    branch: str
    commit: str
    files: tuple[str, ...]
    new_commit: bool
    remote: str | None
    link: str | None


class Push:
    """One push. The caller holds the workspace's lock."""

    def __init__(self, layout: Layout, changes: Changes, project: Project, latest: Version, remote: str | None) -> None:
        if project.repository is None:
            raise WorkspaceError(Reason.NO_REPOSITORY)
        if changes.current.base.committed != latest.committed:
            raise WorkspaceError(Reason.NEEDS_SYNC)
        self._layout, self._changes, self._remote = layout, changes, remote
        self._repository = project.repository
        self._git = project.operators_git(project.repository.top)

    async def run(self, name: str, message: str) -> Pushed:
        changes, record = self._changes, self._changes.record
        await changes.record_files()
        now = changes.current
        files = await changes.checkout.git.changed(now.base.tree, now.tree)
        last = record.pushed if record.pushed and await self._can_continue(record.pushed) else None
        await self._check(files, last)
        tree = await self._bring_out()
        uses_lfs = await asyncio.to_thread(lfs.copy_out, self._layout.checkpoints, self._repository.common)
        author = await self._as_author(name)
        while True:
            new_commit = last is None or (last.checkpoint.tree, last.checkpoint.base) != (now.tree, now.base)
            pushed = await self._commit(author, tree, name, message, last) if last is None or new_commit else last
            record.pushed = pushed
            await changes.store()
            refusal = await self._send(pushed, uses_lfs) if self._remote else None
            if refusal is None:
                return Pushed(pushed.branch, pushed.commit, files, new_commit, self._remote, pushed.link)
            if last is None or not files or not re.search(r"\((?:fetch first|non-fast-forward)\)", refusal):
                raise WorkspaceError(Reason.REMOTE_REFUSED, refusal, branch=pushed.branch)
            # Someone else has added to the branch on the server. Their commits stay, and ours get a new branch.
            last = None

    async def _check(self, files: tuple[str, ...], last: LastPush | None) -> None:
        now = self._changes.current
        if not files and last is None:
            raise WorkspaceError(Reason.NOTHING_TO_PUSH)
        if unresolved := await self._changes.checkout.still_in_conflict(now):
            raise WorkspaceError(Reason.UNRESOLVED_CONFLICT, files=unresolved)
        submodules = tuple(f"{path}/" for path in now.base.submodules)
        if inside := tuple(file for file in files if f"{file}/".startswith(submodules)):
            raise WorkspaceError(Reason.SUBMODULE_CHANGED, files=inside)

    async def _can_continue(self, last: LastPush) -> bool:
        """Not if someone moved, deleted or checked out the branch, or if it has more of the project than we do."""
        state = await self._git("for-each-ref", "--format=%(objectname)%(worktreepath)", f"refs/heads/{last.branch}")
        if state.strip() != last.commit.encode():
            return False
        then, now = last.checkpoint.base, self._changes.current.base
        return (
            then == now or (await self._git.attempt("merge-base", "--is-ancestor", then.commit, now.commit)).code == 0
        )

    async def _bring_out(self) -> str:
        """Puts the tree to commit into the operator's repository, and returns its id."""
        checkout, now = self._changes.checkout, self._changes.current
        tree = now.tree
        if now.base.submodules:
            tree = await checkout.tree_with_changes(now.base.commit, now.base.tree, now.tree)
        wanted = f"{tree}\n^{now.base.commit}^{{tree}}\n" if now.base.committed else f"{tree}\n"
        with await asyncio.to_thread(lambda: tempfile.TemporaryFile(dir=self._layout.folder)) as pack:
            await checkout.git("pack-objects", "--quiet", "--revs", "--stdout", feed=wanted.encode(), into=pack)
            await self._git("index-pack", "--strict", "--stdin", feed=pack)
        return tree

    async def _as_author(self, name: str) -> Git:
        """The operator is the committer, since a server may take commits only from the account that pushes."""
        known = (await self._git.attempt("-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT")).code == 0
        printable = " ".join(re.sub(r"[<>\x00-\x1f]", " ", name).split()).strip(".,:;\"\\' ")
        author = {
            "GIT_AUTHOR_NAME": printable or "dingbridge",
            "GIT_AUTHOR_EMAIL": f"{slug(self._changes.record.owner.person) or 'chat'}@dingbridge.invalid",
        }
        return self._git.with_variables(author if known else OUR_IDENTITY | author)

    async def _commit(self, author: Git, tree: str, name: str, message: str, last: LastPush | None) -> LastPush:
        now = self._changes.current
        parents = [last.commit] if last else []
        if now.base.committed and (last is None or last.checkpoint.base.commit != now.base.commit):
            parents.append(now.base.commit)
        text = message.replace("\0", "").strip().encode(errors="replace") + b"\n"
        arguments = (word for parent in parents for word in ("-p", parent))
        commit = await author.object_id("commit-tree", "--no-gpg-sign", *arguments, tree, feed=text)
        branch = last.branch if last else await self._new_branch(name)
        await author("update-ref", "--no-deref", f"refs/heads/{branch}", commit, last.commit if last else "")
        return LastPush(branch=branch, commit=commit, checkpoint=now, link=last.link if last else None)

    async def _new_branch(self, name: str) -> str:
        record = self._changes.record
        taken = (await self._git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads/dingbridge")).split()
        # The time tells this workspace from an earlier one of the same owner, whose branches a server may still have.
        mark = digest(self._layout.key, str(record.created))[:6]
        person = slug(name) or slug(record.owner.person) or "chat"
        while True:
            record.branches_made += 1
            if (branch := f"dingbridge/{person}-{mark}-{record.branches_made}").encode() not in taken:
                return branch

    async def _send(self, pushed: LastPush, uses_lfs: bool) -> str | None:
        """Returns what git said if it failed. Notes the link, which a server may print only for the first push."""
        assert self._remote
        if uses_lfs and (done := await self._git.attempt("lfs", "push", self._remote, pushed.branch)).code != 0:
            return done.errors
        only_this = ("--no-follow-tags", "--recurse-submodules=no", "--", self._remote)
        done = await self._git.attempt("push", *only_this, f"refs/heads/{pushed.branch}:refs/heads/{pushed.branch}")
        if done.code != 0:
            return done.errors
        if links := [link for link in _PRINTED_LINK.findall(done.errors) if _REVIEW.search(link)]:
            pushed.link = links[0]
            await self._changes.store()
        return None
