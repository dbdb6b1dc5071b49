"""What is typed on the demo's terminal."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator


class Keyboard:
    """`is_present` is false with no terminal, and after Ctrl-D."""

    def __init__(self) -> None:
        self.is_present = sys.stdin.isatty()
        self._typed: asyncio.Queue[str] = asyncio.Queue()

    async def lines(self) -> AsyncIterator[str]:
        """Those that are not blank. It never ends, since the demo goes on without a keyboard."""
        if self.is_present:
            asyncio.get_running_loop().add_reader(sys.stdin, self._read)
        while True:
            if line := (await self._typed.get()).strip():
                yield line

    def _read(self) -> None:
        if line := os.read(sys.stdin.fileno(), 4096):
            self._typed.put_nowait(line.decode(errors="replace"))
        else:
            self.is_present = False
            asyncio.get_running_loop().remove_reader(sys.stdin)
