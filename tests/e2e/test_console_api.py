"""The console's JSON API and pages, over HTTP, against the real process."""

import asyncio
import base64
import io
import json
import sqlite3
from contextlib import closing
from html import escape

import aiohttp
import pytest
from PIL import Image

from tests.support.bridge import merged, shares_bridge
from tests.support.console import BEARER, CONSOLE_CONFIG, Console, assert_prompt_holds, turn_path
from tests.support.pictures import HEIC, picture

pytestmark = shares_bridge
LIMITS = {"download_bytes": 2_000_000, "picture_pixels": 4_000_000}
BRIDGE_CONFIG = merged(CONSOLE_CONFIG, {"limits": LIMITS, "channels": {"desk": {"download_concurrency": 1}}})
PICTURES = [picture(seed=1), picture("JPEG", seed=2), picture(seed=1)]


@pytest.fixture
def agent(shared_bridge):
    return shared_bridge.agent


async def test_uploads_reach_the_agent_in_order_and_no_response_holds_a_server_path(console, agent):
    conversation = await console.open()
    uploaded = await console.upload(conversation, PICTURES[0], "图 1.png")
    assert uploaded.json["reference"] == f"dingbridge://{conversation}/{uploaded.json['id']}"
    assert (await console.get(uploaded.json["preview_url"])).headers["Content-Type"] == "image/png"

    references = [uploaded.json["reference"], *await console.references(conversation, PICTURES[1:])]
    turn = await console.ask(conversation, "compare these", references)

    assert_prompt_holds(agent.prompts[-1], PICTURES)
    assert turn["answer"].startswith("Got 3 images")
    *shown, words = turn["messages"][0]["parts"]
    assert [(await console.get(part["url"])).body for part in shown] == PICTURES
    assert (shown[0]["name"], words["text"]) == ("图 1.png", "compare these")
    for path in (f"/api/conversations/{conversation}", f"/conversations/{conversation}", "/"):
        assert str(console.bridge.folder) not in (await console.get(path)).text + uploaded.text


async def test_a_form_upload_is_taken_too(console):
    form = aiohttp.FormData()
    form.add_field("file", PICTURES[1], filename="photo.png", content_type="image/png")
    uploaded = (await console.post(f"/api/conversations/{await console.open()}/uploads", data=form)).json
    assert (uploaded["name"], uploaded["mime_type"]) == ("photo.png", "image/jpeg")
    assert (await console.get(uploaded["url"])).body == PICTURES[1]


async def test_a_form_that_is_cut_short_is_refused(console):
    form = b'--B\r\nContent-Disposition: form-data; name="file"; filename="a.txt"\r\n\r\nthe first half'
    path = f"/api/conversations/{await console.open()}/uploads"
    headers = {"Content-Type": "multipart/form-data; boundary=B"}
    assert (await console.post(path, data=form, headers=headers)).json["error"] == "damaged"
    assert (await console.post(path, data=form + b"\r\n--B--", headers=headers)).json["size"] == len("the first half")


async def test_a_format_that_browsers_lack_gets_a_preview_that_they_show(console):
    uploaded = (await console.upload(await console.open(), HEIC.read_bytes(), "phone.heic")).json
    assert Image.open(io.BytesIO((await console.get(uploaded["preview_url"])).body)).format in ("JPEG", "PNG")


async def endless():
    for _ in range(30):
        yield bytes(100_000)


@pytest.mark.parametrize(
    ("data", "name", "status", "error"),
    [
        (b"<html>Not found</html>", "a.png", 422, "not_a_picture"),
        (b"", "a.jpg", 422, "not_a_picture"),
        (PICTURES[0][:-30], "a.png", 422, "damaged"),
        (picture(width=2100, height=2000), "a.png", 422, "too_many_pixels"),
        (endless, "a.bin", 413, "too_large"),
    ],
    ids=["html", "empty", "cut", "pixels", "bytes"],
)
async def test_a_bad_upload_is_refused_with_its_reason_and_leaves_nothing(console, data, name, status, error):
    conversation = await console.open()
    response = await console.upload(conversation, data() if callable(data) else data, name)
    assert (response.status, response.json["error"]) == (status, error)
    assert not list(console.bridge.state_dir.glob(f"uploads/{conversation}/*"))


