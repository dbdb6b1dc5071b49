"""Connections are kept between messages, and must be as good as new."""

import asyncio
import ssl

import pytest
import trustme

from adapters.dingtalk.simulator import Simulator
from tests.support.pictures import photo

pytestmark = pytest.mark.slow

STALL = 2


async def test_photos_after_a_pause_longer_than_the_stall_limit_are_fetched_at_the_first_try(start_bridge, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    photos = [photo(300_000 + 37_000 * number, seed=number) for number in range(16)]
    async with Simulator(tls=tls) as dingtalk:
        await start_bridge(
            {"limits": {"download_stall": STALL, "session_picture_bytes": 1 << 30}},
            on=dingtalk,
            env={"SSL_CERT_FILE": tmp_path / "ca.pem"},
        )
        chat = dingtalk.dm()
        for pause in (0, STALL + 0.2, STALL + 0.2):
            await asyncio.sleep(pause)
            await chat.rich_text("look", *photos)
            assert (await chat.next_message()).text.startswith("Got 16 images")
        assert len(dingtalk.calls_to("download")) == 48
