"""Keeps one login working in every private home.

Each home has a copy of the operator's login file. When an agent renews tokens that are due, they alone are written
into the operator's file, and from there into the other homes. Only the provider can tell a real token from a made-up
one, so the set that is not in use is kept as a spare, which takes over if the provider refuses the other.
"""

import asyncio
import fcntl
import hashlib
import json
import math
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path, PurePath
from typing import NamedTuple

import structlog

from bridge.agents.events import AgentError
from bridge.agents.presets import operators_file, recognise
from bridge.media.disk import error_code, opened
from bridge.workspaces.files import place_beneath, read_beneath, remove_beneath, write_durably
from bridge.workspaces.layout import Layout, spare_login
from bridge.workspaces.options import Options, key_prefix
from bridge.workspaces.renewals import renewed

log = structlog.get_logger()

_INTERVAL = 0.5


class SharedLogin:
    """`swaps` counts the times that a spare took over. Agents read their login as they start, so they must restart."""

    def __init__(self, root: Path, options: Options) -> None:
        names = recognise(options.command)[0].logins if options.sandbox else ()
        home, environment = options.operator_home, options.whole_environment
        self.swaps = 0
        self._files = {PurePath(name): operators_file(name, home, environment) for name in names}
        self._root, self._agent = root, options.agent
        self._turns = 0
        self._watcher: asyncio.Task[None] | None = None

    async def give(self, workspace: Layout) -> None:
        """Before its agent starts: a new copy, in place of whatever an earlier process made of it."""
        await self._share(None, reset=workspace)

    @asynccontextmanager
    async def kept_fresh(self, workspace: Layout) -> AsyncIterator[None]:
        """Agents renew their tokens during turns, so renewals are passed on before, during and after one."""
        await self._share([workspace])
        self._turns += 1
        if self._files and self._watcher is None:
            self._watcher = asyncio.create_task(self._watch())
        swaps, was_refused = self.swaps, False
        try:
            yield
        except AgentError as error:
            was_refused = error.failure in ("login", "model_key")
            raise
        finally:
            self._turns -= 1
            if self._watcher and not self._turns:
                self._watcher.cancel()
                self._watcher = None
            await (self._share(None, refused=(workspace, swaps)) if was_refused else self._share([workspace]))

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_INTERVAL)
            await self._share(None)

    async def _share(
        self, among: list[Layout] | None, reset: Layout | None = None, refused: tuple[Layout, int] | None = None
    ) -> None:
        """`among` is None for all workspaces. `refused` is a turn's workspace, and `swaps` as that turn began."""
        try:
            if self._files:
                await asyncio.to_thread(self._exchange_all, among, reset, refused)
        except OSError as error:
            log.warning("workspace.login_not_shared", agent=self._agent, detail=error_code(error))

    def _exchange_all(
        self, among: list[Layout] | None, reset: Layout | None, refused: tuple[Layout, int] | None
    ) -> None:
        for position, (relative, file) in enumerate(self._files.items()):
            if file.is_file():
                real, workspaces = file.resolve(), among or self._workspaces()
                with opened(real.parent, folder=True) as folder:
                    # Two of the bridge's agents may share one login.
                    fcntl.flock(folder, fcntl.LOCK_EX)
                    login = _LoginFile(real, relative, spare_login(self._root, real))
                    login.take_renewals(workspaces)
                    # Turns that fail together must not swap the login back and forth.
                    if refused and position == 0 and refused[1] == self.swaps and login.swap(refused[0]):
                        self.swaps += 1
                        log.warning("workspace.login_swapped", agent=self._agent)
                    login.hand_out(workspaces, reset)
            elif reset:
                # The operator has logged out.
                remove_beneath(reset.home, relative)
                remove_beneath(reset.given_logins, relative)

    def _workspaces(self) -> list[Layout]:
        """All on disk, since one may have renewed the login just before the bridge crashed."""
        return [Layout(self._root, folder.name) for folder in self._root.glob(f"{key_prefix(self._agent)}*")]


class _Spare(NamedTuple):
    """The `content` of a login file that is kept in reserve.

    `workspace` made the renewal. With `is_its_own` that renewal is this spare, and otherwise it is the login in use.
    `beside` is the hash of the operator's file. If anything else changes that file, the spare no longer counts.
    """

    content: str
    workspace: str
    is_its_own: bool
    beside: str = ""


class _LoginFile:
    """One of the operator's, while its folder is locked."""

    def __init__(self, file: Path, relative: PurePath, spare_file: Path) -> None:
        self._file, self._relative, self._spare_file = file, relative, spare_file
        self._current = file.read_bytes()

    def take_renewals(self, workspaces: Sequence[Layout]) -> None:
        for workspace in workspaces:
            before = read_beneath(workspace.given_logins, self._relative)
            if before and (copy := read_beneath(workspace.home, self._relative)) and copy != before:
                with suppress(ValueError, RecursionError):
                    self._take(workspace.key, before, copy)

    def _take(self, key: str, before: bytes, copy: bytes) -> None:
        ours, given, theirs = map(json.loads, (self._current, before, copy))
        spare = self._spare()
        # A workspace's second change must not push out the last tokens that came from elsewhere.
        earlier = spare if spare and spare.workspace == key and not spare.is_its_own else None
        if (due := renewed(ours, given, theirs, time.time())) != ours:
            self._store(json.dumps(due, indent=2), earlier or _Spare(self._current.decode(), key, is_its_own=False))
        elif not earlier and (early := renewed(ours, given, theirs, math.inf)) != ours:
            offered = _Spare(json.dumps(early, indent=2), key, is_its_own=True)
            if offered != spare:
                self._store(self._current.decode(), offered)

    def swap(self, refused: Layout) -> bool:
        """Puts the spare to use after the provider refused a workspace's login, and says whether it did.

        A refusal proves nothing if that workspace offered the spare itself, or was not using the shared login.
        """
        spare = self._spare()
        if not spare or (spare.is_its_own and spare.workspace == refused.key):
            return False
        if read_beneath(refused.given_logins, self._relative) != self._current:
            return False
        self._store(spare.content, _Spare(self._current.decode(), spare.workspace, not spare.is_its_own))
        return True

    def hand_out(self, workspaces: Sequence[Layout], reset: Layout | None) -> None:
        for workspace in workspaces:
            if workspace == reset or read_beneath(workspace.given_logins, self._relative) not in (None, self._current):
                # A home that was removed, or that its agent has locked, must not keep the login from the others.
                with suppress(OSError):
                    place_beneath(workspace.home, self._relative, self._current)
                    place_beneath(workspace.given_logins, self._relative, self._current)

    def _spare(self) -> _Spare | None:
        with suppress(OSError, ValueError, TypeError):
            spare = _Spare(*json.loads(self._spare_file.read_bytes()))
            return spare._replace(beside="") if spare.beside == hashlib.sha256(self._current).hexdigest() else None
        return None

    def _store(self, content: str, spare: _Spare) -> None:
        current = content.encode()
        self._spare_file.parent.mkdir(mode=0o700, exist_ok=True)
        write_durably(self._spare_file, json.dumps(spare._replace(beside=hashlib.sha256(current).hexdigest())).encode())
        if current != self._current:
            write_durably(self._file, current)
            self._current = current
