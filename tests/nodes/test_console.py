"""The console and its API, through a node that does not run the conversation."""

import asyncio
import json
import os
import time

import aiohttp
import pytest
from yarl import URL

from tests.support.console import BEARER, CONSOLE_CONFIG, Console, assert_prompt_holds, login_link, turn_path
from tests.support.nodes import eventually
from tests.support.pictures import picture

pytestmark = pytest.mark.slow


async def next_event(stream, name, words=""):
    """The data of the next such server-sent event that holds those words."""
    async with asyncio.timeout(10):  # Less than a heartbeat, so the stream must have been woken.
        while event := (await stream.content.readuntil(b"\n\n")).decode():
            if event.startswith(f"event: {name}\n") and words in event:
                return json.loads(event.partition("data: ")[2])
    pytest.fail(f"the stream ended with no {name}")


async def test_a_conversation_is_watched_and_steered_through_another_node(make_cluster):
    cluster = await make_cluster(CONSOLE_CONFIG).add("a")
    owner = Console(cluster["a"])
    await owner.ask(chat := await owner.open(), "first")
    fresh, old = [(await owner.upload(chat, picture(seed=seed))).json for seed in (1, 2)]
    for path in (uploads := cluster.shared_dir / "uploads" / chat).glob(f"{old['id']}*"):
        os.utime(path, (time.time() - 2 * 86400,) * 2)
    other = Console((await cluster.add("b"))["b"])
    await cluster["b"].wait_log("console.swept")
    assert [(await other.get(each["url"])).status for each in (fresh, old)] == [200, 404]

    references = [fresh["reference"], *await other.references(chat, [picture(seed=3)])]
    turn = await other.ask(chat, "look", references)
    assert_prompt_holds(cluster.agent.prompts[-1], [picture(seed=1), picture(seed=3)])
    assert (await other.get(turn["messages"][0]["parts"][1]["url"])).body == picture(seed=3)

    async with aiohttp.request("GET", f"{cluster['b'].http_url}/conversations/{chat}/events", headers=BEARER) as page:
        running = await other.send(
            chat, "<<stream So |**far**>><<hold more>><<ask-briefly make>><<question Which?|x|y>>"
        )
        await next_event(page, "page", "<strong>far")
    assert (await other.get(turn_path(running))).json["live"]["text"] == "So **far**"
    cluster.agent.release("more")
    [ask] = (live := (await other.turn(running))["live"])["asks"]
    assert live["activity"] == "Bash" and "make" in ask["title"] + ask["detail"]
    [listed] = (await other.get("/api/conversations?only=asking")).json["conversations"]
    assert (listed["id"], listed["is_asking"]) == (chat, True)

    later, sooner = [await other.send(chat, f"<<say {word}>><<hold never>>") for word in ("later", "sooner")]
    assert [(await other.post(f"{turn_path(each)}/front")).status for each in (running, sooner)] == [409, 204]
    decision = (f"/api/conversations/{chat}/asks/{ask['id']}", {"values": ["approve"]})
    assert [(await other.post(decision[0], json=decision[1])).status for _ in range(2)] == [204, 409]
    assert (await cluster.agent.wait("permission"))["outcome"] == "once"
    assert (await other.turn(running))["live"]["asks"][0]["kind"] == "question"
    assert (await other.send(chat, "not an answer", may_answer=False)).json["error"] == "question_open"

    assert (await other.post(f"{turn_path(running)}/stop")).status == 204
    assert "sooner" in (await cluster.agent.wait("prompt", 4))["text"]
    assert (await other.post(f"{turn_path(running)}/stop")).status == 409

    assert (await other.request("DELETE", f"/api/conversations/{chat}")).status == 204
    assert (await owner.get(turn_path(later))).status == 404
    await cluster.agent.wait("cancel", 2)
    await eventually(lambda: not uploads.exists() and not (cluster.shared_dir / "media" / chat).exists())
    assert not cluster["b"].events("turn.started")


async def test_a_login_and_a_logout_hold_on_every_node_and_the_status_lists_them(start_nodes):
    cluster = await start_nodes("a", "b", overrides=CONSOLE_CONFIG)
    visitors = [Console(node, {}) for node in cluster]

    async def new_link():
        return URL(await asyncio.to_thread(login_link, cluster["a"])).path

    link = await new_link()
    attempts = await asyncio.gather(*(visitor.post(link) for visitor in visitors * 3))
    assert sorted(each.status for each in attempts) == [303, *[403] * 5]

    link = await new_link()
    assert (await visitors[1].get(link)).status == 200  # A preview does not use it up.
    cookie = {"Cookie": (await visitors[1].post(link)).headers["Set-Cookie"].partition(";")[0]}
    assert [(await visitor.post(link)).status for visitor in visitors] == [403, 403]
    on_a, on_b = (Console(node, cookie) for node in cluster)
    for console in (on_a, on_b):
        page = (await console.get("/status")).text
        assert page.count('class="card node') == 2 and page.count(">this node<") == 1

    async with aiohttp.request("GET", f"{cluster['a'].http_url}/events/login", headers=cookie) as open_page:
        await next_event(open_page, "heartbeat")
        await on_b.post("/logout")
        await next_event(open_page, "end")
    assert [(await console.get("/api/status")).status for console in (on_a, on_b)] == [401, 401]
