"""Whatever fails, and at any level, the log holds no credential and nothing that a person or an agent wrote."""

import asyncio
import json
import re
import socket
from urllib.parse import quote, urlsplit

import psutil
import pytest
from aiohttp import web

from adapters.dingtalk.simulator import Simulator
from tests.support.bridge import channel_on
from tests.support.console import CONSOLE_CONFIG, TOKEN, Console, login_path
from tests.support.fake_daemon import FakeDaemon
from tests.support.pictures import noise, picture
from tests.support.soak import UNPACED, status_at_rest

# These stand in everything that people and agents write, and in every secret that the test chooses.
WORD, CHINESE = "zebrafinch", "绝密斑马"
SAID = f"{WORD} {CHINESE}"
MODEL_KEY = f"key-{WORD}-42"
CHANNEL = {**UNPACED, "admins": ["boss"], "reaction_delay": 0}
FAILURES = {
    *("stream.frame_ignored", "stream.connect_failed", "stream.disconnected", "library.warning", "reload.refused"),
    *("message.malformed", "message.declined", "message.refused", "message.duplicate", "media.failed", "turn.failed"),
    *("agent.stderr", "agent.noise", "agent.line_dropped", "agent.wedged", "agent.down", "agent.login_needed"),
    *("webhook.refused", "webhook.untrusted", "reply.failed", "reply.undeliverable", "reply.file_failed"),
    *("reaction.failed", "card.failed", "alert.raised"),
}


@pytest.fixture
def issued(monkeypatch):
    """The tokens, tickets and signed URLs that the simulator hands out."""
    values, respond = {"accessToken": [], "ticket": [], "downloadUrl": []}, web.json_response

    def note_and_respond(body, **options):
        for key in values.keys() & body.keys():
            values[key].append(body[key])
        return respond(body, **options)

    monkeypatch.setattr(web, "json_response", note_and_respond)
    return values


@pytest.fixture
async def dingtalk(issued):
    async with Simulator() as simulator:
        simulator.switches.qps = None
        yield simulator


@pytest.fixture
async def daemon(tmp_path):
    async with FakeDaemon(tmp_path) as daemon:
        yield daemon


