"""Runs git, inside a sandbox or outside."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from bridge.agents.protocol import Launch
from bridge.workspaces.errors import Reason, WorkspaceError
from bridge.workspaces.running import Finished, run

_TIMEOUT = 900
# When git packs files as it reads them, its time grows with the square of their number.
_FILES_AT_ONCE = 10_000
_OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")
_ALWAYS = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false")

OUR_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "dingbridge"), ("EMAIL", "dingbridge@dingbridge.invalid"))
}
LFS_SETTINGS = {
    "filter.lfs.process": "git-lfs filter-process",
    "filter.lfs.clean": "git-lfs clean -- %f",
    "filter.lfs.smudge": "git-lfs smudge -- %f",
    "lfs.skipDownloadErrors": "true",
}
# Keeps git from converting a plain folder's files.
NO_CONVERSION = b"* -text -filter -ident -working-tree-encoding\n"


@dataclass(frozen=True, slots=True)
class Git:
    """`sandbox` is a bubblewrap command line, or empty. A `directory` has `folder` as its work tree."""

    folder: Path
    environment: Mapping[str, str] = field(repr=False)
    sandbox: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()
    directory: Path | None = None

    @classmethod
    def unconfigured(cls, folder: Path, search_path: str) -> "Git":
        """Reads none of the operator's settings."""
        ignored = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull, "HOME": "/nonexistent"}
        return cls(folder, {"PATH": search_path, **ignored, **OUR_IDENTITY})

    @classmethod
    def as_operator(cls, folder: Path, environment: Mapping[str, str]) -> "Git":
        elsewhere = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
        return cls(folder, {name: value for name, value in environment.items() if name not in elsewhere})

    def with_variables(self, variables: Mapping[str, str]) -> "Git":
        return replace(self, environment={**self.environment, **variables})

    async def attempt(self, *arguments: str, feed: bytes | IO[bytes] = b"", into: IO[bytes] | None = None) -> Finished:
        settings = (word for setting in (*_ALWAYS, *self.settings) for word in ("-c", setting))
        directory = (f"--git-dir={self.directory}", "--work-tree=.") if self.directory else ()
        command = (*self.sandbox, "git", "-C", str(self.folder), *directory, *settings, *arguments)
        environment = {**self.environment, "LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0"}
        done = await run(Launch(command, Path("/"), environment), timeout=_TIMEOUT, feed=feed, into=into)
        return replace(done, errors=_URL_CREDENTIALS.sub("", done.errors))

    async def __call__(self, *arguments: str, feed: bytes | IO[bytes] = b"", into: IO[bytes] | None = None) -> bytes:
        done = await self.attempt(*arguments, feed=feed, into=into)
        if done.code != 0:
            raise WorkspaceError(Reason.GIT_FAILED, f"git {arguments[0]}: {done.errors or 'did not finish'}")
        return done.output

    async def object_id(self, *arguments: str, feed: bytes = b"") -> str:
        """Checked, because an id from a sandbox becomes an argument outside it."""
        printed = (await self(*arguments, feed=feed)).decode(errors="replace").strip()
        if not _OBJECT_ID.fullmatch(printed):
            raise WorkspaceError(Reason.GIT_FAILED, f"git {arguments[0]} printed no object id")
        return printed

    async def entries(self, *arguments: str) -> list[bytes]:
        """For a command that is given `-z`."""
        return (await self(*arguments)).split(b"\0")[:-1]

    async def changed(self, old: str, new: str) -> tuple[str, ...]:
        """The files that differ between two trees."""
        if old == new:
            return ()
        return tuple(map(readable, await self.entries("diff-tree", "-r", "-z", "--name-only", old, new)))

    async def stage_all(self, excluded: Sequence[str] = ()) -> bool:
        """Makes the index match the work tree, and says whether it had to. A repository within counts as its files."""
        listing = ("ls-files", "-z", "--others", "--exclude-standard", *(f"--exclude={each}" for each in excluded))
        if not (changed := await self.entries(*listing, "--modified")):
            return False
        # Whatever is no longer a file leaves first, since a folder or a link may have taken its place.
        gone = ("diff-files", "-z", "--name-only", "--diff-filter=DT", "--ignore-submodules=dirty")
        if names := await self(*gone):
            await self("update-index", "-z", "--force-remove", "--stdin", feed=names)
            changed = await self.entries(*listing, "--modified")
        entered: set[bytes] = set()
        while repositories := {name for name in changed if name.endswith(b"/")} - entered:
            # Git enters a folder of which the index already has a file. This one is then dropped as missing.
            empty = (await self.object_id("hash-object", "-w", "--stdin")).encode()
            placeholders = b"".join(b"100644 %s\t%s.dingbridge-placeholder\0" % (empty, name) for name in repositories)
            await self("update-index", "-z", "--index-info", feed=placeholders)
            entered |= repositories
            changed = await self.entries(*listing, "--modified")
        files = [name + b"\0" for name in changed if not name.endswith(b"/")]
        for start in range(0, len(files), _FILES_AT_ONCE):
            names = b"".join(files[start : start + _FILES_AT_ONCE])
            await self("update-index", "-z", "--add", "--remove", "--replace", "--stdin", feed=names)
        return True

    async def tree_with_changes(self, start: str | None, old: str, new: str, index: Path) -> str:
        """`start`, or an empty tree, in which each file that differs between `old` and `new` is as in `new`."""
        git = self.with_variables({"GIT_INDEX_FILE": str(index)})
        await git("read-tree", start or "--empty")
        raw = await git.entries("diff-tree", "-r", "-z", old, new)
        changes = ((summary.split(), name) for summary, name in zip(raw[::2], raw[1::2], strict=True))
        lines = b"".join(b"%s %s\t%s\0" % (words[1], words[3], name) for words, name in changes)
        await git("update-index", "-z", "--index-info", feed=lines)
        return await git.object_id("write-tree")


def readable(name: bytes) -> str:
    return name.decode(errors="replace")


def exact_pattern(name: str) -> str:
    """A pattern for an ignore file that matches only that path."""
    return "/" + re.sub(r"([\\*?\[ ])", r"\\\1", name).replace("\n", "?")


def make_repository(directory: Path, like_id: str, settings: Mapping[str, str]) -> None:
    """Writes an empty git directory whose object ids are as long as `like_id`. It blocks."""
    for name in ("objects/info", "refs/heads", "info"):
        (directory / name).mkdir(parents=True, exist_ok=True)
    values = dict(settings)
    if len(like_id) == 64:
        values |= {"core.repositoryFormatVersion": "1", "extensions.objectFormat": "sha256"}
    lines = []
    for key, value in ({"core.repositoryFormatVersion": "0"} | values).items():
        section, *subsection, name = key.split(".")
        header = " ".join((section, *(f'"{each}"' for each in subsection)))
        text = re.sub(r'["\\\x00-\x1f]', "", value)
        lines.append(f'[{header}]\n\t{name} = "{text}"\n')
    (directory / "config").write_text("".join(lines), "utf-8", errors="replace")
    (directory / "HEAD").write_text("ref: refs/heads/main\n")
