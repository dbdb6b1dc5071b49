"""A session's events as one sequence, however many connections it takes."""

import asyncio
from collections.abc import AsyncGenerator

from daemon_client.errors import MalformedReply, Unreachable
from daemon_client.models import Cursor, Event
from daemon_client.transport import Transport

_EPOCH_HEADER = "X-Qwen-Event-Epoch"
_PAUSE_AFTER_EMPTY_STREAM = 0.25


def _event_in(data: str) -> Event:
    """One that cannot be read counts as missed. An error would come again with every replay."""
    try:
        return Event.parse(data)
    except MalformedReply:
        return Event(type="state_resync_required", data={"reason": "unreadable_event"})


async def resuming_events(transport: Transport, path: str, cursor: Cursor) -> AsyncGenerator[Event, None]:
    while True:
        start, connected = cursor, False
        headers = {"Last-Event-ID": str(cursor.last_event_id)} | ({_EPOCH_HEADER: cursor.epoch} if cursor.epoch else {})
        try:
            async with transport.subscribe(path, headers) as source:
                connected = True
                epoch = source.response.headers.get(_EPOCH_HEADER, cursor.epoch)
                async for frame in source.aiter_sse():
                    if not frame.data:
                        continue
                    event = _event_in(frame.data).model_copy(update={"epoch": epoch})
                    if event.type == "state_resync_required" and event.data.get("reason") == "replay_budget_exceeded":
                        # The daemon still has the rest, and a new connection gets it.
                        break
                    if event.id is not None:
                        if epoch == cursor.epoch and event.id <= cursor.last_event_id:
                            continue
                        cursor = Cursor(event.id, epoch)
                    yield event
                    if event.type in ("session_died", "session_closed"):
                        return
        except Unreachable:
            if not connected:
                raise
        if cursor == start:
            await asyncio.sleep(_PAUSE_AFTER_EMPTY_STREAM)
