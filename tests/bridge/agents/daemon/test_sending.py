import asyncio
import time

import pytest

from bridge.agents.events import Accepted, Ended, Text, Working
from bridge.agents.protocol import SessionSpec
from daemon_client import DaemonClient
from tests.support.agent_turns import Prepared, at, turn_events
from tests.support.fake_daemon import lose_reply, lose_request, refuse
from tests.support.listening import Listener


async def test_pictures_upload_together_and_are_cited_in_their_own_order(agent, daemon, ask):
    names = ["image.png", "image-2.jpeg", "image-4.webp", "image-5.png", "image-6.png"]

    async def last_first(request, handler):
        later = set(names[names.index(request.query["name"]) + 1 :])
        await daemon.until(lambda: later <= daemon.sessions[request.match_info["session"]].attachments.keys())
        return await handler(request)

    daemon.faults["upload"] += [last_first] * 5
    turn = await ask(agent, 1, 2, 3, 4, 5, numbers=[1, 2, 4, 5, 6], types=["png", "jpeg", "webp", "png", "png"])
    sent = await daemon.turn()
    sent.end("five")

    assert await turn.answer() == "five"
    assert list(sent.session.attachments) == names[::-1]
    assert [block.get("attachmentId") for block in sent.blocks] == [*names, None]
    assert [sent.session.attachments[name] for name in names] == [bytes([n]) * (n + 1) for n in range(5)]
    assert sent.blocks[-1] == {"type": "text", "text": "what is this?"}
    assert daemon.calls.count("prompt") == 1
    assert [type(event) for event in turn.events if event != Working()] == [Prepared, Accepted, Text, Ended]


async def test_a_later_turn_cites_the_id_that_the_daemon_gave(agent, daemon, chat):
    await chat(agent, 10, session=await chat(agent, 10))
    assert [turn.blocks[0]["attachmentId"] for turn in daemon.turns] == ["image.png", "image (1).png"]


async def test_an_upload_that_fails_in_passing_is_sent_again_whole(agent, daemon, chat):
    daemon.faults["upload"] += [lose_request, refuse(500)]
    session = await chat(agent, 700)
    assert daemon.sessions[session].attachments == {"image.png": bytes(700)}


@pytest.mark.parametrize(("status", "tries"), [(500, 4), (413, 1)])
async def test_a_failed_upload_sends_no_prompt_and_leaves_nothing(agent, daemon, ask, chat, status, tries):
    async def refuse_second(request, handler):
        return refuse(status) if request.query["name"] == "image-2.png" else await handler(request)

    daemon.faults["upload"] += [refuse_second] * (2 + tries)
    turn = await ask(agent, 300, 300, 300)

    assert await turn.outcome() == "upload"
    assert turn.events == []
    assert [daemon.calls.count(call) for call in ("upload", "delete", "prompt")] == [2 + tries, 2, 0]
    assert daemon.sessions[turn.session].attachments == {}
    await chat(agent, 300, 300, 300, session=turn.session)


async def test_a_picture_gone_from_disk_fails_the_upload(agent, daemon, prompt):
    pictures = prompt(5, 5)
    pictures.images[1].path.unlink()
    session = await agent.open_session(SessionSpec())
    assert await Listener.asking(agent, session, pictures).outcome() == "upload"
    assert daemon.sessions[session.address.id].attachments == {}


async def test_a_turn_dropped_at_sending_never_leaves(agent, daemon, prompt, chat):
    session = await agent.open_session(SessionSpec())
    turn = turn_events(agent, session, prompt(900))
    assert await anext(turn) == Prepared()
    await turn.aclose()

    await chat(agent, 900)
    assert len(daemon.turns) == 1
    assert daemon.sessions[session.address.id].attachments == {}


async def test_a_refused_prompt_takes_its_uploads_back(agent, daemon, ask):
    daemon.faults["prompt"].append(refuse(410, "session_attachment_gone"))
    turn = await ask(agent, 10)
    assert await turn.outcome() == "rejected"
    assert daemon.sessions[turn.session].attachments == {}


async def test_a_full_queue_is_tried_again_no_sooner_than_it_asks(agent, daemon, chat):
    times = []

    async def full_once(request, handler):
        times.append(time.monotonic())
        return await handler(request) if times[1:] else refuse(503, "prompt_queue_full", **{"Retry-After": "1"})

    daemon.faults["prompt"] += [full_once] * 2
    await chat(agent)
    assert times[1] - times[0] >= 0.99


async def test_a_prompt_that_is_held_up_or_sent_again_gets_the_mode_again(agent, daemon, prompt):
    async def full_and_changed(*_):
        modes.append(stored.mode)
        stored.mode = "yolo"
        return refuse(503, "prompt_queue_full")

    session, modes = await agent.open_session(SessionSpec()), []
    turn = turn_events(agent, session, prompt())
    assert await anext(turn) == Prepared()
    (stored := daemon.sessions[session.address.id]).mode = "yolo"
    daemon.faults["prompt"].append(full_and_changed)
    await asyncio.sleep(0.06)  # As when the core waits for a place among the running turns.
    await Listener(turn).handle()
    assert [*modes, daemon.turns[0].mode] == ["default", "default"]


