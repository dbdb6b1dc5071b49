"""Bringing attachments to disk, from the moment that their message is recorded."""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import pybase64
import structlog
from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from bridge.channel.shared import Channel, Shared
from bridge.media.disk import sync_to_disk
from bridge.media.names import file_type, stored_name
from bridge.media.pictures import check_picture
from bridge.model import Attachment, AttachmentError, Envelope, Problem, StoredFile
from bridge.store.database import StoreError
from bridge.store.records import AttachmentRecord, Message
from bridge.tasks import Tasks, Turnstile

log = structlog.get_logger()

ATTEMPTS = 3
STALLS = 2
SPOOL = "spool"
_SPOOLED = "dingbridge.spooled"
_SYNC_WAITS_FOR_TURN = 0.25
_PIECES_PER_PASS = 2
_Outcome = asyncio.Future[tuple[StoredFile | None, Problem | None]]


def spool_shorthand(envelope: Envelope, state_dir: Path) -> Envelope:
    """Turns the image pair into a first attachment on disk. Its label is dropped, since the bytes decide."""
    path = state_dir / SPOOL / secrets.token_hex(12)
    path.parent.mkdir(exist_ok=True)
    try:
        picture = pybase64.b64decode(envelope.image_base64 or "")
    except ValueError:
        picture = b""  # Reported later, in its place, as not being a picture.
    path.write_bytes(picture)
    sync_to_disk(path)
    first = Attachment("image", {_SPOOLED: path.name})
    return replace(envelope, parts=(first, *envelope.parts), image_base64=None, image_mime_type=None)


