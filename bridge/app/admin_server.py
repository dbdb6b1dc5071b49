"""The admin socket: a Unix socket in the state folder, which only its owner can reach."""

import asyncio
import json
import socket
from collections.abc import Awaitable, Callable
from contextlib import chdir, suppress
from pathlib import Path

from bridge.app.admin_client import LARGEST_REQUEST, SOCKET_NAME
from bridge.model import Json
from bridge.tasks import Tasks


class AdminServer:
    """`reply` gets each command's name and its arguments."""

    def __init__(self, state_dir: Path, reply: Callable[[str, bytes], Awaitable[Json]]) -> None:
        self._state_dir = state_dir
        self._reply = reply
        self._tasks = Tasks()
        self._server: asyncio.Server | None = None

    async def start(self) -> None:
        listener = socket.socket(socket.AF_UNIX)
        with chdir(self._state_dir):  # A socket's path may hold only about 100 bytes.
            Path(SOCKET_NAME).unlink(missing_ok=True)
            listener.bind(SOCKET_NAME)
            Path(SOCKET_NAME).chmod(0o600)
        self._server = await asyncio.start_server(self._accept, sock=listener, limit=LARGEST_REQUEST)

    async def close(self) -> None:
        if self._server:
            self._server.close()
        await self._tasks.close()
        (self._state_dir / SOCKET_NAME).unlink(missing_ok=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._tasks.spawn(self._serve(reader, writer))

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
                command, body = await reader.readuntil(), await reader.readuntil()
                writer.write(json.dumps(await self._reply(command.decode().strip(), body)).encode() + b"\n")
                await writer.drain()
        finally:
            writer.close()
