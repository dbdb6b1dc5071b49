"""Keeps one login working in every private home.

Each home has a copy of the operator's login file. When an agent renews its tokens, they alone are written into the
operator's file, and from there into the other homes.
"""

import asyncio
import base64
import fcntl
import json
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path, PurePath
from typing import Any

import structlog

from bridge.media.disk import error_code, opened
from bridge.workspaces.files import place_beneath, read_beneath, remove_beneath, write_durably
from bridge.workspaces.known_agents import operators_file, recognise
from bridge.workspaces.layout import Layout
from bridge.workspaces.options import Options, key_prefix

log = structlog.get_logger()

_INTERVAL = 0.5
_RENEWED_KEY = re.compile(r"(?i)(?:access|refresh|id)(?:_?token)?|expir(?:es|y)(?:_?(?:at|in|date))?|last_refresh")
# A token or a time. It cannot be a URL or a command.
_RENEWED_VALUE = re.compile(r"[\w.~+=-][\w.~+/=-]{0,16383}|\d{4}-\d\d-\d\dT[\d:.+Z-]{1,30}", re.ASCII)


class SharedLogin:
    def __init__(self, root: Path, options: Options) -> None:
        names = recognise(options.command)[0].logins if options.sandbox else ()
        home, environment = options.operator_home, options.whole_environment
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
        try:
            yield
        finally:
            self._turns -= 1
            if self._watcher and not self._turns:
                self._watcher.cancel()
                self._watcher = None
            await self._share([workspace])

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_INTERVAL)
            await self._share(None)

    async def _share(self, among: list[Layout] | None, reset: Layout | None = None) -> None:
        """`among` is None for all workspaces."""
        try:
            if self._files:
                await asyncio.to_thread(self._exchange_all, among, reset)
        except OSError as error:
            log.warning("workspace.login_not_shared", agent=self._agent, detail=error_code(error))

    def _exchange_all(self, among: list[Layout] | None, reset: Layout | None) -> None:
        for relative, file in self._files.items():
            if file.is_file():
                real = file.resolve()
                with opened(real.parent, folder=True) as folder:
                    # Two of the bridge's agents may share one login.
                    fcntl.flock(folder, fcntl.LOCK_EX)
                    _exchange(real, relative, among or self._workspaces(), reset)
            elif reset:
                # The operator has logged out.
                remove_beneath(reset.home, relative)
                remove_beneath(reset.given_logins, relative)

    def _workspaces(self) -> list[Layout]:
        """All on disk, since one may have renewed the login just before the bridge crashed."""
        return [Layout(self._root, folder.name) for folder in self._root.glob(f"{key_prefix(self._agent)}*")]


def _exchange(file: Path, relative: PurePath, workspaces: Sequence[Layout], reset: Layout | None) -> None:
    current = original = file.read_bytes()
    given = {workspace: read_beneath(workspace.given_logins, relative) for workspace in workspaces}
    for workspace in workspaces:
        if (before := given[workspace]) and (copy := read_beneath(workspace.home, relative)) and copy != before:
            with suppress(ValueError, RecursionError):
                ours = json.loads(current)
                if (renewed := _renewed(ours, json.loads(before), json.loads(copy))) != ours:
                    current = json.dumps(renewed, indent=2).encode()
    if current != original:
        write_durably(file, current)
    for workspace in workspaces:
        if workspace == reset or given[workspace] not in (None, current):
            # A home that was removed, or that its agent has locked, must not keep the login from the others.
            with suppress(OSError):
                place_beneath(workspace.home, relative, current)
                place_beneath(workspace.given_logins, relative, current)


def _renewed(ours: Any, given: Any, theirs: Any) -> Any:
    """`ours`, with each set of tokens that an agent renewed, unless we have had a newer set since it was `given`."""
    if not (isinstance(ours, dict) and isinstance(given, dict) and isinstance(theirs, dict)):
        if isinstance(ours, list) and isinstance(given, list) and isinstance(theirs, list):
            return [_renewed(*each) for each in zip(ours, given, theirs, strict=True)]
        return ours
    result = {key: _renewed(value, given.get(key), theirs.get(key)) for key, value in ours.items()}
    keys = [key for key in ours if _RENEWED_KEY.fullmatch(key) and key in theirs and theirs[key] != given.get(key)]
    if all(ours[key] == given.get(key) and _may_replace(ours[key], theirs[key]) for key in keys):
        result |= {key: theirs[key] for key in keys}
    return result


def _may_replace(old: Any, new: Any) -> bool:
    if isinstance(old, str) and isinstance(new, str):
        return bool(_RENEWED_VALUE.fullmatch(new)) and _account(old) == _account(new)
    return type(old) in (int, float) and type(new) in (int, float) and 0 <= new < 1e18


def _account(token: str) -> tuple[Any, Any] | None:
    """Whom a JSON web token is for. Other tokens do not say."""
    with suppress(ValueError, IndexError, AttributeError):
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return claims.get("iss"), claims.get("sub")
    return None
