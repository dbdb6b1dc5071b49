import os
import ssl

import aiohttp
import trustme

from adapters.dingtalk.simulator import Simulator, Switches

DATA = os.urandom(600_000)


async def test_a_code_resolves_only_for_its_robot_and_while_it_lasts(dingtalk, wire):
    file, expired = dingtalk.host(DATA), dingtalk.host(DATA, expired=True)
    other = dingtalk.add_robot("dingother")
    answers = [
        await wire.resolve(file.code, other),
        await wire.resolve(expired.code),
        await wire.resolve(""),
        await wire.resolve(file.picture_code),
    ]
    assert [(status, body["code"]) for status, body in answers] == [
        (400, "invalidParameter.robotCode.auth"),
        (400, "invalidParameter.robotCode.downloadCode"),
        (400, "invalidParameter.robotCode.empty"),
        (500, "unknownError"),
    ]


async def test_a_signed_url_works_only_untouched_and_in_time(dingtalk, wire, tmp_path):
    (tmp_path / "file").write_bytes(DATA)
    url = await wire.signed_url(dingtalk.host(tmp_path / "file"))
    assert await wire.get(url) == (200, DATA)
    for changed in (url.replace("%2F", "/", 1), url.replace("%3D", "="), url + "&x=1"):
        assert (await wire.get(changed))[0] == 403
    assert (await wire.get(url, headers={"Content-Type": "application/json"}))[0] == 403
    dingtalk.advance(dingtalk.switches.url_life + 1)
    assert (await wire.get(url))[0] == 403
    assert [download.complete for download in dingtalk.downloads] == [True] + [False] * 5


async def test_tls_is_served_although_http_is_handed_out(wire):
    authority, server, client = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(server)
    authority.configure_trust(client)
    async with (
        Simulator(Switches(http_download_urls=True), tls=server) as wire.sim,
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=client)) as wire.http,
    ):
        assert (await wire.ticket())[1]["endpoint"].startswith("wss://")
        url = await wire.signed_url(wire.sim.host(DATA))
        assert url.startswith("http://")
        assert await wire.get(url.replace("http:", "https:")) == (200, DATA)
