"""The connection mends itself, and an operator can see how it is."""

import re
import ssl

import httpx
import pytest
import trustme

from tests.contract.driver import Picture
from tests.contract.stage import staged
from tests.support.people import Exchange, digests
from tests.support.pictures import picture
from tests.support.proxy import Proxy

# A reserved name, which only the proxy can reach.
HOST = "platform.test"
TOKEN = "metrics-token-0123456789abcdef"

pytestmark = pytest.mark.slow


async def assert_answers(stage):
    _, chat = stage.newcomer()
    await chat.say("<<say still here>>")
    assert (await chat.next()).text == "still here"


async def channel_checks(stage):
    stage.bridge.configure({"agents": {"main": {"command": ["no-such-agent"]}}})
    checks = (await stage.bridge.cli("doctor", "--json")).json()["checks"]
    return [check for check in checks if "channels.team" in check.values()]


async def test_it_reconnects_after_a_drop_and_after_silence_and_says_so(driver):
    async with driver() as platform, staged(platform, ping_interval=0.2, ping_timeout=1.5) as stage:
        stage.bridge.configure({"http": {"token": TOKEN}})
        await stage.start()
        for disturb in (platform.drop, platform.go_silent):
            disturb()
            await platform.connected()
            await assert_answers(stage)
        status = await stage.status()
        assert (status["healthy"], set(status["connections"])) == (True, {"connected"})
        assert status["reconnects"] >= 2
        assert status["outages"] and all(outage["end"] for outage in status["outages"])
        async with httpx.AsyncClient(trust_env=False) as client:
            metrics = await client.get(f"{stage.bridge.http_url}/metrics", headers={"Authorization": f"Bearer {TOKEN}"})
        assert re.search(r'api_calls_total\{api="[^"]+",channel="team",outcome="ok"\} [1-9]', metrics.text)


async def test_a_reload_mends_a_wrong_secret_and_neither_the_next_nor_doctor_reconnects(driver):
    async with driver() as platform, staged(platform, **{driver.secret_key: "wrong-7f3a"}) as stage:
        await stage.bridge.start(connections=0)
        await stage.bridge.wait_log("stream.connect_failed")
        status = await stage.status()
        assert (status["healthy"], set(status["connections"])) == (False, {"bad credentials"})
        stage.bridge.configure({"channels": {"team": platform.channel()}})
        assert (await stage.bridge.cli("channel", "reload")).code == 0
        await platform.connected()
        await assert_answers(stage)

        opened = platform.connections
        stage.bridge.configure({"channels": {"team": {"busy": "followup"}}})
        assert (await stage.bridge.cli("channel", "reload")).code == 0
        outcomes = {check["outcome"] for check in await channel_checks(stage)}
        assert "ok" in outcomes and "fail" not in outcomes
        await assert_answers(stage)
        assert platform.connections == opened
        assert "-7f3a" not in "".join(stage.bridge.output)


async def test_everything_passes_an_authenticated_proxy_with_a_private_ca(driver, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(HOST).configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    async with driver(HOST, tls) as platform, Proxy(platform.port) as proxy:
        env = {"HTTPS_PROXY": proxy.url(), "SSL_CERT_FILE": tmp_path / "ca.pem"}
        async with staged(platform, env, download_hosts=[HOST]) as stage:
            await stage.start()
            _, chat = stage.newcomer()
            await chat.say("<<say through>>", Picture(picture()))
            assert (await chat.next()).text == "through"
            assert Exchange(stage.agent.prompts[0], []).images == digests(picture())
            assert set(proxy.tunnels) == {HOST}
            assert "-7f3a" not in "".join(stage.bridge.output)
