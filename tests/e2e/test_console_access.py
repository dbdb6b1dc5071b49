"""Who may open what in the console, against the real process."""

import asyncio
import os
import re
import time

import pytest

from tests.support.bridge import merged, shares_bridge
from tests.support.console import CONSOLE_CONFIG, Console, assert_prompt_holds, login_path
from tests.support.pictures import picture

BRIDGE_CONFIG = merged(CONSOLE_CONFIG, {"http": {"public_url": "https://bridge.example"}})
BROWSING = {"Sec-Fetch-Site": "none", "Sec-Fetch-Dest": "document"}


@pytest.fixture
def stranger(shared_bridge):
    return Console(shared_bridge, {})


def with_cookie(bridge, login):
    return Console(bridge, {"Cookie": login.headers["Set-Cookie"].partition(";")[0]})


async def conversation_with_picture(console):
    conversation = await console.open()
    uploaded = (await console.upload(conversation, picture())).json
    turn = await console.ask(conversation, "<<say seen>><<image>>", [uploaded["reference"]])
    (returned,) = [reply["file"] for reply in turn["replies"] if reply["file"]]
    return conversation, turn["id"], [uploaded["id"], turn["messages"][0]["parts"][0]["id"], returned["id"]]


@shares_bridge
async def test_nothing_opens_without_a_login(console, stranger):
    conversation, turn, files = await conversation_with_picture(console)
    own, api = f"/conversations/{conversation}", f"/api/conversations/{conversation}"
    reads = ["/", "/status", "/events", "/static/page.js", "/api/status", "/api/conversations", own, api]
    reads += [f"{own}/events", f"{api}/turns/{turn}", f"{own}/files/{files[1]}", f"{own}/files/{files[1]}/preview"]
    writes = ["/api/conversations", *(f"{api}/{action}" for action in ("messages", "uploads", "side", "share"))]
    requests = [*(("GET", path) for path in reads), *(("POST", path) for path in writes), ("DELETE", api)]
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Cookie": "dingbridge_session=a.9999999999.b"}):
        assert {(await stranger.request(*request, headers=headers)).status for request in requests} == {401}


@shares_bridge
async def test_a_login_link_outlives_previews_and_works_once(shared_bridge, stranger):
    path = await login_path(shared_bridge)
    for method, headers in [("GET", {}), ("HEAD", {}), ("GET", BROWSING | {"Sec-Purpose": "prefetch"})]:
        preview = await stranger.request(method, path, headers=headers)
        assert (preview.status, preview.headers.get("Set-Cookie")) == (200, None)

    login = await stranger.post(path, headers={"Host": "bridge.example"})

    assert {"HttpOnly", "SameSite=Lax", "Secure"} <= set(login.headers["Set-Cookie"].split("; "))
    assert (await with_cookie(shared_bridge, login).get("/")).status == 200
    assert (await stranger.post(path)).status == 403
    assert (await stranger.get(path, headers=BROWSING)).status == 403
    assert path.removeprefix("/login/") not in "".join(shared_bridge.output)


@shares_bridge
@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
    ],
)
async def test_requests_from_other_sites_are_refused(console, headers):
    for method, path in [("POST", "/api/conversations"), ("GET", "/api/conversations"), ("POST", "/logout")]:
        assert (await console.request(method, path, headers=headers)).status == 403


@shares_bridge
async def test_a_link_leads_to_its_own_conversation_and_nothing_else(console, stranger):
    chat = console.bridge.dingtalk.dm("linked")
    await chat.rich_text("<<say private answer>>", picture())
    await chat.next_message()
    await chat.text("/link")
    link = re.search(r"https://bridge.example(/shared/[\w.]+)", (await chat.next_message()).text)[1]
    other, _, other_files = await conversation_with_picture(console)

    page = (await stranger.get(link, headers=BROWSING | {"Sec-Fetch-Site": "cross-site"})).text

    assert "private answer" in page
    assert "bridge.example" not in page, "a later link would outlast this one"
    addresses = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert f"{link}/static/base.css" in addresses
    assert {(await stranger.get(address)).status for address in addresses} == {200}
    assert {(await stranger.get(f"{link}/files/{file}")).status for file in other_files} == {404}
    token = link.removeprefix("/shared/")
    assert (await stranger.get(f"/shared/{other}.{token.partition('.')[2]}")).status == 403
    assert (await stranger.get("/", headers={"Cookie": f"dingbridge_session={token}"})).status == 401


