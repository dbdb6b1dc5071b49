import hashlib
import ssl
from dataclasses import astuple

import pytest
import trustme
from yarl import URL

from adapters.dingtalk.simulator import Hosts, Simulator, Switches
from tests.support.pictures import photo
from tests.support.proxy import Proxy

# Reserved names, which only the proxy can reach.
HOSTS = Hosts(api="api.ding.test", oapi="oapi.ding.test", stream="stream.ding.test", files="files.ding.test")
CHANNEL = {"channels": {"team": {"download_hosts": [HOSTS.files]}}}


@pytest.fixture
def authority(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return authority


@pytest.fixture
async def dingtalk(authority):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(*astuple(HOSTS)).configure_cert(tls)
    async with Simulator(Switches(http_download_urls=True), tls=tls, hosts=HOSTS) as simulator:
        yield simulator


@pytest.fixture
async def proxy(dingtalk):
    async with Proxy(URL(dingtalk.url).port) as proxy:
        yield proxy


async def test_everything_passes_an_authenticated_proxy_with_a_private_ca(start_bridge, dingtalk, proxy, tmp_path):
    bridge = await start_bridge(CHANNEL, env={"HTTPS_PROXY": proxy.url(), "SSL_CERT_FILE": tmp_path / "ca.pem"})
    sent = photo(600_000, dimensions=(1600, 1200))
    for _ in range(2):
        await dingtalk.dm().rich_text("look", sent)
        assert (await dingtalk.next_message()).text.startswith("Got 1 image")
    assert (await bridge.agent.wait("prompt"))["images"][0]["sha256"] == hashlib.sha256(sent).hexdigest()
    assert set(proxy.tunnels) == set(astuple(HOSTS))
    assert proxy.tunnels.count(HOSTS.files) == proxy.tunnels.count(HOSTS.oapi) == 1
    assert "7f3a" not in "".join(bridge.output)


@pytest.mark.parametrize(
    ("password", "code", "advice"),
    [
        ({"password": "wrong-7f3a"}, "the proxy answered 407", "HTTPS_PROXY"),
        ({}, "certificate not trusted", "SSL_CERT_FILE"),
    ],
)
async def test_a_failure_names_the_proxy_but_not_its_password(start_bridge, proxy, password, code, advice):
    bridge = await start_bridge(CHANNEL, env={"HTTPS_PROXY": proxy.url(**password)}, connections=0)
    event = await bridge.wait_log("stream.connect_failed")
    assert (event["code"], event["proxy"]) == (code, f"http://{proxy.address}")
    assert advice in event["fix"]
    assert "7f3a" not in "".join(bridge.output)
