"""The backup file: a gzipped tar of regular files, the first of which is a manifest. It is streamed both ways."""

import gzip
import io
import json
import os
import shutil
import tarfile
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from bridge.model import StoreError

MANIFEST = "dingbridge-backup.json"
_FORMAT = 1
_LARGEST_MANIFEST = 1 << 16
_PIECE = 1 << 20
_UNREADABLE = (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, OverflowError)


def write_archive(target: BinaryIO, files: Iterable[tuple[str, Path]]) -> int:
    """Stores each file under the name given with it, unless it is gone by then. Returns how many were stored."""
    count, manifest = 0, json.dumps({"format": _FORMAT, "created_at": time.time()}).encode()
    # gzip is here for its checksum. Pictures, which are most of a state, do not compress.
    with gzip.GzipFile("", "wb", 0, target) as stream, tarfile.open(fileobj=stream, mode="w") as tar:
        _add(tar, MANIFEST, io.BytesIO(manifest), len(manifest), time.time())
        for name, path in files:
            try:
                file = path.open("rb")
            except FileNotFoundError:
                continue
            with file:
                status = os.fstat(file.fileno())
                _add(tar, name, file, status.st_size, status.st_mtime)
            count += 1
    return count


def _add(tar: tarfile.TarFile, name: str, content: BinaryIO, size: int, modified_at: float) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mtime, member.mode = size, int(modified_at), 0o600
    tar.addfile(member, content)
    _forget_members(tar)


def _forget_members(tar: tarfile.TarFile) -> None:
    """tarfile keeps every header, which would make memory grow with the number of files."""
    tar.members.clear()  # type: ignore[attr-defined]


def created_at(archive: Path) -> float:
    """When the backup was made. Raises `StoreError` for any other file, and for a newer format."""
    try:
        with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
            first = tar.next()
            content = tar.extractfile(first) if first and first.isfile() and first.name == MANIFEST else None
            manifest = json.loads(content.read(_LARGEST_MANIFEST) if content else b"")
            if manifest["format"] > _FORMAT:
                raise StoreError(f"{archive} was made by a newer dingbridge; upgrade dingbridge")
            return float(manifest["created_at"])
    except (*_UNREADABLE, KeyError, TypeError):
        raise StoreError(f"{archive} is not a dingbridge backup, or is damaged") from None


def unpack(archive: Path, folder: Path, is_allowed: Callable[[str], bool]) -> None:
    """`is_allowed` judges the first part of each name. The content is known to be whole only once this returns."""
    with _reporting_damage(archive), gzip.open(archive) as stream:
        with tarfile.open(fileobj=stream, mode="r|") as tar:
            tar.next()  # The manifest.
            while member := tar.next():
                parts = member.name.split("/")
                content = tar.extractfile(member) if member.type == tarfile.REGTYPE else None
                if not content or {"", ".", ".."} & set(parts) or not is_allowed(parts[0]):
                    raise StoreError(f"{archive} holds {member.name!r}, which has no place in a backup")
                path = folder.joinpath(*parts)
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("xb") as file:
                    shutil.copyfileobj(content, file, _PIECE)
                os.utime(path, (member.mtime, member.mtime))
                _forget_members(tar)
        while stream.read(_PIECE):  # gzip compares its checksum at the very end.
            pass


@contextmanager
def _reporting_damage(archive: Path) -> Iterator[None]:
    try:
        yield
    except (*_UNREADABLE, FileExistsError, NotADirectoryError) as error:
        raise StoreError(f"{archive} is damaged: {error}") from None