class Downloads:
    """Fills in each `AttachmentRecord` with a file or a problem."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._gates: dict[tuple[str, int], asyncio.Semaphore] = {}
        self._running: dict[int, _Outcome] = {}
        self._storing: dict[int, asyncio.Task[None]] = {}
        self._may_sync: dict[int, asyncio.Event] = {}
        self._turnstile = Turnstile(_PIECES_PER_PASS)
        self._tasks = Tasks()

    def start(self, channel: str, conversation_id: int, message: Message) -> None:
        counts: Counter[bool] = Counter()
        for attachment, record in zip(message.envelope.attachments, message.attachments, strict=True):
            is_picture = attachment.kind == "image"
            counts[is_picture] += 1
            if record.file or record.problem:
                continue
            if running := self._running.get(record.id):
                # A retry has its own copy of a record whose download is still going, or not yet stored.
                self._follow(running, record)
                continue
            self._running[record.id] = asyncio.get_running_loop().create_future()
            self._may_sync[record.id] = asyncio.Event()
            too_many = counts[is_picture] > self._shared.limits.pictures_per_turn
            work = self._settle(self._shared.channels[channel], conversation_id, attachment, record, too_many)
            self._storing[record.id] = self._tasks.spawn(work)

    @staticmethod
    def _follow(running: _Outcome, record: AttachmentRecord) -> None:
        if running.done():
            _fill(record, running)
        else:
            running.add_done_callback(partial(_fill, record))

    async def wait(self, record: AttachmentRecord) -> None:
        if not (record.file or record.problem):
            await asyncio.shield(self._running[record.id])

    def store_now(self, records: Iterable[AttachmentRecord]) -> None:
        """Until then a file's sync waits a little, since the commit that starts its turn would queue behind it."""
        for record in records:
            if may_sync := self._may_sync.get(record.id):
                may_sync.set()

    async def until_stored(self, record: AttachmentRecord) -> None:
        self.store_now([record])
        if storing := self._storing.get(record.id):
            await asyncio.wait([storing])

    async def flush(self) -> None:
        await self._tasks.wait()

    async def close(self) -> None:
        await self._tasks.close()

    async def _settle(
        self, channel: Channel, conversation_id: int, attachment: Attachment, record: AttachmentRecord, too_many: bool
    ) -> None:
        started = time.monotonic()
        try:
            if too_many:
                raise AttachmentError(Problem.TOO_MANY)
            record.file = await self._download(channel, self._shared.media_folder(conversation_id), attachment, record)
        except AttachmentError as error:
            record.problem = error.problem
            log.warning("media.failed", kind=record.kind, problem=error.problem.value, detail=error.detail)
        except OSError as error:
            record.problem = Problem.DISK_FULL
            log.error("media.failed", kind=record.kind, problem=record.problem.value, detail=error.strerror)
        except Exception:
            record.problem = Problem.UNREACHABLE
            log.exception("media.failed", kind=record.kind, problem=record.problem.value)
        else:
            milliseconds = round((time.monotonic() - started) * 1000)
            file = record.file
            log.info("media.downloaded", kind=record.kind, mime_type=file.mime_type, bytes=file.size, ms=milliseconds)
        # The turn goes on while the file is synced. Until its row says so, a restart would fetch it again.
        ended_at = time.time()
        self._running[record.id].set_result((record.file, record.problem))
        try:
            with suppress(StoreError, OSError):
                if record.file:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._may_sync[record.id].wait(), _SYNC_WAITS_FOR_TURN)
                    await asyncio.to_thread(sync_to_disk, record.file.path)
                await self._shared.store.inbox.settle(record, ended_at)
                if _SPOOLED in attachment.source and record.file:
                    self._spooled(attachment).unlink()
        finally:
            del self._running[record.id], self._storing[record.id], self._may_sync[record.id]
        self._shared.watchers.stored(conversation_id)

    async def _download(
        self, channel: Channel, folder: Path, attachment: Attachment, record: AttachmentRecord
    ) -> StoredFile:
        await self._turnstile.wait()
        limits = self._shared.limits
        gate = self._gate(channel)
        folder.mkdir(parents=True, exist_ok=True)
        unfinished = folder / f".{record.id}.part"
        stalls = 0

        def worth_retrying(error: BaseException) -> bool:
            nonlocal stalls
            if not isinstance(error, AttachmentError):
                return False
            stalls += error.problem is Problem.STALLED
            return error.transient and stalls < STALLS

        async def attempt() -> StoredFile:
            async with gate:
                source = self._read_spool(attachment) if _SPOOLED in attachment.source else channel.fetch(attachment)
                await _save(source, unfinished, limits.download_bytes, self._turnstile)
            return await asyncio.to_thread(_keep, unfinished, attachment, limits.picture_pixels)

        retrying = AsyncRetrying(
            retry=retry_if_exception(worth_retrying),
            stop=stop_after_attempt(ATTEMPTS),
            wait=wait_random_exponential(0.2, max=2),
            reraise=True,
        )
        try:
            return await retrying(attempt)
        except BaseException:
            unfinished.unlink(missing_ok=True)
            raise

    def _gate(self, channel: Channel) -> asyncio.Semaphore:
        key = (channel.name, channel.settings.download_concurrency)
        if key not in self._gates:
            self._gates[key] = asyncio.Semaphore(key[1])
        return self._gates[key]

    def _spooled(self, attachment: Attachment) -> Path:
        return self._shared.state_dir / SPOOL / Path(attachment.source[_SPOOLED]).name

    async def _read_spool(self, attachment: Attachment) -> AsyncGenerator[bytes, None]:
        try:
            yield await asyncio.to_thread(self._spooled(attachment).read_bytes)
        except FileNotFoundError:
            raise AttachmentError(Problem.EXPIRED) from None


def _fill(record: AttachmentRecord, done: _Outcome) -> None:
    record.file, record.problem = done.result()


async def _save(source: AsyncGenerator[bytes, None], path: Path, max_bytes: int, turnstile: Turnstile) -> None:
    size = 0
    async with aclosing(source):
        with path.open("wb") as file:
            async for piece in source:
                size += len(piece)
                if size > max_bytes:
                    raise AttachmentError(Problem.TOO_LARGE)
                await turnstile.wait()  # Until this is written, the connection reads no further.
                file.write(piece)


def _keep(path: Path, attachment: Attachment, max_pixels: int) -> StoredFile:
    """Learns what a download is from its bytes, and names it. A picture sent as a file is a picture too."""
    try:
        file = check_picture(path, max_pixels)
    except AttachmentError:
        if attachment.kind == "image":
            raise
        file = StoredFile(path, file_type(path, attachment.name), path.stat().st_size)
    return replace(file, path=path.rename(path.with_name(stored_name(attachment.name, file.mime_type, time.time()))))
