"""Keeping an open page up to date, by sending it the blocks that changed as server-sent events."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiohttp import web

from adapters.console.context import RequestContext
from adapters.console.pages import list_with_blocks, transcript_with_blocks
from adapters.console.refusal import Refusal
from adapters.console.responses import HEADERS, to_json
from adapters.console.texts import texts
from bridge.model import Json

HEARTBEAT = 15
TRANSCRIPT_PAUSE = 0.1
LIST_PAUSE = 1
# A stream pauses this many times as long as its last update took, so a long answer cannot hog the render thread.
PAUSE_FACTOR = 4


class LivePages:
    def __init__(self) -> None:
        self._watchers: set[asyncio.Event] = set()
        self._closing = False

    async def conversations(self, context: RequestContext) -> web.StreamResponse:
        return await self._stream(context, None, list_with_blocks, LIST_PAUSE)

    async def conversation(self, context: RequestContext) -> web.StreamResponse:
        return await self._stream(context, context.conversation_id, transcript_with_blocks, TRANSCRIPT_PAUSE)

    async def close(self, _app: web.Application) -> None:
        """Ends every stream, as the server would otherwise wait for them."""
        self._closing = True
        for changed in self._watchers:
            changed.set()

    async def _stream(
        self,
        context: RequestContext,
        conversation_id: int | None,
        load: Callable[[RequestContext], Awaitable[Json]],
        pause: float,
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
                    rest = max(pause, PAUSE_FACTOR * (time.monotonic() - started))
                    await response.write(await context.renderer.run(_update, sent, shown))
                    sent = shown
                    await asyncio.sleep(rest)
                    with suppress(TimeoutError):
                        await asyncio.wait_for(changed.wait(), HEARTBEAT)
            except Refusal as refusal:
                await response.write(_event("end", {"message": texts(context.host.language)["error"][refusal.code]}))
            finally:
                self._watchers.discard(changed)
        return response


def _update(sent: Json, shown: Json) -> bytes:
    """The page's blocks, with HTML only for those that changed. If nothing did, a heartbeat."""
    if shown == sent:
        return b":\n\n"
    known = {(block["id"], block["version"]) for block in sent["blocks"]}
    blocks = [
        block | {"html": None} if (block["id"], block["version"]) in known else block for block in shown["blocks"]
    ]
    return _event("page", {"title": shown.get("title"), "blocks": blocks})


def _event(name: str, data: Json) -> bytes:
    return f"event: {name}\ndata: {to_json(data)}\n\n".encode()
