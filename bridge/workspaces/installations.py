"""Finds what a sandbox must show for a program to run, wherever it is installed. All of it reads the disk."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from bridge.workspaces.sandbox import beneath, exists, follow

# Not the whole prefix: beside these, a tool may keep its user's credentials, as ~/.cargo does.
_PARTS_OF_A_PREFIX = ("bin", "lib", "lib64", "libexec", "include", "share", "ssl", "pyvenv.cfg", "conda-meta")
_PARTS_OF_GO_AND_JAVA = ("pkg/tool", "go.env", "conf", "release")


class Installations:
    """`untrusted` folders are written by an agent, so nothing in them may decide what is shown."""

    def __init__(self, search_path: str, homes: Iterable[Path], untrusted: Sequence[Path] = ()) -> None:
        self._folders = [Path(folder) for folder in search_path.split(os.pathsep) if folder.startswith("/")]
        self._homes = [Path(os.path.realpath(home)) for home in homes]
        self._untrusted = untrusted
        self._seen: set[Path] = set()

    def locate(self, name: str) -> Path | None:
        found = shutil.which(name, path=os.pathsep.join(map(str, self._folders)))
        return Path(found) if found else None

    def of_search_path(self) -> Iterator[Path]:
        """The tools on PATH, but for the operator's own scripts in folders such as ~/bin."""
        for folder in self._folders:
            if (real := self._real(folder)) and real.name in ("bin", "sbin", ".bin", "shims"):
                yield from self._around(real)
                if not self._is_personal(real.parent):
                    yield folder

    def of_program(self, program: Path | None) -> Iterator[Path]:
        if program is None or program in self._seen or not (real := self._real(program)):
            return
        self._seen.add(program)
        yield from self.of_file(program)
        # A virtual environment's python is a link, and both of its ends are needed.
        if folder := self._real(program.parent):
            yield from self._around(folder)
        if real.parent.name == "bin" and real.parents[1].name == ".local":
            yield real.parents[1] / "lib"
        if real.parent != folder and not self._is_personal(real.parent) and real.parent.name != "bin":
            yield real.parent
        yield from self.of_program(self._interpreter(real))

    def of_file(self, file: Path) -> Iterator[Path]:
        if (real := self._real(file)) and real.is_file():
            yield file
            yield from self._around(real.parent)

    def _around(self, folder: Path) -> Iterator[Path]:
        """The installation that a folder of programs belongs to."""
        prefix = folder.parent
        if "node_modules" in folder.parts:
            yield Path(*folder.parts[: folder.parts.index("node_modules") + 1])
        elif self._is_personal(prefix):
            return
        elif folder.name == "shims":
            yield prefix
        elif folder.name == "bin":
            yield from (prefix / part for part in (*_PARTS_OF_A_PREFIX, *_PARTS_OF_GO_AND_JAVA))
            if exists(prefix / "go.env"):
                yield prefix
            with suppress(OSError):
                if base := re.search(r"^home *= *(/.*)", (prefix / "pyvenv.cfg").read_text(), re.MULTILINE):
                    yield from self.of_program(Path(base[1], "python3"))

    def _interpreter(self, program: Path) -> Path | None:
        with suppress(OSError), program.open("rb") as file:
            if (line := file.readline(512)).startswith(b"#!"):
                words = [word for word in os.fsdecode(line[2:]).split() if not word.startswith("-") and "=" not in word]
                names = [word for word in words if Path(word).name != "env"]
                return self.locate(names[0]) if names else None
        return None

    def _real(self, path: Path) -> Path | None:
        found = follow(path, self._untrusted)
        return found[0] if found and exists(found[0]) else None

    def _is_personal(self, folder: Path) -> bool:
        """Whether it holds more than one installation: a home, a folder above one, or one of its general folders."""
        general = ("", ".local", ".local/share", ".config", "Desktop", "Documents", "Downloads")
        return len(folder.parts) < 2 or any(beneath(home / name, [folder]) for home in self._homes for name in general)
