"""One workspace, as the core uses it."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePath

from bridge.agents.presets import recognise
from bridge.agents.protocol import Launch
from bridge.media.workspace import remove_copies
from bridge.workspaces.changes import Changes, Diff, Synced
from bridge.workspaces.checkout import Checkout
from bridge.workspaces.errors import Reason, WorkspaceError
from bridge.workspaces.files import folder_beneath, identity, make_beneath
from bridge.workspaces.home import forget_session
from bridge.workspaces.launching import agent_command, launch_in
from bridge.workspaces.layout import Layout
from bridge.workspaces.locks import locked, operation
from bridge.workspaces.logins import SharedLogin
from bridge.workspaces.options import Options, Owner
from bridge.workspaces.project import Project
from bridge.workspaces.pushing import Push, Pushed
from bridge.workspaces.record import Checkpoint, Record, Version, load, store
from bridge.workspaces.running import run

_FORGET_TIMEOUT = 60


@dataclass(frozen=True, slots=True)
class TurnStart:
    """`followed` are the files that the project has just changed here. `behind`: it has moved on, and `sync` is due."""

    followed: tuple[str, ...] = ()
    behind: bool = False


class Workspace:
    """Its operations wait for each other, in any process. They raise `WorkspaceError`."""

    def __init__(self, layout: Layout, owner: Owner, options: Options, project: Project, login: SharedLogin) -> None:
        self.key = layout.key
        self.tools = layout.tools
        self.owner = owner
        self.is_private = options.private
        self._layout, self._options, self._project, self._login = layout, options, project, login
        self._in_order = asyncio.Lock()
        self._checkout: Checkout | None = None
        self._subfolder = PurePath()
        self._created = 0.0
        self._turns = 0
        # After a restart, or a turn that did not finish, the files may be ahead of the last checkpoint.
        self._may_have_changed = True
        self._not_followed: Version | None = None
        self._covered: list[Path] = []
        self._launched_with: object = None

    @property
    def folder(self) -> Path:
        """Where the agent works, under the same name inside and outside the sandbox. Known after `prepare`."""
        return self._layout.work / self._subfolder if self._options.private else self._options.cwd

    @property
    def attachments_parent(self) -> Path:
        """Where on the host the `.dingbridge` is that the agent sees in `folder`."""
        return self._layout.attachments if self._options.sandbox and not self._options.private else self.folder

    def exists(self) -> bool:
        return self._layout.record.exists()

    @contextmanager
    def open_folder(self, *, attachments: bool = False) -> Iterator[int]:
        """A descriptor of `folder` or `attachments_parent`, reached by no link that the agent planted. It blocks."""
        root = self._layout.work if self._options.private else self.attachments_parent if attachments else self.folder
        with folder_beneath(root, self._subfolder) as descriptor:
            yield descriptor

    async def prepare(self, on_setup: Callable[[], Awaitable[None]] | None = None) -> bool:
        """Makes whatever is missing. Returns whether a process from an earlier `launch` must now be replaced."""
        async with self._operation(on_setup):
            return self._launched_with not in (None, await asyncio.to_thread(self._what_a_process_depends_on))

    async def launch(self, *, alone: bool = True) -> Launch:
        """How to start the agent, from the event loop's thread. Unless `alone`, an earlier process is still running."""
        async with self._operation():
            command = await asyncio.to_thread(agent_command, self._options, self.folder)
            launch = await self._launch_of(command, alone=alone)
            self._launched_with = await asyncio.to_thread(self._note_covered, launch)
            return launch

    def expect_changes(self) -> None:
        """Call it when another node may work here next."""
        self._may_have_changed = True

    async def break_locks(self) -> None:
        """Call it on taking over from another node, which may be paused or cut off with the locks still held."""
        for lock in (self._layout.operation_lock, self._layout.turn_lock):
            with suppress(OSError):  # The next operation meets it again, and reports it.
                await asyncio.to_thread(lock.unlink)

    def in_use(self) -> AbstractAsyncContextManager[object]:
        """While it lasts, `undo`, `sync`, `push` and removal are refused."""
        return locked(self._layout.turn_lock, shared=True)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[TurnStart]:
        """Surrounds a turn. While it lasts, the files are not rewritten or removed, and a renewed login is shared."""
        async with self.in_use(), self._login.kept_fresh(self._layout):
            async with self._operation() as changes:
                start = await self._catch_up(changes) if changes and not self._turns else TurnStart()
                self._turns += 1
                self._may_have_changed = True
            try:
                yield start
            finally:
                self._turns -= 1

    async def checkpoint(self, *, used_tools: bool = True) -> tuple[str, ...]:
        """Call it as a turn ends. Returns the files that it changed, which takes no process if it used no tool."""
        files: tuple[str, ...] = ()
        if used_tools and self._options.private:
            async with self._changes() as changes:
                files = await changes.record_files()
        self._may_have_changed = self._turns > 1
        return files

    async def checkpoints_cover(self, files: Sequence[Path]) -> bool:
        """Whether `undo` could bring all of these back, which it cannot for a file that git ignores."""
        with suppress(OSError, WorkspaceError):
            return self._checkout is not None and await self._checkout.ignores_none_of(files)
        return False

    async def diff(self) -> Diff:
        async with self._changes() as changes:
            return await changes.diff()

    async def undo(self) -> tuple[str, ...]:
        """Takes back the last turn that changed files, or the last `sync`. Returns the files that it restored."""
        async with self._changes(between_turns=True) as changes:
            self._not_followed = None
            return await changes.undo()

    async def sync(self) -> Synced:
        async with self._changes(between_turns=True) as changes:
            return await changes.sync(await self._project.latest(thorough=True))

    async def push(self, name: str, message: str) -> Pushed:
        async with self._changes(between_turns=True) as changes:
            push = Push(self._layout, changes, self._project, await self._project.latest(), self._options.push_remote)
            return await push.run(name, message)

    async def remove_attachments(self, conversation: str) -> None:
        """It makes nothing and runs no setup."""
        if not await asyncio.to_thread(self.exists):
            return
        async with self._in_order, operation(self._layout.operation_lock):
            if record := await asyncio.to_thread(load, self._layout):
                self._subfolder = PurePath(record.current.base.subfolder if record.current and self.is_private else "")
                await asyncio.to_thread(remove_copies, self, conversation)

    async def forget(self, session_id: str) -> bool:
        """Removes the agent's transcript of a session, if the agent is known. False if its own command failed."""
        agent, words = recognise(self._options.command)
        if not session_id[:1].isalnum() or not agent.names:
            return True
        async with self._in_order, operation(self._layout.operation_lock):
            if self._options.sandbox and not await asyncio.to_thread(self._layout.home.exists):
                return True
            await asyncio.to_thread(forget_session, self._layout.home, agent, self._options, session_id)
            if not agent.forget:
                return True
            launch = await asyncio.to_thread(self._agents_own_command, words, *agent.forget, session_id)
            return (await run(launch, timeout=_FORGET_TIMEOUT)).code == 0

    def _agents_own_command(self, words: int, *arguments: str) -> Launch:
        """It needs no checkout, so that a setup that fails cannot keep a transcript from being removed."""
        has_checkout = self._layout.work.exists()
        options = self._options
        folder = self.folder if has_checkout else self._layout.home if options.sandbox else options.cwd
        command = (*agent_command(options, folder)[:words], *arguments)
        return launch_in(self._layout, options, folder, command, alone=False)

    async def _catch_up(self, changes: Changes) -> TurnStart:
        if self._may_have_changed:
            await changes.record_files()
        latest, now = await self._project.latest(), changes.current
        if latest == now.base:
            return TurnStart()
        if (latest != self._not_followed or now.tree == now.base.tree) and (synced := await changes.follow(latest)):
            return TurnStart(followed=synced.files)
        self._not_followed = latest
        return TurnStart(behind=True)

    @asynccontextmanager
    async def _changes(self, *, between_turns: bool = False) -> AsyncIterator[Changes]:
        if not self._options.private:
            raise WorkspaceError(Reason.SHARED)
        async with self._operation() as changes, AsyncExitStack() as stack:
            assert changes
            if between_turns:
                await stack.enter_async_context(locked(self._layout.turn_lock, wait=False))
            yield changes

    @asynccontextmanager
    async def _operation(self, on_setup: Callable[[], Awaitable[None]] | None = None) -> AsyncIterator[Changes | None]:
        """Holds the lock on a workspace that is complete. The record is read anew: the CLI may have removed it."""
        async with self._in_order, operation(self._layout.operation_lock):
            record = await asyncio.to_thread(self._load_or_make)
            self._created = record.created
            yield await self._complete_checkout(record, on_setup) if self._options.private else None

    def _load_or_make(self) -> Record:
        layout, options = self._layout, self._options
        if not options.private and not options.cwd.is_dir():
            raise WorkspaceError(Reason.NO_PROJECT, str(options.cwd))
        record = load(layout)
        is_renamed = record and self.owner.names not in (record.owner.names, ("", ""))
        if record is None or record.sandbox != options.sandbox or record.created != self._created or is_renamed:
            layout.root.chmod(0o700)
            for folder in (layout.folder, layout.home, layout.tools, layout.attachments, layout.given_logins):
                folder.mkdir(mode=0o700, exist_ok=True)
            record = record or Record(agent=options.agent, owner=self.owner, sandbox=False, created=time.time())
            record.sandbox, record.owner = options.sandbox, self.owner if is_renamed else record.owner
            store(layout, record)
        return record

    async def _complete_checkout(self, record: Record, on_setup: Callable[[], Awaitable[None]] | None) -> Changes:
        if self._checkout is None:
            search_path = self._options.environment.get("PATH", os.defpath)
            self._checkout = await asyncio.to_thread(Checkout, self._layout, record, search_path)
        changes = Changes(self._layout, record, self._checkout)
        if record.current is None:
            version = await self._project.latest(thorough=True)
            await self._checkout.create(version)
            # Only now does the checkout count. After a crash before this, it is made again.
            record.current = Checkpoint(tree=version.tree, base=version)
            self._may_have_changed = False
            await changes.store()
        await changes.recover()
        self._subfolder = PurePath(changes.current.base.subfolder)
        if not record.set_up:
            await self._set_up(changes, on_setup)
        return changes

    async def _set_up(self, changes: Changes, on_setup: Callable[[], Awaitable[None]] | None) -> None:
        if await asyncio.to_thread(self._layout.restored.exists):
            with await asyncio.to_thread(self._layout.restored.open, "rb") as bundle:
                await changes.merge_saved(bundle)
            await asyncio.to_thread(self._layout.restored.unlink)
        if script := self._options.setup:
            if on_setup:
                await on_setup()
            # The project may have had its setup mended since the last try.
            if (latest := await self._project.latest(thorough=True)) != changes.current.base:
                await changes.checkout.exclude_new_files()
                await changes.follow(latest)
            launch = await self._launch_of(("/bin/sh", "-c", f"exec 1>&2\n{script}"))
            done = await run(launch, timeout=self._options.setup_timeout)
            if done.code != 0:
                raise WorkspaceError(Reason.SETUP_TIMED_OUT if done.code is None else Reason.SETUP_FAILED, done.errors)
            await changes.checkout.exclude_new_files()
            changes.record.current = await changes.look()
        changes.record.set_up = True
        await changes.store()

    async def _launch_of(self, command: Sequence[str], *, alone: bool = True) -> Launch:
        await self._login.give(self._layout)
        project = None
        if self._options.private:
            await asyncio.to_thread(make_beneath, self._layout.work, self._subfolder)
            await self._project.latest()
            project = self._project.repository.top if self._project.repository else None
        arguments = (self._layout, self._options, self.folder, command)
        return await asyncio.to_thread(launch_in, *arguments, alone=alone, project=project)

    def _note_covered(self, launch: Launch) -> object:
        self._covered = [path for path in self._options.hidden if str(path.resolve()) in launch.command]
        return self._what_a_process_depends_on()

    def _what_a_process_depends_on(self) -> object:
        """When a hidden file is replaced on the host, the kernel takes its cover out of every running sandbox."""
        covers = [identity(path) for path in self._covered if not path.is_dir()]
        return self._created, self._subfolder, covers, self._login.swaps
