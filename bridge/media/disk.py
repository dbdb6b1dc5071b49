"""File operations relative to an open folder, so that a link swapped into a path cannot redirect them."""

import errno
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from bridge.model import AttachmentError, Problem

# Without O_NONBLOCK, opening a FIFO waits for a writer.
_READ_ONLY = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY


@contextmanager
def opened(name: Path | str, parent: int | None = None, *, folder: bool = False) -> Iterator[int]:
    """A descriptor for reading. A name within `parent` may not be a symlink."""
    flags = _READ_ONLY | (os.O_DIRECTORY if folder else 0) | (0 if parent is None else os.O_NOFOLLOW)
    descriptor = os.open(name, flags, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def replacing(name: str, parent: int) -> Iterator[BinaryIO]:
    """A new private file that takes the name only once it is complete."""
    partial = f".{secrets.token_hex(8)}.part"
    try:
        with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent), "wb") as file:
            yield file
        os.replace(partial, name, src_dir_fd=parent, dst_dir_fd=parent)
    except BaseException:
        with suppress(OSError):
            os.unlink(partial, dir_fd=parent)
        raise


def error_code(error: OSError) -> str:
    """Fit for the log, unlike the error's text, which names the file."""
    return errno.errorcode.get(error.errno or 0, type(error).__name__)


@contextmanager
def storing() -> Iterator[None]:
    """Reports a failure to write to our own disk as an attachment's problem."""
    try:
        yield
    except OSError as error:
        raise AttachmentError(Problem.DISK_FULL, error_code(error)) from None


def sync_to_disk(path: Path) -> None:
    """Makes a file durable, with its entry in its folder."""
    _sync(path)
    _sync(path.parent)


def sync_what_can_be(paths: Iterable[Path]) -> set[Path]:
    """Returns the files that are now durable. Each folder is synced once."""
    by_folder: dict[Path, list[Path]] = {}
    for path in paths:
        with suppress(OSError):
            _sync(path)
            by_folder.setdefault(path.parent, []).append(path)
    durable: set[Path] = set()
    for folder, files in by_folder.items():
        with suppress(OSError):
            _sync(folder)
            durable.update(files)
    return durable


def _sync(path: Path) -> None:
    with opened(path) as descriptor:
        os.fsync(descriptor)
