"""What a bridge does by itself over the months: watching its health, and clearing away what is over."""

import asyncio
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import structlog

from bridge.app.config import General
from bridge.app.metrics import Metrics
from bridge.app.status import Status
from bridge.channel.fetching.spool import SPOOL
from bridge.channel.hub import CONVERSATION_FOLDERS, Hub
from bridge.settings import MB
from bridge.store.database import StoreError
from bridge.texts import local_time

log = structlog.get_logger()

DAY = 86400
DISK_LOW = 500 * MB
_LAG_SAMPLE = 0.25
_WATCH_EVERY = 2
_DOWN_BEFORE_ALERT = 3
_OFFLINE_BEFORE_ALERT = 120
_LONGEST_USUAL_GAP = 5
_NEWS_FOR = 600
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


async def watch_health(hub: Hub, status: Status) -> None:
    shared = hub.shared
    down_since: dict[str, float] = {}
    while True:
        await asyncio.sleep(_WATCH_EVERY)
        for name, agent in shared.agents.items():
            state = agent.bridge.status().state
            if state == "ready":
                down_since.pop(name, None)
            elif state != "starting":
                since = down_since.setdefault(name, time.monotonic())
                if state != "down" or time.monotonic() - since > _DOWN_BEFORE_ALERT:
                    hub.alert(f"agent:{name}", shared.say("alert.agent", name=name, state=shared.say(f"agent.{state}")))
        for fault in status.faults():
            hub.alert(f"fault:{fault}", shared.say("alert.fault", detail=fault))
        for name in hub.channels:
            _tell_of_outages(hub, name)
        if (free := status.free_bytes()) < DISK_LOW or shared.store.database.failure:
            hub.alert("disk", shared.say("alert.disk", megabytes=free // MB))
        if shared.store.database.failure:
            with suppress(StoreError):  # The first write that works makes the bridge healthy again.
                await shared.store.notes("bridge").put("written_at", time.time())


def _tell_of_outages(hub: Hub, name: str) -> None:
    for outage in hub.shared.channels[name].status().outages:
        if outage.end is None:
            if time.time() - outage.start > _OFFLINE_BEFORE_ALERT:
                hub.alert(f"offline:{name}:{outage.start:.0f}", hub.shared.say("alert.channel_down", name=name))
        elif outage.end - outage.start > _LONGEST_USUAL_GAP and time.time() - outage.end < _NEWS_FOR:
            text = hub.shared.say("alert.outage", name=name, start=local_time(outage.start), end=local_time(outage.end))
            hub.alert(f"outage:{name}:{outage.start:.0f}", text)


async def sweep_forever(hub: Hub, general: Callable[[], General]) -> None:
    await asyncio.sleep(_FIRST_SWEEP)
    while True:
        try:
            await _sweep(hub, general().retention_days)
        except (StoreError, OSError) as error:
            log.warning("sweep.failed", detail=str(error))
        await asyncio.sleep(_SWEEP_EVERY)


async def _sweep(hub: Hub, retention_days: float | None) -> None:
    store, now = hub.shared.store, time.time()
    expired = 0
    if retention_days:
        cutoff = now - retention_days * DAY
        for conversation_id in await store.conversations.idle_since(cutoff):
            # Deleting the others takes time, in which someone may have come back.
            if await store.conversations.idle_since(cutoff, conversation_id):
                expired += await hub.delete_conversation(conversation_id)
        for path in await store.outbox.forget_loose(cutoff):
            await asyncio.to_thread(path.unlink, missing_ok=True)
    orphans = await store.conversations.deleted_among(await asyncio.to_thread(_conversations_on_disk, hub.state_dir))
    for conversation_id in orphans:
        await asyncio.to_thread(hub.remove_files, conversation_id)
    await asyncio.to_thread(_remove_leftovers, hub.state_dir, now - 7 * DAY)
    await store.inbox.forget_seen(now - 7 * DAY)
    await hub.access.sweep()
    log.info("sweep.done", expired=expired, orphans=len(orphans))


def _conversations_on_disk(state_dir: Path) -> list[int]:
    names = {path.name for folder in CONVERSATION_FOLDERS for path in (state_dir / folder).glob("c*")}
    return [int(name[1:]) for name in names if re.fullmatch(r"c[0-9]{1,18}", name)]


def _remove_leftovers(state_dir: Path, before: float) -> None:
    for path in (state_dir / SPOOL).glob("*"):
        if path.stat().st_mtime < before:
            path.unlink()
