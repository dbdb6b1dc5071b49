"""Bringing attachments to disk, from the moment that their message is recorded."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import structlog
from tenacity import retry_if_exception, stop_after_attempt

from bridge.channel.base import FileName
from bridge.channel.fetching.saving import AttachmentSaver
from bridge.channel.fetching.spool import read_spooled, spooled_path
from bridge.channel.registries import Channel, Channels
from bridge.channel.settings import CurrentSettings
from bridge.channel.watchers import Watchers
from bridge.kit.backoff import Backoff
from bridge.kit.fairness import FairSlots
from bridge.kit.retrying import retried
from bridge.media.fitting import prefit
from bridge.media.names import file_type, stored_name
from bridge.media.pictures import check_picture
from bridge.model import Attachment, AttachmentError, Problem, StoredFile, well_formed
from bridge.records import AttachmentRecord, Message
from bridge.store.inbox import Inbox
from bridge.store.records import Conversation
from bridge.tasks import LoopThrottle, Tasks

log = structlog.get_logger()

STALLS = 2
_GIVE_UP = stop_after_attempt(3)
_PAUSE = Backoff(0.2, 2, jitter=1)
_PIECES_PER_PASS = 2
_FetchResult = asyncio.Future[tuple[str, StoredFile | None, Problem | None]]


class Downloads:
    """Fills in each `AttachmentRecord` with a file or a problem."""

    def __init__(self, inbox: Inbox, channels: Channels, watchers: Watchers, settings: CurrentSettings) -> None:
        self._inbox = inbox
        self._channels = channels
        self._watchers = watchers
        self._settings = settings
        self._slots_by_channel: dict[str, FairSlots] = {}
        self._running: dict[int, _FetchResult] = {}
        self._storing: dict[int, asyncio.Task[None]] = {}
        self._throttle = LoopThrottle(_PIECES_PER_PASS)
        self._tasks = Tasks()
        self._saver = AttachmentSaver(inbox, self._tasks)

    def start(self, conversation: Conversation, message: Message) -> None:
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
            too_many = counts[is_picture] > self._settings().limits.pictures_per_turn
            work = self._settle(
                self._channels[conversation.channel],
                conversation.id,
                message.envelope.sender.id,
                attachment,
                record,
                too_many,
            )
            self._storing[record.id] = self._tasks.spawn(work)

    @staticmethod
    def _follow(running: _FetchResult, record: AttachmentRecord) -> None:
        if running.done():
            _fill(record, running)
        else:
            running.add_done_callback(partial(_fill, record))

    async def wait(self, record: AttachmentRecord) -> None:
        if not (record.file or record.problem):
            await asyncio.shield(self._running[record.id])

    async def settled(self, record: AttachmentRecord) -> AttachmentRecord:
        """For a record that was read from the store, perhaps while its download was going on."""
        if record.file or record.problem:
            return record
        await self.until_stored(record)
        stored = await self._inbox.attachment(record.id)
        return stored if stored and (stored.file or stored.problem) else replace(record, problem=Problem.NOT_FOUND)

    def store_now(self, records: Iterable[AttachmentRecord]) -> None:
        if any(record.id in self._storing for record in records):
            self._saver.hurry()

    async def until_stored(self, record: AttachmentRecord) -> None:
        self.store_now([record])
        if storing := self._storing.get(record.id):
            await asyncio.wait([storing])

    async def flush(self) -> None:
        await self._tasks.wait()

    async def close(self) -> None:
        await self._tasks.close()

    async def _settle(
        self,
        channel: Channel,
        conversation_id: int,
        person: str,
        attachment: Attachment,
        record: AttachmentRecord,
        too_many: bool,
    ) -> None:
        started = time.monotonic()
        try:
            if too_many:
                raise AttachmentError(Problem.TOO_MANY)
            record.file = await self._download(
                channel, self._settings().media_folder(conversation_id), person, attachment, record
            )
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
        if record.file and record.file.is_picture:
            self._tasks.spawn(prefit(record.file, self._settings().limits))
        self._running[record.id].set_result((record.name, record.file, record.problem))  # The turn goes on meanwhile.
        try:
            is_stored = await self._saver.save(record)
        finally:
            del self._running[record.id], self._storing[record.id]
        if is_stored and record.file and (spooled := spooled_path(attachment, self._settings().files_dir)):
            with suppress(OSError):
                spooled.unlink()
        self._watchers.stored(conversation_id)

    async def _download(
        self, channel: Channel, folder: Path, person: str, attachment: Attachment, record: AttachmentRecord
    ) -> StoredFile:
        await self._throttle.wait()
        limits = self._settings().limits
        slots = self._slots_of(channel)
        folder.mkdir(parents=True, exist_ok=True)
        unfinished = folder / f".{record.id}.part"
        spooled = spooled_path(attachment, self._settings().files_dir)
        stalls = 0

        def worth_retrying(error: BaseException) -> bool:
            nonlocal stalls
            if not isinstance(error, AttachmentError):
                return False
            stalls += error.problem is Problem.STALLED
            return error.transient and stalls < STALLS

        async def attempt() -> StoredFile:
            async with slots.holding(person):
                source = read_spooled(spooled) if spooled else channel.fetch(attachment)
                await _save(source, record, unfinished, limits.download_bytes, self._throttle)
            return await asyncio.to_thread(_keep, unfinished, record, limits.picture_pixels)

        try:
            return await retried(attempt, retry=retry_if_exception(worth_retrying), stop=_GIVE_UP, wait=_PAUSE)
        except BaseException:
            unfinished.unlink(missing_ok=True)
            raise

    def _slots_of(self, channel: Channel) -> FairSlots:
        slots = self._slots_by_channel.setdefault(channel.name, FairSlots(0))
        slots.resize(channel.settings.download_concurrency)
        return slots


def _fill(record: AttachmentRecord, done: _FetchResult) -> None:
    record.name, record.file, record.problem = done.result()


async def _save(
    source: AsyncGenerator[bytes | FileName, None],
    record: AttachmentRecord,
    path: Path,
    max_bytes: int,
    throttle: LoopThrottle,
) -> None:
    size = 0
    async with aclosing(source):
        with path.open("wb") as file:
            async for piece in source:
                if isinstance(piece, FileName):
                    record.name = well_formed(piece.name)
                    continue
                size += len(piece)
                if size > max_bytes:
                    raise AttachmentError(Problem.TOO_LARGE)
                await throttle.wait()  # Until this is written, the connection reads no further.
                file.write(piece)


def _keep(path: Path, record: AttachmentRecord, max_pixels: int) -> StoredFile:
    """Learns what a download is from its bytes, and names it. A picture sent as a file is a picture too.

    A picture in a format that we cannot decode is kept as a file.
    """
    try:
        file = check_picture(path, max_pixels)
    except AttachmentError as error:
        if record.kind == "image" and error.problem is not Problem.UNSUPPORTED:
            raise
        file = StoredFile(path, file_type(path, record.name), path.stat().st_size)
    return replace(file, path=path.rename(path.with_name(stored_name(record.name, file.mime_type, time.time()))))