@pytest.mark.parametrize("name", ["page.html", "drawing.svg", '../../a"\r\nX-Injected: 1.html'])
async def test_html_and_svg_are_only_ever_downloads(console, name):
    conversation = await console.open()
    uploaded = (await console.upload(conversation, b"<svg><script>alert(1)</script></svg>", name)).json
    stored = (await console.ask(conversation, "<<say ok>>", [uploaded["reference"]]))["messages"][0]["parts"][0]
    for file in (uploaded, stored):
        headers = (await console.get(file["url"])).headers
        assert headers["Content-Type"] == "application/octet-stream"
        assert headers["Content-Disposition"].startswith("attachment;")
        assert "sandbox" in headers["Content-Security-Policy"]
        assert "X-Injected" not in headers
        assert (await console.get(f"{file['url']}/preview")).status == 404


async def test_only_screenshots_are_recompressed_and_only_unless_told_not_to(console):
    conversation, loose = await console.open(), picture(width=400, height=300, compress_level=0)

    async def stored(name, **query):
        return (await console.get((await console.upload(conversation, loose, name, **query)).json["url"])).body

    smaller = await stored("截屏2027-01-01.png")
    assert len(smaller) < len(loose)
    assert Image.open(io.BytesIO(smaller)).tobytes() == Image.open(io.BytesIO(loose)).tobytes()
    assert await stored("Screenshot 1.png", compress="false") == loose
    assert await stored("diagram.png") == loose


async def test_a_removed_upload_cannot_be_sent(console):
    conversation = await console.open()
    uploaded = (await console.upload(conversation, PICTURES[0])).json
    assert (
        await console.request("DELETE", f"/api/conversations/{conversation}/uploads/{uploaded['id']}")
    ).status == 204
    assert (await console.send(conversation, "hi", [uploaded["reference"]])).json["error"] == "bad_reference"


async def test_an_upload_whose_conversation_is_deleted_meanwhile_is_not_blamed_on_the_disk(console):
    conversation = await console.open()

    async def interrupted():
        yield PICTURES[0][:20]
        while not any(console.bridge.state_dir.glob(f"uploads/{conversation}/*")):
            await console.get("/healthz")
        await console.request("DELETE", f"/api/conversations/{conversation}")
        yield PICTURES[0][20:]

    assert (await console.upload(conversation, interrupted())).json["error"] == "not_found"


async def test_an_upload_removed_right_after_it_was_sent_still_arrives(console, agent):
    conversation, pictures = await console.open(), [picture(seed=seed) for seed in range(12)]
    references = await console.references(conversation, pictures)
    sent = await console.send(conversation, "look", references)
    await console.request("DELETE", f"/api/conversations/{conversation}/uploads/{references[-1].rpartition('/')[2]}")
    await console.turn(sent)
    assert_prompt_holds(agent.prompts[-1], pictures)


async def test_the_shorthand_comes_first_and_half_of_it_is_ignored(console, agent):
    conversation, encoded = await console.open(), base64.b64encode(PICTURES[0]).decode()
    references = await console.references(conversation, PICTURES[1:2])
    await console.ask(conversation, "both", references, image_base64=encoded, image_mime_type="IMAGE/JPG; x=1")
    assert_prompt_holds(agent.prompts[-1], PICTURES[:2])
    await console.ask(conversation, "half", image_base64=encoded)
    assert_prompt_holds(agent.prompts[-1], [])


async def test_edit_and_resend_gives_one_set_of_address_lines_even_if_they_are_pasted_back(console, agent):
    conversation = await console.open()
    first = await console.ask(conversation, "first", await console.references(conversation, PICTURES))
    stored = [part["reference"] for part in first["messages"][0]["parts"][:3]]
    lines = agent.prompts[-1]["text"].rpartition("\n\n")[2]

    second = await console.ask(conversation, f"second\n\n{lines}", stored)

    assert_prompt_holds(agent.prompts[-1], PICTURES)
    assert second["id"] != first["id"]
    assert second["messages"][0]["text"] == "second"


async def test_a_waiting_message_can_be_moved_to_the_front_and_a_running_one_stopped(console, agent):
    conversation = await console.open()
    running = await console.send(conversation, "<<hold front>>")
    await agent.wait("held", name="front")
    later = await console.send(conversation, "later", await console.references(conversation, PICTURES[:1]))
    urgent = await console.send(conversation, "urgent", await console.references(conversation, PICTURES))

    assert (await console.post(f"{turn_path(urgent)}/front")).status == 204
    order = [entry["id"] for entry in (await console.transcript(conversation))["entries"]]
    assert order == [sent.json["turn"] for sent in (running, urgent, later)]
    assert (await console.post(f"{turn_path(running)}/stop")).status == 204

    assert [(await console.turn(sent))["state"] for sent in (running, later)] == ["cancelled", "answered"]
    assert_prompt_holds(agent.prompts[-2], PICTURES)
    assert_prompt_holds(agent.prompts[-1], PICTURES[:1])
    assert (await console.post(f"{turn_path(urgent)}/front")).json["error"] == "gone"