@shares_bridge
async def test_a_reference_or_id_from_one_conversation_opens_nothing_in_another(console):
    (first, turn, files), second = await conversation_with_picture(console), await console.open()
    for file in files:
        assert (await console.get(f"/conversations/{first}/files/{file}")).status == 200
        assert (await console.get(f"/conversations/{second}/files/{file}")).status == 404
        for reference in (f"dingbridge://{first}/{file}", f"dingbridge://{second}/{file}"):
            assert (await console.send(second, "look", [reference])).json["error"] == "bad_reference"
    assert (await console.get(f"/api/conversations/{second}/turns/{turn}")).status == 404
    assert (await console.post(f"/api/conversations/{second}/turns/{turn}/stop")).status == 404


@shares_bridge
@pytest.mark.parametrize("name", ["../../dingbridge.db", "..%2F..%2Fdingbridge.db", "a" + "9" * 30, "a1%00", "x.js"])
async def test_a_made_up_id_goes_nowhere(console, name):
    conversation = await console.open()
    for path in (f"/conversations/{conversation}/files/{name}", f"/static/{name}", f"/conversations/{name}"):
        assert (await console.get(path)).status == 404
    assert (await console.send(conversation, "a", [f"dingbridge://{conversation}/{name}"])).status == 422


@shares_bridge
async def test_a_foreign_host_is_refused(stranger):
    assert (await stranger.get("/", headers={"Host": "other.example"})).status == 403


async def test_logins_logouts_and_fresh_uploads_survive_a_restart_and_stale_uploads_do_not(start_bridge):
    bridge = await start_bridge(CONSOLE_CONFIG)
    stranger = Console(bridge, {})
    staying, leaving = [with_cookie(bridge, await stranger.post(await login_path(bridge))) for _ in range(2)]
    await leaving.post("/logout")
    assert (await leaving.get("/")).status == 401
    conversation = await staying.open()
    fresh, stale = [(await staying.upload(conversation, picture())).json for _ in range(2)]
    for path in bridge.state_dir.glob(f"uploads/{conversation}/{stale['id']}*"):
        os.utime(path, (time.time() - 25 * 3600,) * 2)

    await bridge.restart(kill=True)
    await bridge.wait_log("console.swept")

    assert (await leaving.get("/")).status == 401
    assert (await staying.get(stale["url"])).status == 404
    await staying.ask(conversation, "look", [fresh["reference"]])
    assert_prompt_holds(bridge.agent.prompts[-1], [picture()])


async def test_without_a_web_channel_the_console_only_replays_and_it_speaks_chinese_by_default(start_bridge):
    console = Console(await start_bridge({"http": CONSOLE_CONFIG["http"], "language": None}))
    page = (await console.get("/")).text
    assert "还没有会话" in page
    assert "data-open" not in page
    assert (await console.post("/api/conversations")).json["error"] == "no_web_channel"


async def test_an_upload_that_stalls_is_given_up(start_bridge):
    async def stalling():
        yield picture()[:20]
        await asyncio.Event().wait()

    console = Console(await start_bridge(merged(CONSOLE_CONFIG, {"limits": {"download_stall": 0.1}})))
    conversation = await console.open()
    assert (await console.upload(conversation, stalling())).json["error"] == "stalled"
    assert not list(console.bridge.state_dir.glob(f"uploads/{conversation}/*"))


async def test_a_declined_message_says_why_and_its_conversation_still_opens(start_bridge):
    console = Console(await start_bridge(merged(CONSOLE_CONFIG, {"channels": {"desk": {"daily_limit": 1}}})))
    conversation = await console.open()
    await console.ask(conversation, "first")

    sent = (await console.send(conversation, "second", await console.references(conversation, [picture()]))).json

    async with asyncio.timeout(10):
        (declined,) = [each for each in (await console.transcript(conversation))["entries"] if "parts" in each]
        assert "second" in (await console.get(f"/conversations/{conversation}")).text
    assert (declined["parts"][0]["name"], declined["parts"][0]["problem"]) == ("picture.png", "not_kept")
    assert sent["outcome"] == "declined"
    assert sent["message"].startswith("You have reached today's message limit")
