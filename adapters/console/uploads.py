"""Files that the operator has uploaded, in `<state_dir>/uploads/<conversation>/`, until they are swept."""

import asyncio
import re
import secrets
import shutil
import time
from collections.abc import AsyncIterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import structlog

from adapters.console.references import CONVERSATION, number_in
from adapters.console.screenshots import is_screenshot, recompress
from adapters.console.threads import in_thread
from bridge.channel.console import ConsoleHost
from bridge.media.disk import storing, sync_to_disk
from bridge.media.names import file_type
from bridge.media.pictures import check_picture
from bridge.model import AttachmentError, Problem, StoredFile, conversation_key

log = structlog.get_logger()
LIFETIME = 24 * 3600
SWEEP_INTERVAL = 3600


@dataclass(frozen=True, slots=True)
class NamedFile:
    id: str
    name: str
    file: StoredFile


def describe(path: Path, name: str, max_pixels: int, *, must_be_picture: bool = False) -> StoredFile:
    try:
        return check_picture(path, max_pixels)
    except AttachmentError:
        if must_be_picture:
            raise
        return StoredFile(path, file_type(path, name), path.stat().st_size)


async def save(
    host: ConsoleHost,
    conversation_id: int,
    name: str,
    pieces: AsyncIterable[bytes],
    *,
    as_picture: bool,
    compress: bool,
) -> NamedFile:
    """Raises `AttachmentError`, leaving nothing behind."""

    def finish() -> NamedFile:
        file = describe(path, name, host.limits.picture_pixels, must_be_picture=as_picture)
        if compress and is_screenshot(name, file):
            recompress(file)
        return _commit(name, replace(file, size=path.stat().st_size))

    with _new_upload(host, conversation_id) as path:
        with path.open("wb") as target:
            async for piece in pieces:
                if target.tell() + len(piece) > host.limits.download_bytes:
                    raise AttachmentError(Problem.TOO_LARGE)
                await in_thread(target.write, piece)
        return await in_thread(finish)


async def copy(host: ConsoleHost, conversation_id: int, source: NamedFile) -> NamedFile:
    with _new_upload(host, conversation_id) as path:
        await in_thread(shutil.copyfile, source.file.path, path)
        return await in_thread(_commit, source.name, replace(source.file, path=path))


def find(host: ConsoleHost, conversation_id: int, upload_id: str) -> NamedFile:
    """Raises `FileNotFoundError`."""
    path = _folder(host, conversation_id) / upload_id
    name = _name_file(path).read_bytes().decode()
    return NamedFile(upload_id, name, describe(path, name, host.limits.picture_pixels))


def discard(host: ConsoleHost, conversation_id: int, upload_id: str) -> None:
    for path in list(_folder(host, conversation_id).rglob(f"{upload_id}*")):
        path.unlink(missing_ok=True)


def remove_all(host: ConsoleHost, conversation_id: int) -> None:
    shutil.rmtree(_folder(host, conversation_id), ignore_errors=True)


def conversations_on_disk(host: ConsoleHost) -> list[int]:
    return [number_in(path.name) for path in _root(host).glob("*") if re.fullmatch(CONVERSATION, path.name)]


async def sweep_forever(host: ConsoleHost) -> None:
    """Removes old uploads, except in conversations where the core has yet to copy the files of a sent message."""
    while True:
        busy = {_folder(host, conversation_id) for conversation_id in await host.history.fetching_conversations()}
        if removed := await in_thread(_sweep, _root(host), busy):
            log.info("console.swept", files=removed)
        await asyncio.sleep(SWEEP_INTERVAL)


def _sweep(root: Path, spared: set[Path]) -> int:
    removed, oldest = 0, time.time() - LIFETIME
    for folder in set(root.glob("*")) - spared:
        # A conversation may be deleted meanwhile.
        with suppress(OSError):
            for path in [*sorted(folder.rglob("*"), reverse=True), folder]:
                if path.stat().st_mtime >= oldest:
                    continue
                if path.is_file():
                    path.unlink()
                    removed += 1
                elif not any(path.iterdir()):
                    path.rmdir()
    return removed


def _root(host: ConsoleHost) -> Path:
    return host.state_dir / "uploads"


def _folder(host: ConsoleHost, conversation_id: int) -> Path:
    return _root(host) / conversation_key(conversation_id)


def _name_file(path: Path) -> Path:
    return path.with_suffix(".name")


@contextmanager
def _new_upload(host: ConsoleHost, conversation_id: int) -> Iterator[Path]:
    path = _folder(host, conversation_id) / f"u{secrets.token_hex(12)}"
    with storing():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield path
        except FileNotFoundError:  # The conversation was deleted meanwhile.
            raise AttachmentError(Problem.NOT_FOUND) from None
        except BaseException:
            path.unlink(missing_ok=True)
            raise


def _commit(name: str, file: StoredFile) -> NamedFile:
    """An upload counts as complete once its `.name` file exists. Both are synced, since a message may rely on them."""
    sync_to_disk(file.path)
    _name_file(file.path).write_bytes(name.encode())
    sync_to_disk(_name_file(file.path))
    return NamedFile(file.path.name, name, file)
