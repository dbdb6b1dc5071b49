"""Blocking file operations. Those that take a `root` follow no link beneath it, since an agent may have planted one."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePath

from bridge.media.disk import opened, replacing

_LARGEST_READ = 1 << 20


@contextmanager
def folder_beneath(root: Path, relative: PurePath, *, make: bool = False) -> Iterator[int]:
    """A descriptor of the folder. With `make`, a link or file that is in the way is replaced."""
    with ExitStack() as stack:
        folder = stack.enter_context(opened(root, folder=True))
        for name in relative.parts:
            if make:
                with suppress(FileNotFoundError):
                    if not stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
                        os.unlink(name, dir_fd=folder)
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            folder = stack.enter_context(opened(name, folder, folder=True))
        yield folder


def make_beneath(root: Path, relative: PurePath) -> None:
    with folder_beneath(root, relative, make=True):
        pass


def read_beneath(root: Path, relative: PurePath) -> bytes | None:
    """The start of a regular file, or None if there is no such file."""
    with suppress(OSError), folder_beneath(root, relative.parent) as folder, opened(relative.name, folder) as file:
        if stat.S_ISREG(os.fstat(file).st_mode):
            return os.read(file, _LARGEST_READ)
    return None


def place_beneath(root: Path, relative: PurePath, content: bytes | Path) -> None:
    """Puts a file there, or for a `Path` a link to it, in place of whatever is there."""
    with folder_beneath(root, relative.parent, make=True) as folder:
        if isinstance(content, Path):
            remove(relative.name, folder)
            os.symlink(content, relative.name, dir_fd=folder)
            return
        with suppress(FileNotFoundError):
            if stat.S_ISDIR(os.lstat(relative.name, dir_fd=folder).st_mode):
                remove(relative.name, folder)
        with replacing(relative.name, folder) as file:
            file.write(content)


def remove_beneath(root: Path, relative: PurePath) -> None:
    with suppress(OSError), folder_beneath(root, relative.parent) as folder:
        remove(relative.name, folder)


def write_durably(path: Path, content: bytes) -> None:
    """After a crash the file is whole, with its old or its new content."""
    with opened(path.parent, folder=True) as folder, replacing(path.name, folder) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def remove(name: Path | str, parent: int | None = None) -> None:
    """Removes a file, a link or a whole folder, if it is there."""
    try:
        if not stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
            os.unlink(name, dir_fd=parent)
            return
    except FileNotFoundError:
        return
    try:
        shutil.rmtree(name, dir_fd=parent)
    except PermissionError:
        # Some tools, such as Go's, leave read-only folders.
        for _, _, _, folder in os.fwalk(name, dir_fd=parent):
            os.fchmod(folder, 0o700)
        shutil.rmtree(name, dir_fd=parent)


def size_on_disk(root: Path) -> int:
    """It does not recurse, since an agent decides how deep its folders go."""
    total, left = 0, [str(root)]
    while left:
        with suppress(OSError):
            status = os.lstat(path := left.pop())
            total += status.st_blocks * 512
            if stat.S_ISDIR(status.st_mode):
                with os.scandir(path) as entries:
                    left += (entry.path for entry in entries)
    return total


def identity(path: Path) -> tuple[int, int, int] | None:
    """Differs after the file is written or replaced."""
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_mtime_ns, status.st_size
    return None
