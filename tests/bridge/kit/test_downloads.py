import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from bridge.kit.downloads import download
from bridge.kit.hosts import HostRules
from bridge.kit.network import Network
from bridge.model import AttachmentError, Problem
from bridge.settings import Limits


@pytest.fixture
async def fetch():
    """Downloads from a server whose /file holds the Authorization header that it got, and whose /moved leads there."""

    async def serve(request):
        if request.path == "/moved":
            raise web.HTTPFound("/file")
        return web.Response(text=request.headers.get("Authorization", "none"))

    async def fetch(path, **options):
        pieces = download(network, str(server.make_url(path)), Limits(), **options)
        return b"".join([piece async for piece in pieces])

    app = web.Application()
    app.router.add_get("/{name}", serve)
    async with TestServer(app) as server:
        network = Network(HostRules([str(server.make_url(""))], []))
        yield fetch
        await network.close()


async def test_a_token_does_not_follow_a_redirect(fetch):
    headers = {"Authorization": "Bearer t"}
    assert [await fetch(path, headers=headers) for path in ("/file", "/moved")] == [b"Bearer t", b"none"]


async def test_a_body_whose_end_cannot_be_decrypted_is_damaged(fetch):
    class BadPadding:
        def update(self, data):
            return data

        def finalize(self):
            raise ValueError

    with pytest.raises(AttachmentError) as raised:
        await fetch("/file", decryptor=BadPadding())
    assert raised.value.problem is Problem.DAMAGED