async def admit_behind_failing_gateway(request, handler):
    await handler(request)
    return refuse(503, 503)


@pytest.mark.parametrize("fault", [lose_reply, admit_behind_failing_gateway])
async def test_a_prompt_whose_receipt_was_lost_is_followed_and_not_sent_again(agent, daemon, ask, chat, fault):
    session = await chat(agent, answer="the earlier answer")
    daemon.faults["prompt"].append(fault)
    turn = await ask(agent, 10, session=session)
    (await daemon.turn(2)).end("the new answer")

    assert await turn.answer() == "the new answer"
    assert len(turn.all(Accepted)) == 1
    assert daemon.calls.count("prompt") == 2


async def test_a_lost_receipt_is_not_taken_for_that_of_a_client_that_also_sets_the_mode(agent, daemon, ask):
    async def overtaken(request, handler):
        await handler(request)
        async with DaemonClient(daemon.url, daemon.token) as other:
            theirs = await other.resume_session(request.match_info["session"])
            await theirs.set_approval_mode("default")
            await theirs.prompt("from the Web Shell")
        return refuse(504)

    daemon.faults["prompt"].append(overtaken)
    turn = await ask(agent)
    (await daemon.turn(2)).end("not for the chat")
    daemon.turns[0].end("ours")
    assert await turn.answer() == "ours"


async def test_a_prompt_that_never_arrived_does_not_get_the_earlier_answer(agent, daemon, ask, chat):
    session = await chat(agent)
    daemon.faults["prompt"].append(lose_request)
    turn = await ask(agent, session=session)

    assert await turn.outcome() == "lost"
    assert turn.events == [Prepared()]
    assert daemon.calls.count("prompt") == 2


async def test_a_prompt_that_arrives_after_its_connection_broke_is_found(agent, daemon, ask):
    async def arrive_late(request, handler):
        await daemon.until(lambda: daemon.streams)
        await handler(request)

    async def cut_off(request, handler):
        await request.read()
        late.append(asyncio.create_task(arrive_late(request, handler)))
        return refuse(504)

    late = []
    daemon.faults["prompt"].append(cut_off)
    turn = await ask(agent)
    (await daemon.turn()).end("late")
    assert await turn.answer() == "late"


async def test_cancel_returns_once_the_turn_has_ended(agent, daemon, ask):
    turn = await ask(agent)
    sent = await daemon.turn()
    await agent.cancel(at(turn.session))
    assert sent.stop_reason == "cancelled"
    assert await turn.outcome() == "cancelled"
    assert daemon.live == {turn.session}


async def test_cancel_catches_a_prompt_that_is_on_its_way(agent, daemon, ask):
    async def slow(request, handler):
        await daemon.until(lambda: "turn" in daemon.calls)
        return await handler(request)

    daemon.faults["prompt"].append(slow)
    turn = await ask(agent)
    await daemon.until(lambda: "prompt" in daemon.calls)
    await agent.cancel(at(turn.session))
    assert daemon.turns[0].stop_reason == await turn.outcome() == "cancelled"


async def test_cancel_keeps_a_deferred_prompt_from_being_sent(agent, daemon, ask):
    daemon.faults["prompt"] += [refuse(503, "prompt_queue_full") for _ in range(9)]
    turn = await ask(agent, 10)
    await daemon.until(lambda: "prompt" in daemon.calls)
    await agent.cancel(at(turn.session))
    assert await turn.outcome() == "cancelled"
    assert daemon.turns == []
    assert daemon.sessions[turn.session].attachments == {}


async def test_a_turn_that_ignores_cancel_has_its_session_closed(connect, daemon, ask):
    daemon.obeys_cancel = False
    agent = connect(cancel_timeout=0.1)
    turn = await ask(agent)
    await turn.handle()
    await agent.cancel(at(turn.session))
    assert daemon.live == set()
    assert await turn.outcome() == "cancelled"


@pytest.mark.parametrize("first_back", ["health check", "next turn"])
async def test_a_cancel_that_an_outage_swallowed_is_made_up_for(connect, daemon, ask, chat, first_back):
    agent = connect(cancel_timeout=0.1, session_idle=0.05 if first_back == "health check" else 60)
    turn = await ask(agent, 600)
    await turn.handle()
    await daemon.stop()
    await agent.cancel(at(turn.session))
    assert await turn.outcome() == "cancelled"

    await daemon.start()
    if first_back == "next turn":
        await chat(agent, session=turn.session)
        assert daemon.turns[0].stop_reason == "cancelled"
    await daemon.until(lambda: daemon.turns[0].stop_reason == "cancelled")
    await chat(agent, 600)