async def test_a_side_conversation_gets_its_own_copies_and_session(console, agent):
    main = await console.open()
    await console.ask(main, "main")
    draft = {"text": "aside", "attachments": await console.references(main, PICTURES)}
    sent = await console.post(f"/api/conversations/{main}/side", json=draft)
    turn = await console.turn(sent)
    await console.request("DELETE", f"/api/conversations/{main}")

    assert_prompt_holds(agent.prompts[-1], PICTURES)
    assert agent.prompts[-1]["session"] != agent.prompts[-2]["session"]
    assert f"/{sent.json['conversation']}/" in agent.prompts[-1]["text"]
    assert (await console.get(turn["messages"][0]["parts"][0]["url"])).body == PICTURES[0]


@pytest.mark.parametrize(("value", "answer"), [("approve", "make: once"), ("deny", "make: reject")])
async def test_a_request_is_decided_once_and_only_in_its_own_conversation(console, agent, value, answer):
    conversation, other = await console.open(), await console.open()
    sent = await console.send(conversation, "<<ask make>>")
    (ask,) = (await console.turn(sent))["live"]["asks"]

    async def decide(where):
        return (await console.post(f"/api/conversations/{where}/asks/{ask['id']}", json={"values": [value]})).status

    assert [await decide(other), await decide(conversation), await decide(conversation)] == [409, 204, 409]
    turn = await console.turn(sent)
    assert turn["answer"].strip() == answer
    assert [step["by"] for step in turn["steps"] if step["kind"] == "ask"] == ["operator"]


@pytest.mark.parametrize("endpoint", ["messages", "side"])
async def test_the_same_id_is_sent_once(console, endpoint):
    path = f"/api/conversations/{await console.open()}/{endpoint}"
    first, second = [await console.post(path, json={"text": "once", "id": "abc"}) for _ in range(2)]
    assert (first.json["outcome"], second.json["outcome"]) == ("queued", "duplicate")
    assert first.json["conversation"] == second.json["conversation"]
    await console.turn(first)


async def test_after_new_the_chat_goes_on_in_the_next_conversation(console):
    old = await console.open()
    references = await console.references(old, PICTURES[:1])
    new = (await console.send(old, "/new")).json["conversation"]
    assert new != old
    assert (await console.send(old, "still here")).json["conversation"] == new
    assert (await console.post(f"/api/conversations/{old}/current")).json["id"] == new
    for conversation in (old, new):
        turn = await console.ask(conversation, "look", references)
        assert turn["messages"][0]["parts"][0]["url"].startswith(f"/conversations/{new}/")


@pytest.mark.parametrize(
    ("body", "error"),
    [(b"{", "bad_request"), (b'{"txt": "a"}', "bad_request"), (b'{"text": "\\ud800"}', "bad_request"), (b"", "empty")],
)
async def test_a_malformed_message_is_refused(console, body, error):
    assert (await console.post(f"/api/conversations/{await console.open()}/messages", data=body)).json["error"] == error


@pytest.mark.parametrize(
    "query", ["after=x", "after=1_nan", "after=1_1e99", "q=%22%00*(%25", "q=%ff", "only=x", "only=failed&q=a"]
)
async def test_odd_queries_break_nothing(console, query):
    assert (await console.get(f"/?{query}")).status in (200, 400)


async def test_a_null_character_does_not_make_a_search_match_everything(console):
    await console.open()
    assert (await console.get("/api/conversations?q=%00nowhere")).json["conversations"] == []


async def test_a_head_request_starts_no_stream(console):
    assert (await console.request("HEAD", "/events")).status == 200


async def test_a_transcript_shows_replies_files_and_what_was_written_as_text(console):
    conversation, hostile = await console.open(), '<img src=x onerror="alert(1)">.'
    await console.send(conversation, "/whoami")
    turn = await console.ask(conversation, f"{hostile} <<tool {hostile}>><<say **bold** {hostile}>><<image>>")

    page = await console.get(f"/conversations/{conversation}")
    assert "<strong>bold</strong>" in page.text
    assert "Your id: operator" in page.text
    assert "<img src=x" not in page.text + (await console.get("/")).text
    assert escape(hostile).replace("&quot;", "&#34;") in page.text
    assert "script-src 'self';" in page.headers["Content-Security-Policy"]
    (returned,) = [reply["file"] for reply in turn["replies"] if reply["file"]]
    assert returned["preview_url"] in page.text
    assert (await console.get(returned["preview_url"])).headers["Content-Type"] == "image/png"


