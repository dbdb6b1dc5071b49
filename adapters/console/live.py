"""Keeping an open page up to date, by sending it the blocks that changed as server-sent events."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiohttp import web

from adapters.console.context import RequestContext
from adapters.console.refusal import Refusal
from adapters.console.responses import HEADERS, to_json
from bridge.model import Json
from bridge.tasks import at_most

Load = Callable[[RequestContext], Awaitable[Json]]

# The stream of a page that does not change. It tells that page when its login has ended.
WITHOUT_UPDATES = "/events/login"
HEARTBEAT = 15
# How often to look at what changes without anyone being told, such as a connection.
POLL = 2
TRANSCRIPT_PAUSE = 0.1
LIST_PAUSE = 1
# A stream pauses this many times as long as its last update took, so a long answer cannot hog the render thread.
PAUSE_FACTOR = 4


class LivePages:
    def __init__(self) -> None:
        self._watchers: set[asyncio.Event] = set()
        self._closing = False

    async def overview(self, load: Load, context: RequestContext) -> web.StreamResponse:
        return await self._stream(context, None, load, LIST_PAUSE, lambda _: HEARTBEAT)

    async def polled(self, load: Load, context: RequestContext) -> web.StreamResponse:
        return await self._stream(context, None, load, LIST_PAUSE, lambda _: POLL)

    async def unchanging(self, context: RequestContext) -> web.StreamResponse:
        return await self.overview(_nothing, context)

    async def conversation(self, load: Load, context: RequestContext) -> web.StreamResponse:
        def longest_wait(transcript: Json) -> float:
            """Nothing tells an ended conversation that the next has begun."""
            return HEARTBEAT if transcript["is_current"] or transcript["following_url"] else POLL

        return await self._stream(context, context.conversation_id, load, TRANSCRIPT_PAUSE, longest_wait)

    def wake_all(self) -> None:
        """Makes every stream check its visitor's access at once."""
        for changed in self._watchers:
            changed.set()

    async def close(self, _app: web.Application) -> None:
        """Ends every stream, as the server would otherwise wait for them."""
        self._closing = True
        self.wake_all()

    async def _stream(
        self,
        context: RequestContext,
        conversation_id: int | None,
        load: Load,
        pause: float,
        longest_wait: Callable[[Json], float],
    ) -> web.StreamResponse:
        response = web.StreamResponse(
            headers=HEADERS | {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}
        )
        if context.request.method == "HEAD":
            return response
        with context.host.watch(conversation_id) as changed, suppress(ConnectionError):
            self._watchers.add(changed)
            try:
                await response.prepare(context.request)
                await response.write(b"retry: 1000\n\n")
                sent: Json = {"blocks": []}
                while not self._closing:
                    changed.clear()
                    started = time.monotonic()
                    await context.check_access()
                    shown = await load(context)
                    rest, wait = max(pause, PAUSE_FACTOR * (time.monotonic() - started)), longest_wait(shown)
                    await response.write(await context.renderer.run(_update, sent, shown, rest + wait))
                    sent = shown
                    await asyncio.sleep(rest)
                    async with at_most(wait):
                        await changed.wait()
            except Refusal as refusal:
                await response.write(_event("end", {"message": refusal.message(context.host.language)}))
            finally:
                self._watchers.discard(changed)
        return response


async def _nothing(_context: RequestContext) -> Json:
    return {"blocks": []}


def _update(sent: Json, shown: Json, next_within: float) -> bytes:
    """A heartbeat and, if anything changed, the page's blocks, with HTML only for those that did."""
    heartbeat = _event("heartbeat", {"now": time.time(), "next_within": next_within})
    if shown == sent:
        return heartbeat
    known = {(block["id"], block["version"]) for block in sent["blocks"]}
    blocks = [
        block | {"html": None} if (block["id"], block["version"]) in known else block for block in shown["blocks"]
    ]
    return heartbeat + _event("page", {"title": shown.get("title"), "earlier": shown.get("earlier"), "blocks": blocks})


def _event(name: str, data: Json) -> bytes:
    return f"event: {name}\ndata: {to_json(data)}\n\n".encode()