@pytest.fixture
def refusing_url():
    """A port that is ours, and where nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


def assert_private(bridge, issued, *others):
    """Any long piece of a URL or code counts, plain or escaped."""
    dingtalk = bridge.dingtalk
    callbacks = json.dumps([push.data for push in dingtalk.pushes])
    codes = re.findall(r'[dD]ownloadCode": "([^"]+)', callbacks)
    urls = [*re.findall(r'"sessionWebhook": "([^"]+)', callbacks), *issued["downloadUrl"]]
    pieces = [piece for url in urls for piece in re.findall(r"[\w%]{20,}", url)]
    assert codes and all(issued.values()) and len(pieces) > len(codes)
    secrets = [WORD, CHINESE, TOKEN, dingtalk.robot.client_secret, *issued["accessToken"], *issued["ticket"], *others]
    forms = {
        form for value in secrets + codes + pieces for form in (value, quote(value, safe=""), json.dumps(value)[1:-1])
    }
    assert [(form, line) for line in bridge.output for form in forms if form in line] == []


async def tell(dingtalk, user, *parts, **fields):
    """Returns the chat once it has a reply."""
    chat = dingtalk.dm(user)
    await chat.rich_text(SAID, *parts, **fields)
    await chat.next_message()
    return chat


async def reload(bridge, overrides):
    bridge.configure(overrides)
    assert (await bridge.cli("channel", "reload")).code == 0


async def send_bad_frames(bridge):
    dingtalk = bridge.dingtalk
    connection, *_ = await dingtalk.connected(robot=dingtalk.robot)
    for frame in (SAID, SAID.encode() + b"\xff", json.dumps({"type": SAID, "headers": {"topic": SAID}, "data": SAID})):
        await connection.write(frame)
    for data in (SAID, {"text": {"content": SAID}}, {"msgId": [SAID], "msgtype": "text"}):
        await dingtalk.acked(await dingtalk.push(data))
    await dingtalk.acked(await dingtalk.push({"content": SAID}, topic="/v1.0/card/instances/callback"))
    chat = dingtalk.dm("odd")
    for sent in (
        await chat.send({"msgtype": "hologram", "content": {"words": SAID}}),
        await chat.text(f"/stop {SAID}"),
        await chat.text(SAID, senderCorpId="elsewhere", senderStaffId=None, senderNick=SAID),
        await dingtalk.group("cidUnknown==", title=SAID).text(SAID),
    ):
        await dingtalk.redeliver(sent)
        await dingtalk.acked(sent, 2)


async def fail_downloads(bridge, refusing_url):
    dingtalk, signed = bridge.dingtalk, f"/{WORD}.png?Signature={WORD}"
    behaviours = [
        *({"always": fault} for fault in ("hang", "stall", "cut", "truncate", "html", 403, 404, 500)),
        *(
            {key: url}
            for key in ("url", "redirect")
            for url in (refusing_url + signed, f"ftp:{signed}", f"http://[{WORD}")
        ),
        {"expired": True},
    ]
    broken = [dingtalk.host(picture(), **behaviour) for behaviour in behaviours]
    await tell(dingtalk, "sender", *broken, SAID.encode(), noise(width=400, height=400), picture("GIF"))
    chat = dingtalk.dm("filer")
    for content in (SAID.encode(), dingtalk.host(b"lost", expired=True)):
        await chat.file(f"{SAID}.txt", content)
        await chat.next_message()
    dingtalk.fail("download", 2, status=400, body={"code": "invalidParameter", "message": SAID})
    await tell(dingtalk, "unlucky", picture())
    await reload(bridge, {"limits": None})


async def fail_turns(bridge):
    dingtalk = bridge.dingtalk
    turns = [
        f"<<echo>><<noise>><<unknown>><<extension>><<think {SAID}>><<tool {SAID}>><<plan {SAID}>><<say {SAID}>>",
        f"<<stderr Error: key {MODEL_KEY} cannot open '/home/{SAID}.txt' at https://model.test/?key={WORD}>>",
        f"<<error the model refuses {SAID}>>",
        f"<<say [FILE: {SAID}.pdf]\n[FILE: ../{SAID}]>>",
        f"<<stop {WORD}>>",
        "<<refuse>>",
        "<<huge 300000>>",
    ]
    await asyncio.gather(*(tell(dingtalk, f"asker{number}", turn) for number, turn in enumerate(turns)))
    for number, (request, reply) in enumerate(
        [(f"<<ask rm {SAID}>>", f"/deny {SAID}"), (f"<<question {SAID}|a>>", SAID)]
    ):
        chat = await tell(dingtalk, f"decider{number}", request)
        await chat.text(reply)
        await chat.next_message()
    await status_at_rest(bridge)
    for name in ("logout", "crash"):
        await tell(dingtalk, name, f"<<echo>><<{name}>>")
    await reload(bridge, {"agents": {"main": {"turn_timeout": 0.2}}})
    await tell(dingtalk, "waiter", "<<echo>><<wedge>>")
    await bridge.wait_log("agent.wedged")


async def fail_sends(bridge):
    dingtalk, quoting = bridge.dingtalk, {"errmsg": SAID, "message": SAID}
    await tell(dingtalk, "moved", sessionWebhook=f"ftp:/robot?session={WORD * 2}", sessionWebhookExpiredTime=None)
    await tell(dingtalk, "expired", sessionWebhookExpiredTime=1)
    for api in ("react", "unreact", "upload"):
        dingtalk.fail(api, 2, status=400, body={"code": "invalidParameter", **quoting})
    await tell(dingtalk, "uploader", f"<<write {WORD}.txt {SAID}>><<say [FILE: {WORD}.txt]>>")
    for number, fault in enumerate([{"body": {"errcode": 410100, **quoting}}, {"body": SAID, "status": 502}]):
        dingtalk.fail("webhook", **fault)
        dingtalk.revoke_tokens()
        dingtalk.fail("token", status=500, body=quoting)
        await tell(dingtalk, f"patient{number}")
    dingtalk.switches.forbidden_words = (WORD,)
    await tell(dingtalk, "censored")
    assert (await bridge.cli("send", SAID, "--channel", "team", "--group", "cidNowhere==")).code == 1
    dingtalk.switches.forbidden_words = ()


async def fail_connections(bridge):
    dingtalk = bridge.dingtalk
    for status, body in ((400, {"code": "invalidParameter", "message": SAID}), (403, SAID)):
        dingtalk.fail("open", status=status, body=body)
    dingtalk.fail("connect", status=401, body=SAID)
    dingtalk.drop()
    await dingtalk.connected(4)


async def fail_reloads(bridge):
    good, wrong = bridge.config_path.read_text(), f"secret-{WORD}"
    texts = [
        f"{good}\nclient_secret = {wrong}",
        good.replace('"language" = "en"', f'"language" = "{wrong}"'),
        good.replace('"client_secret" = ', f'"client_secrets" = "{wrong}"\n"client_secret" = '),
        good.replace(bridge.dingtalk.robot.client_secret, wrong),
    ]
    for number, text in enumerate(texts):
        bridge.config_path.write_text(text)
        assert (await bridge.cli("channel", "reload")).code != 0, number
    bridge.config_path.write_text(good)


async def fail_requests(bridge):
    """Returns the console's login token."""
    console, stranger = Console(bridge), Console(bridge, {"Authorization": f"Bearer {WORD}", "Cookie": f"{WORD}\\="})
    for path in (f"/files/{WORD}/{WORD}.png", f"/login/{WORD}", f"/metrics?token={WORD}", f"/api/conversations/{WORD}"):
        assert (await stranger.get(path)).status >= 400
    conversation = await console.open()
    await console.upload(conversation, SAID.encode(), f"{SAID}.png")
    await console.ask(conversation, f"<<error {SAID}>>")
    for path in ("/api/send", f"/api/conversations/{conversation}/messages"):
        assert (
            await console.post(path, data=f'{{"text": {SAID}', headers={"Content-Type": "application/json"})
        ).status >= 400
    # A library warns of this header, and quotes it.
    form = f"--x\r\nContent-Disposition: form-data; name=file; filename*={WORD}\r\n\r\ndata\r\n--x--\r\n"
    form_type = {"Content-Type": "multipart/form-data; boundary=x"}
    await console.post(f"/api/conversations/{conversation}/uploads", data=form, headers=form_type)
    await bridge.wait_log("library.warning", template="BadContentDispositionParam")
    address = urlsplit(bridge.http_url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    writer.write(f"GET /files/{WORD} HTTP/1.1\r\nAuthorization {TOKEN}\r\n\r\n".encode())
    assert b"400" in await reader.readline()
    writer.close()
    await stranger.get(path := await login_path(bridge))
    return path.rpartition("/")[2]


async def fail_daemon_and_cards(bridge, daemon, robot):
    dingtalk, chat = bridge.dingtalk, bridge.dingtalk.dm("remote", robot=robot)
    dingtalk.fail("card_create_and_deliver", None, status=400, body={"code": "invalidParameter", "message": SAID})
    for number, route in enumerate(["upload", "prompt", None], 1):
        if route:
            daemon.faults[route].append(web.json_response({"error": SAID, "message": SAID}, status=400))
        await chat.rich_text(SAID, picture())
        if not route:
            (turn := await daemon.turn()).say(SAID)
            await bridge.wait_log("card.failed")
            turn.fail(message=SAID, data={"details": SAID})
        await bridge.wait_log("turn.failed", number, channel="cards")


async def fail_writes(bridge):
    process = psutil.Process(bridge.pid)
    if hasattr(process, "rlimit"):  # Only Linux can limit a running process.
        soft, hard = process.rlimit(psutil.RLIMIT_FSIZE)
        process.rlimit(psutil.RLIMIT_FSIZE, (0, hard))
        await tell(bridge.dingtalk, "unsaved", picture())
        await bridge.wait_log("message.not_recorded")
        process.rlimit(psutil.RLIMIT_FSIZE, (soft, hard))


@pytest.mark.parametrize("level", ["debug", "info"])
async def test_no_failure_puts_anything_private_in_the_log(start_bridge, dingtalk, daemon, issued, refusing_url, level):
    robot = dingtalk.add_robot("dingcards")
    dingtalk.dm("boss")
    agents = {
        "main": {"env": {"MODEL_KEY": MODEL_KEY}, "line_bytes": 200_000, "cancel_timeout": 0.2},
        "remote": daemon.agent_config,
    }
    cards = channel_on(dingtalk, robot, agent="remote", reply="card", **UNPACED)
    bridge = await start_bridge(
        {
            **CONSOLE_CONFIG,
            "log_level": level,
            "limits": {"download_stall": 0.3, "download_bytes": 200_000},
            "agents": agents,
            "channels": {**CONSOLE_CONFIG["channels"], "team": CHANNEL, "cards": cards},
        }
    )
    await send_bad_frames(bridge)
    await fail_downloads(bridge, refusing_url)
    await fail_sends(bridge)
    await fail_connections(bridge)
    login_token, *_ = await asyncio.gather(
        fail_requests(bridge), fail_reloads(bridge), fail_daemon_and_cards(bridge, daemon, robot)
    )
    await fail_turns(bridge)
    await fail_writes(bridge)
    await bridge.kill()

    assert_private(bridge, issued, login_token, daemon.token, robot.client_secret)
    assert FAILURES - {entry["event"] for entry in bridge.logs} == set()
    assert bool(bridge.events("api.called")) == (level == "debug")
