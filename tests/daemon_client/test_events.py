import json

import httpx
import pytest

from daemon_client import Cursor, MalformedReply, SessionNotFound, Unreachable

CLOSED = {"type": "session_closed"}


def stream(*events, epoch="e1", tail="", breaks=False):
    """A number stands for an update with that id."""

    async def content():
        yield b"retry: 3000\n\n: heartbeat\n\n"
        for event in events:
            envelope = {"id": event, "type": "session_update"} if isinstance(event, int) else event
            frame = f"id: 1\ndata: {json.dumps(envelope, ensure_ascii=False)}\n\n: heartbeat\n\n".encode()
            for position in range(0, len(frame), 7):
                yield frame[position : position + 7]
        yield tail.encode()
        if breaks:
            raise httpx.ReadError("reset")

    headers = {"Content-Type": "text/event-stream", "X-Qwen-Event-Epoch": epoch}
    return httpx.Response(200, headers=headers, content=content())


def resync(reason):
    return {"type": "state_resync_required", "data": {"reason": reason}}


def cursors(route):
    return [
        (call.request.headers["Last-Event-ID"], call.request.headers.get("X-Qwen-Event-Epoch")) for call in route.calls
    ]


async def read(session, after=None):
    return [event.id or event.type async for event in session.events(after)]


async def test_a_broken_stream_resumes_after_the_last_whole_event(api, session):
    replies = [stream(5, 6, tail='data: {"id": 7, "ty', breaks=True), stream(6, 7), stream(8, CLOSED)]
    route = api.get("/session/s1/events").mock(side_effect=replies)
    assert await read(session, Cursor(4, "e1")) == [5, 6, 7, 8, "session_closed"]
    assert cursors(route) == [("4", "e1"), ("6", "e1"), ("7", "e1")]


async def test_ids_start_again_in_a_new_epoch(api, session):
    replies = [stream(9), stream(resync("epoch_reset"), 1, epoch="e2"), stream(2, CLOSED, epoch="e2")]
    route = api.get("/session/s1/events").mock(side_effect=replies)
    assert await read(session) == [9, "state_resync_required", 1, 2, "session_closed"]
    assert cursors(route) == [("0", None), ("9", "e1"), ("1", "e2")]


async def test_a_backlog_too_large_for_one_connection_has_no_hole(api, session):
    replies = [stream(1, resync("replay_budget_exceeded"), {"type": "replay_complete"}, 9), stream(2, CLOSED)]
    api.get("/session/s1/events").mock(side_effect=replies)
    assert await read(session) == [1, 2, "session_closed"]


async def test_text_survives_being_split_anywhere(api, session):
    data = {"text": "图片\u2028👍"}
    api.get("/session/s1/events").mock(side_effect=[stream({"type": "x", "promptId": "p", "data": data}, CLOSED)])
    first, _ = [event async for event in session.events()]
    assert (first.prompt_id, first.epoch, first.data) == ("p", "e1", data)


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (httpx.ConnectError, Unreachable),
        (httpx.Response(404, json={"code": "session_not_found"}), SessionNotFound),
        (httpx.Response(200, html="<html>"), MalformedReply),
    ],
)
async def test_a_stream_that_cannot_be_resumed_raises(api, session, reply, error):
    api.get("/session/s1/events").mock(side_effect=[stream(1, breaks=True), reply])
    events = session.events()
    assert (await anext(events)).id == 1
    with pytest.raises(error):
        await anext(events)
