"""Reads a socket line by line, in time linear in its bytes and without starving the loop."""

import asyncio
import socket
from collections.abc import Callable

_READ_BYTES = 64 * 1024
_KEPT_HEAD = 4096


class LineSplitter:
    """Of a line over `limit`, only the start is kept; it goes to `on_overlong`."""

    def __init__(self, limit: int, on_line: Callable[[str], None], on_overlong: Callable[[str], None]) -> None:
        self._limit = limit
        self._on_line = on_line
        self._on_overlong = on_overlong
        self._line = bytearray()
        self._skipping = False

    def feed(self, data: bytes) -> None:
        *ends, rest = data.split(b"\n")
        for end in ends:
            self._add(end)
            self.end_line()
        self._add(rest)

    def end_line(self) -> None:
        line, self._line, self._skipping = self._line.decode(errors="replace"), bytearray(), False
        if line:
            self._on_line(line)

    def _add(self, piece: bytes) -> None:
        if not self._skipping:
            self._line += piece
        if len(self._line) > self._limit:
            head, self._line, self._skipping = self._line[:_KEPT_HEAD], bytearray(), True
            self._on_overlong(head.decode(errors="replace"))

    async def read(self, source: socket.socket) -> None:
        """Returns at the end of the stream."""
        loop = asyncio.get_running_loop()
        while data := await loop.sock_recv(source, _READ_BYTES):
            self.feed(data)
            # A read that finds data waiting need not yield.
            await asyncio.sleep(0)
        self.end_line()