async def test_a_dingtalk_message_is_replayed_in_place_and_cannot_be_written_to(console):
    dingtalk = console.bridge.dingtalk
    chat, broken = dingtalk.dm("replayed"), dingtalk.host(b"<html>")
    quote = {"msgType": "text", "content": {"text": "quoted words"}}
    await chat.rich_text("before <<say seen>>", PICTURES[0], "after", broken, quote=quote)
    while "seen" not in (await chat.next_message()).text:
        pass

    (listed,) = (await console.get("/api/conversations?q=replayed")).json["conversations"]
    (turn,) = (await console.transcript(listed["id"]))["entries"]
    parts = turn["messages"][0]["parts"]
    assert [part["type"] for part in parts] == ["text", "picture", "text", "picture", "quote"]
    assert (parts[3]["number"], parts[3]["problem"]) == (2, "not_a_picture")
    page = (await console.get(listed["url"])).text
    assert page.index("Image 1") < page.index("not a picture that can be read") < page.index("quoted words")
    assert "<textarea" not in page
    for path in ("messages", "uploads", "side", f"turns/{turn['id']}/stop", "asks/1"):
        assert (await console.post(f"/api/conversations/{listed['id']}/{path}")).json["error"] == "read_only"


async def test_an_open_page_gets_streamed_text_and_learns_of_its_deletion(console):
    conversation = await console.open()
    await console.ask(conversation, "<<say done>>", await console.references(conversation, PICTURES[:1]))
    url = f"{console.bridge.http_url}/conversations/{conversation}/events"
    async with asyncio.timeout(30), aiohttp.request("GET", url, headers=BEARER) as stream:
        await console.send(conversation, "<<stream Hel|lo>><<hold>>")
        while b"<p>Hello</p>" not in (line := await stream.content.readline()):
            assert line
        assert json.loads(line.removeprefix(b"data: "))["blocks"]

        assert (await console.request("DELETE", f"/api/conversations/{conversation}")).status == 204
        assert b"event: end" in await stream.read()

    assert (await console.get(f"/conversations/{conversation}")).status == 404
    assert not list(console.bridge.folder.rglob(conversation))


async def test_the_status_page_shows_channels_and_agents(console):
    page = (await console.get("/status")).text
    assert all(name in page for name in ("team", "desk", "main", str(console.bridge.pid)))
    assert set((await console.get("/api/status")).json["channels"]) == {"team", "desk"}


async def test_a_search_result_leads_to_its_turn_however_long_ago(console):
    conversation = await console.open()
    await console.send(conversation, "opening words")
    wanted = await console.ask(conversation, "the wombat question")
    for _ in range(11):
        await console.send(conversation, "/whoami")
    await console.ask(conversation, "closing words")

    assert "wombat" not in (await console.get(f"/conversations/{conversation}")).text
    link = f"/conversations/{conversation}/turns/{wanted['id']}"
    assert link in (await console.get("/?q=womb")).text
    path, _, anchor = (await console.get(link)).headers["Location"].partition("#")
    page = (await console.get(path)).text
    assert f'id="{anchor}"' in page
    assert "the wombat question" in page


async def test_words_on_either_side_of_a_picture_stay_apart(console):
    chat = console.bridge.dingtalk.dm("apart")
    await chat.rich_text("dashboard", PICTURES[0], PICTURES[1], "throughput")
    await chat.next_message()

    (listed,) = (await console.get("/api/conversations?q=apart")).json["conversations"]
    (turn,) = (await console.transcript(listed["id"]))["entries"]
    assert turn["messages"][0]["text"] == "dashboard throughput"
    assert 'data-copy="dashboard throughput"' in (await console.get(listed["url"])).text


async def test_the_cause_of_a_failure_is_shown_to_operators_and_not_to_guests(console):
    conversation = await console.open()
    turn = await console.ask(conversation, "<<error no>>")
    with closing(sqlite3.connect(console.bridge.state_dir / "dingbridge.db")) as db, db:
        step = (int(turn["id"][1:]), json.dumps({"cause": "401 <b>invalid key"}))
        db.execute("INSERT INTO steps (turn_id, at, kind, data) VALUES (?, 0, 'cause', ?)", step)
    link = (await console.post(f"/api/conversations/{conversation}/share")).json["url"]

    assert "401 &lt;b&gt;invalid key" in (await console.get(f"/conversations/{conversation}")).text
    assert (await console.transcript(conversation))["entries"][0]["steps"][0]["cause"] == "401 <b>invalid key"
    async with aiohttp.request("GET", f"{console.bridge.http_url}{link}/events") as stream:
        await stream.content.readuntil(b"event: page")
        update = (await stream.content.readuntil(b"}\n\n")).decode()
    for shown in ((await Console(console.bridge, {}).get(link)).text, update):
        assert "Failed" in shown
        assert "invalid key" not in shown
