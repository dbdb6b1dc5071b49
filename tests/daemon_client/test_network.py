import asyncio
import os
import socket
import ssl
import struct
import tracemalloc
from contextlib import asynccontextmanager

import pytest
import trustme
import uvloop
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from daemon_client import DaemonClient, Unreachable


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@asynccontextmanager
async def server(name, tls=None):
    """Gives its name as its version, and takes any upload."""

    async def answer(request):
        size = sum([len(piece) async for piece in request.content.iter_any()])
        upload = {"type": "image", "attachmentId": "a", "mimeType": "image/png", "size": size}
        return web.json_response({"features": [], "qwenCodeVersion": name, **upload})

    running = RawTestServer(answer)
    await running.start_server(ssl=tls)
    try:
        yield running.port
    finally:
        await running.close()


async def answered_by(url):
    async with DaemonClient(url) as client:
        return (await client.capabilities()).qwen_code_version


@pytest.mark.parametrize(
    ("host", "expected"), [("127.0.0.1", "daemon"), ("localhost", "daemon"), ("qwen.test", "proxy")]
)
async def test_the_proxy_is_used_for_all_but_loopback(monkeypatch, host, expected):
    async with server("daemon") as port, server("proxy") as proxy_port:
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{proxy_port}")
        assert await answered_by(f"http://{host}:{port}") == expected


async def test_tls_is_verified_and_honours_ssl_cert_file(monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    async with server("daemon", tls) as port:
        with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
            await answered_by(f"https://127.0.0.1:{port}")
        with authority.cert_pem.tempfile() as bundle:
            monkeypatch.setenv("SSL_CERT_FILE", bundle)
            assert await answered_by(f"https://127.0.0.1:{port}") == "daemon"


async def test_an_upload_is_never_whole_in_memory(tmp_path):
    (file := tmp_path / "large").write_bytes(bytes(size := 8 << 20))
    async with server("daemon") as port, DaemonClient(f"http://127.0.0.1:{port}") as client:
        await client.capabilities()
        tracemalloc.start()
        try:
            uploaded = await client.session("s1").upload(file, "image.png", "image/png")
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert uploaded.size == size
    assert peak < size / 2


@pytest.mark.parametrize(
    ("name", "value"),
    [("ALL_PROXY", "socks5://127.0.0.1:{port}"), ("HTTPS_PROXY", "socks://127.0.0.1:{port}"), ("NO_PROXY", "[::1]")],
)
async def test_variables_meant_for_other_programs_do_no_harm(monkeypatch, name, value):
    async with server("proxy") as port:
        monkeypatch.setenv("HTTP_PROXY", f"127.0.0.1:{port}")
        monkeypatch.setenv(name, value.format(port=port))
        assert await answered_by(f"http://qwen.test:{port}") == "proxy"


async def test_a_tls_failure_after_the_handshake_is_one_of_our_errors(monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)

    async def garble(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        os.write(writer.get_extra_info("socket").fileno(), b"\x17\x03\x03\x00\x20" + bytes(32))
        writer.transport.abort()

    async with await asyncio.start_server(garble, "127.0.0.1", ssl=tls) as listening:
        with authority.cert_pem.tempfile() as bundle, pytest.raises(Unreachable):
            monkeypatch.setenv("SSL_CERT_FILE", bundle)
            await answered_by(f"https://127.0.0.1:{listening.sockets[0].getsockname()[1]}")


def test_a_connection_that_is_reset_as_it_opens_is_unreachable_on_uvloop():
    async def reset_after(passes, listener):
        connection, _ = await asyncio.get_running_loop().sock_accept(listener)
        for _ in range(passes):
            await asyncio.sleep(0)
        with connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    async def at_every_moment():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setblocking(False)
            for passes in range(12):
                resetting = asyncio.create_task(reset_after(passes, listener))
                with pytest.raises(Unreachable):
                    await answered_by(f"http://127.0.0.1:{listener.getsockname()[1]}")
                await resetting

    uvloop.run(at_every_moment())
