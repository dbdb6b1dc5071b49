import json
import time
from email.utils import formatdate

import httpx
import pytest

import daemon_client as dc

REGISTRATION = {"sessionId": "s1", "clientId": "c1", "workspaceCwd": "/srv/project", "attached": False}
REFERENCE = {"type": "image", "attachmentId": "image (1).png", "mimeType": "image/png", "size": 3, "new": True}


def body(route):
    return json.loads(route.calls.last.request.content)


async def test_capabilities_are_asked_for_with_the_token_and_no_origin(api, client):
    route = api.get("/capabilities").respond(json={"features": ["a"], "qwenCodeVersion": "0.24.4", "other": 1})
    capabilities = await client.capabilities()
    assert (capabilities.features, capabilities.qwen_code_version) == ({"a"}, "0.24.4")
    assert route.calls.last.request.headers["Authorization"] == "Bearer secret-token"
    assert "Origin" not in route.calls.last.request.headers


async def test_a_new_session_is_never_the_shared_one(api, client):
    route = api.post("/session").respond(json=REGISTRATION)
    session = await client.create_session(approval_mode="default")
    assert body(route) == {"sessionScope": "thread", "approvalMode": "default"}
    assert (session.id, session.client_id, session.workspace, session.was_live) == ("s1", "c1", "/srv/project", False)

    route.respond(json=REGISTRATION | {"attached": True})
    with pytest.raises(dc.MalformedReply):
        await client.create_session(session_id="s1", cwd="/srv/other")
    assert body(route) == {"sessionScope": "thread", "sessionId": "s1", "cwd": "/srv/other"}


async def test_an_upload_s_reply_is_cited_unchanged_before_the_text(api, session, tmp_path):
    (file := tmp_path / "picture").write_bytes(data := bytes(range(256)) * 3000)
    upload = api.post("/session/s1/attachments", params={"name": "图 1&.png"}).respond(201, json=REFERENCE)
    prompt = api.post("/session/s1/prompt").respond(202, json={"promptId": "p", "lastEventId": 4, "eventEpoch": "e"})

    receipt = await session.prompt("look", [await session.upload(file, "图 1&.png", "image/png")])

    request = upload.calls.last.request
    assert request.content == data
    assert [request.headers[name] for name in ("Content-Type", "Content-Length", "X-Qwen-Client-Id")] == [
        "image/png",
        "768000",
        "c1",
    ]
    assert body(prompt) == {"prompt": [REFERENCE, {"type": "text", "text": "look"}]}
    assert (receipt.prompt_id, receipt.cursor) == ("p", (4, "e"))


@pytest.mark.parametrize(
    ("name", "sent"), [("image (1).png", "image%20%281%29.png"), ("a/b?", "a%2Fb%3F"), ("..", "%2E%2E")]
)
async def test_an_id_stays_one_segment_of_the_path(api, session, name, sent):
    route = api.route(method="DELETE").respond(json={"removed": True})
    await session.delete_attachment(name)
    assert route.calls.last.request.url.raw_path.decode() == f"/qwen/session/s1/attachments/{sent}"


async def test_controls_reach_their_routes(api, session):
    mode = api.post("/session/s1/approval-mode").respond(json={})
    vote = api.post("/session/s1/permission/r1").respond(json={})
    cancel, close = api.post("/session/s1/cancel").respond(204), api.delete("/session/s1").respond(204)
    api.get("/session/s1/attachments").respond(json={"attachments": [REFERENCE]})

    await session.set_approval_mode("plan")
    await session.vote("r1", {"outcome": {"outcome": "cancelled"}})
    await session.cancel()
    await session.close()

    assert (body(mode), body(vote)) == ({"mode": "plan"}, {"outcome": {"outcome": "cancelled"}})
    assert cancel.called and close.called
    assert [item.attachment_id for item in await session.attachments()] == ["image (1).png"]


async def test_a_result_cut_inside_a_character_is_still_read(api, session):
    api.get("/session/s1/turns/p1").respond(text=r'{"state":"completed","resultText":"a\ud83d","resultTruncated":true}')
    turn = await session.turn("p1")
    assert (turn.in_flight, turn.result_truncated, turn.result_text) == (False, True, "a\ud83d")


async def test_the_transcript_follows_its_pages(api, session):
    api.get("/session/s1/transcript", params={"cursor": "next"}).respond(json={"events": [{"type": "second"}]})
    api.get("/session/s1/transcript").respond(
        json={"events": [{"type": "first"}], "hasMore": True, "nextCursor": "next"}
    )
    assert [event.type async for event in session.transcript()] == ["first", "second"]


@pytest.mark.parametrize(
    ("status", "code", "kind", "transient", "maybe_applied"),
    [
        (401, "", dc.Unauthorized, False, False),
        (400, "invalid_client_id", dc.InvalidClientId, False, False),
        (404, "session_not_found", dc.SessionNotFound, False, False),
        (404, "prompt_not_found", dc.NotFound, False, False),
        (409, "session_id_conflict", dc.SessionExists, False, False),
        (410, "session_attachment_gone", dc.Refused, False, False),
        (429, "", dc.Busy, True, False),
        (503, "prompt_queue_full", dc.Busy, True, False),
        (503, "session_limit_exceeded", dc.SessionLimitReached, True, False),
        (503, "", dc.Busy, True, True),
        (500, "internal", dc.Refused, True, True),
    ],
)
async def test_refusals_are_typed(api, session, status, code, kind, transient, maybe_applied):
    route = api.post("/session/s1/prompt").respond(status, json={"error": "about my words", "code": code})
    with pytest.raises(dc.DaemonError) as raised:
        await session.prompt("my words")
    error = raised.value
    assert (type(error), error.transient, error.maybe_applied) == (kind, transient, maybe_applied)
    assert (error.status, error.code, error.message) == (status, code, "about my words")
    assert "my words" not in str(error)
    assert route.call_count == 1


@pytest.mark.parametrize("code", [None, 503, "503", "ServiceUnavailable"])
async def test_a_gateway_s_own_code_does_not_prove_that_a_request_was_refused(api, session, code):
    api.post("/session/s1/prompt").respond(503, json={"code": code})
    with pytest.raises(dc.Busy) as raised:
        await session.prompt("hello")
    assert (raised.value.code, raised.value.maybe_applied) == ("", True)


@pytest.mark.parametrize(("header", "low", "high"), [("5", 5, 5), (None, 3000, 3600)])
async def test_retry_after_is_seconds_or_a_date(api, client, header, low, high):
    headers = {"Retry-After": header or formatdate(time.time() + 3600, usegmt=True)}
    api.get("/capabilities").respond(503, html="<h1>Busy</h1>", headers=headers)
    with pytest.raises(dc.Busy) as raised:
        await client.capabilities()
    assert low <= raised.value.retry_after <= high


@pytest.mark.parametrize(
    ("cause", "maybe_applied"),
    [(httpx.ConnectError, False), (httpx.ConnectTimeout, False), (httpx.ReadError, True), (httpx.ReadTimeout, True)],
)
async def test_a_network_failure_tells_whether_the_request_may_have_arrived(api, session, cause, maybe_applied):
    api.post("/session/s1/prompt").mock(side_effect=cause)
    with pytest.raises(dc.Unreachable) as raised:
        await session.prompt("hello")
    assert raised.value.maybe_applied is maybe_applied


@pytest.mark.parametrize("text", ["<html>a login page</html>", "[]", '{"features": 3}'])
async def test_a_reply_from_something_else_is_malformed(api, client, text):
    api.get("/capabilities").respond(text=text)
    with pytest.raises(dc.MalformedReply):
        await client.capabilities()
