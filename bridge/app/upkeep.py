"""What a bridge does by itself over the months: timing its loop, and clearing away what is over."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path

import structlog

from bridge.app.config import General
from bridge.app.metrics import Metrics
from bridge.channel.access import Access
from bridge.channel.deletion import Deletion
from bridge.channel.fetching.spool import SPOOL
from bridge.model import StoreError
from bridge.store.store import Store

log = structlog.get_logger()

DAY = 86400
_LAG_SAMPLE = 0.25
_SWEEP_EVERY = 3600
_FIRST_SWEEP = 1


async def sample_loop_lag(metrics: Metrics) -> None:
    while True:
        before = time.monotonic()
        await asyncio.sleep(_LAG_SAMPLE)
        lag = max(0.0, time.monotonic() - before - _LAG_SAMPLE)
        metrics.loop_lag.observe(lag)
        if lag > 1:
            log.warning("loop.stalled", ms=round(lag * 1000))


async def sweep_forever(store: Store, deletion: Deletion, access: Access, general: Callable[[], General]) -> None:
    await asyncio.sleep(_FIRST_SWEEP)
    while True:
        try:
            await _sweep(store, deletion, general().retention_days)
            await access.sweep()
        except (StoreError, OSError) as error:
            log.warning("sweep.failed", detail=str(error))
        await asyncio.sleep(_SWEEP_EVERY)


async def _sweep(store: Store, deletion: Deletion, retention_days: float | None) -> None:
    now, expired = time.time(), 0
    if retention_days:
        cutoff = now - retention_days * DAY
        for conversation_id in await store.conversations.idle_since(cutoff):
            # Deleting the others takes time, in which someone may have come back.
            if await store.conversations.idle_since(cutoff, conversation_id):
                expired += await deletion.delete(conversation_id)
        for path in await store.outbox.forget_loose(cutoff):
            await asyncio.to_thread(path.unlink, missing_ok=True)
    orphans = await deletion.remove_orphans()
    await asyncio.to_thread(_remove_leftovers, store.database.files_dir, now - 7 * DAY)
    await store.inbox.forget_seen(now - 7 * DAY)
    log.info("sweep.done", expired=expired, orphans=orphans)


def _remove_leftovers(files_dir: Path, before: float) -> None:
    for path in (files_dir / SPOOL).glob("*"):
        if path.stat().st_mtime < before:
            path.unlink()
