"""A reverse proxy in front of a real `qwen serve`, which records what passes and can lose it."""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

_PASSED_ON = ("authorization", "content-type", "retry-after", "last-event-id", "accept", "x-qwen-")


def _forwarded(headers):
    return {name: value for name, value in headers.items() if name.lower().startswith(_PASSED_ON)}


@dataclass
class Exchange:
    method: str
    path: str
    name: str
    started: float = field(default_factory=time.monotonic)
    answered: float = 0.0
    status: int = 0


class DaemonTap:
    """`lose[last path segment]` is how many of those replies to cut off. Streams open only while `streaming` is set.

    Uploads are passed on only when `uploads_together` of them are open.
    """

    def __init__(self, daemon, uploads_together=1):
        self._uploads = asyncio.Barrier(uploads_together)
        self._daemon = daemon
        self._streams = set()
        self.exchanges = []
        self.lose = Counter()
        self.streaming = asyncio.Event()
        self.streaming.set()

    async def __aenter__(self):
        self._http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True, limit=0))
        app = web.Application(client_max_size=16 << 20)
        app.router.add_route("*", "/{path:.*}", self._forward)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
        await self._http.close()

    def posts(self, ending):
        return [each for each in self.exchanges if each.method == "POST" and each.path.endswith(ending)]

    def drop_streams(self):
        for transport in self._streams:
            transport.abort()
        self._streams.clear()

    async def _forward(self, request):
        self.exchanges.append(exchange := Exchange(request.method, request.path, request.query.get("name", "")))
        kind = request.path.rpartition("/")[2]
        if kind == "events":
            await self.streaming.wait()
            self._streams.add(request.transport)
        elif kind == "attachments":
            await self._uploads.wait()
        url, headers = self._daemon.url + request.raw_path, _forwarded(request.headers)
        async with self._http.request(request.method, url, headers=headers, data=await request.read()) as reply:
            exchange.status, exchange.answered = reply.status, time.monotonic()
            response = web.StreamResponse(status=reply.status, headers=_forwarded(reply.headers))
            if self.lose[kind]:
                self.lose[kind] -= 1
                request.transport.abort()
            with suppress(ConnectionError):
                await response.prepare(request)
                async for piece in reply.content.iter_any():
                    await response.write(piece)
        return response
