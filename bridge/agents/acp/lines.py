"""Reads a socket line by line, in time linear in its bytes and without starving the loop."""

import asyncio
import socket
from collections.abc import Callable

_READ_BYTES = 64 * 1024
_KEPT_HEAD = 2048


class LineSplitter:
    """Of a line over `limit`, only the start is kept; it goes to `on_overlong`."""

    def __init__(self, limit: int, on_line: Callable[[bytes], None], on_overlong: Callable[[bytes], None]) -> None:
        self._limit = limit
        self._on_line = on_line
        self._on_overlong = on_overlong
        self._pieces: list[bytes] = []
        self._size = 0

    def feed(self, data: bytes) -> None:
        *ends, rest = data.split(b"\n")
        for end in ends:
            self._add(end)
            self.end_line()
        self._add(rest)

    def end_line(self) -> None:
        line = b"".join(self._pieces)
        self._pieces, self._size = [], 0
        if line:
            self._on_line(line)

    def _add(self, piece: bytes) -> None:
        if self._size > self._limit or not piece:
            return
        self._size += len(piece)
        self._pieces.append(piece)
        if self._size > self._limit:
            head = b"".join(piece[:_KEPT_HEAD] for piece in self._pieces[:_KEPT_HEAD])[:_KEPT_HEAD]
            self._pieces = []
            self._on_overlong(head)

    async def read(self, source: socket.socket) -> None:
        """Returns at the end of the stream."""
        loop = asyncio.get_running_loop()
        while data := await loop.sock_recv(source, _READ_BYTES):
            self.feed(data)
            # A read that finds data waiting need not yield.
            await asyncio.sleep(0)
        self.end_line()
