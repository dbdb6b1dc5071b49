"""Making fetched attachments durable: first their files, then their rows, many under one commit."""

import asyncio
import time

from bridge.media.disk import sync_what_can_be
from bridge.model import StoreError
from bridge.records import AttachmentRecord
from bridge.store.inbox import Inbox
from bridge.tasks import Tasks, at_most

# Syncing the files waits up to this long for their turn's first commit, which would otherwise queue behind it.
_LONGEST_WAIT = 0.25


class _Batch:
    def __init__(self, inbox: Inbox, tasks: Tasks) -> None:
        self.endings: list[tuple[AttachmentRecord, float]] = []
        self.is_due = asyncio.Event()
        self.saved = tasks.spawn(self._save(inbox), detached=True)

    async def _save(self, inbox: Inbox) -> set[int]:
        async with at_most(_LONGEST_WAIT):
            await self.is_due.wait()
        self.is_due.set()
        synced = await asyncio.to_thread(sync_what_can_be, [each.file.path for each, _ in self.endings if each.file])
        endings = [(record, at) for record, at in self.endings if not record.file or record.file.path in synced]
        try:
            await inbox.settle(endings)
        except StoreError:
            return set()
        return {record.id for record, _ in endings}


class AttachmentSaver:
    def __init__(self, inbox: Inbox, tasks: Tasks) -> None:
        self._inbox = inbox
        self._tasks = tasks
        self._batch: _Batch | None = None

    async def save(self, record: AttachmentRecord) -> bool:
        """Whether its outcome is now on disk. Until it is, a restart would fetch it again."""
        if not self._batch or self._batch.is_due.is_set():
            self._batch = _Batch(self._inbox, self._tasks)
        batch = self._batch
        batch.endings.append((record, time.time()))
        if record.problem:
            self.hurry()
        return record.id in await asyncio.shield(batch.saved)

    def hurry(self) -> None:
        if self._batch:
            self._batch.is_due.set()
