"""A CONNECT proxy that wants a password. Whatever name it is asked for, it tunnels to one loopback port."""

import asyncio
import base64
from contextlib import suppress
from urllib.parse import quote

from bridge.tasks import Tasks

USER, PASSWORD = "ops", "p@ss:w/rd-7f3a"


class Proxy:
    """`tunnels` holds the names that it connected."""

    def __init__(self, port):
        self.tunnels = []
        self._port = port
        self._tasks = Tasks()

    async def __aenter__(self):
        self._server = await asyncio.start_server(lambda *ends: self._accept(*ends), "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        await self._tasks.close()

    def url(self, password=PASSWORD):
        return f"http://{USER}:{quote(password, safe='')}@{self.address}"

    def _accept(self, reader, writer):
        self._tasks.spawn(self._serve(reader, writer)).add_done_callback(lambda _: writer.close())

    async def _serve(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        method, target, _ = head.decode().split(" ", 2)
        if method != "CONNECT" or b"Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()) not in head:
            writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
            return
        self.tunnels.append(target.rpartition(":")[0])
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
        writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await asyncio.gather(_pump(reader, far_writer), _pump(far_reader, writer))


async def _pump(reader, writer):
    try:
        with suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                writer.write(data)
                await writer.drain()
    finally:
        writer.close()
