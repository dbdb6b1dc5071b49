import asyncio
import base64
import random

import pytest

from bridge.agents.acp.prompt_line import PIECE_BYTES
from bridge.agents.events import (
    AgentError,
    Ended,
    ImageOutput,
    PermissionRequest,
    PermissionWithdrawn,
    Question,
    Text,
    ToolCall,
)
from bridge.agents.protocol import SessionSpec
from tests.support import sdk_agent
from tests.support.agent_turns import (
    Prepared,
    RunningTurn,
    option,
    prompt_images,
    run_turn,
    sha256,
)
from tests.support.scripted_agent import PIXEL_PNG, big_answer


def noise_pictures(folder, *sizes):
    return prompt_images(folder, [(random.Random(size).randbytes(size), "image/png") for size in sizes])


async def test_pictures_arrive_whole_and_in_order_before_the_text(backend, session, agent, tmp_path):
    images = noise_pictures(tmp_path, 2_300_000, 1, PIECE_BYTES, PIECE_BYTES + 1, PIECE_BYTES * 2 - 1)
    text = '改前 "quoted"\n\\ \u2028 😀'
    turn = await run_turn(backend, session, text, images)
    [prompt] = agent.prompts
    assert prompt["blocks"] == ["image"] * 5 + ["text"]
    assert [image["sha256"] for image in prompt["images"]] == [sha256(image) for image in images]
    assert turn.events == [Prepared(), Text(f"Got 5 images: {text}"), Ended("end_turn")]


async def test_the_prompt_leaves_only_when_it_is_sent(backend, session, agent):
    dropped = RunningTurn(backend, session, "never")
    await dropped.until(Prepared)
    await dropped.stream.aclose()
    await run_turn(backend, session, "second")
    assert [prompt["text"] for prompt in agent.prompts] == ["second"]


async def test_a_cancel_before_the_prompt_leaves_keeps_it_from_the_agent(backend, session, agent):
    turn = RunningTurn(backend, session, "never")
    await turn.until(Prepared)
    await backend.cancel(session.address)
    assert await turn.until(Ended) == Ended("cancelled")
    await run_turn(backend, session, "second")
    assert [prompt["text"] for prompt in agent.prompts] == ["second"]


async def test_sessions_share_one_process_and_do_not_wait_for_each_other(backend, session, agent, tmp_path):
    held = RunningTurn(backend, session, "<<hold>><<say slow>>").in_background()
    await agent.wait("held")
    images = noise_pictures(tmp_path, 900_000, 700_000)
    others = [await backend.open_session(SessionSpec()) for _ in range(5)]
    turns = await asyncio.gather(*(run_turn(backend, other, other.address.id, images) for other in others))
    assert [turn.answer for turn in turns] == [f"Got 2 images: {other.address.id}" for other in others]
    agent.release()
    assert (await held).answer == "slow"
    assert len(agent.records("started")) == 1


async def test_narration_tools_and_pictures_keep_their_order(backend, session):
    turn = await run_turn(backend, session, "<<say a>><<think b>><<tool Read>><<subagent c>><<say d>><<image>>")
    shown = [event for event in turn.events if isinstance(event, Text | ToolCall | ImageOutput)]
    assert shown == [
        Text("a"),
        ToolCall(shown[1].id, "Read", "in_progress"),
        ToolCall(shown[1].id, "", "completed"),
        Text("d"),
        ImageOutput(base64.b64encode(PIXEL_PNG).decode(), "image/png"),
    ]


async def test_many_small_chunks_all_arrive(backend, session):
    assert (await run_turn(backend, session, "<<big 50000 8>>")).answer == big_answer(50000, 8)


async def test_huge_lines_noise_and_unknown_messages_are_survived(backend, session, agent):
    turn = await run_turn(backend, session, "<<huge 20000000>><<noise>><<unknown>><<extension>><<say fine>>")
    assert turn.answer == "fine"
    assert agent.records("extension")[0]["reply"]["error"]["code"] == -32601


async def test_a_line_over_the_limit_fails_a_turn_only_if_it_was_part_of_the_answer(start):
    backend = start(line_bytes=100_000)
    session = await backend.open_session(SessionSpec())
    assert (await run_turn(backend, session, "<<huge 300000>><<say fine>>")).answer == "fine"
    with pytest.raises(AgentError, match="line_bytes"):
        await run_turn(backend, session, "<<big 1 300000>><<hold>>")
    assert (await run_turn(backend, session, "<<say again>>")).answer == "again"


async def test_a_refusal_is_an_ending_and_an_error_leaves_the_session_usable(backend, session):
    assert (await run_turn(backend, session, "<<refuse>>")).events == [Prepared(), Ended("refusal")]
    with pytest.raises(AgentError, match="-32603") as caught:
        await run_turn(backend, session, "<<error>>")
    assert caught.value.failure == "rejected"
    assert (await run_turn(backend, session, "<<say fine>>")).answer == "fine"


@pytest.mark.parametrize("damage", ["gone before", "gone midway", "shortened midway"])
async def test_an_unreadable_picture_fails_the_turn_and_no_part_of_it_runs(backend, session, agent, tmp_path, damage):
    images = noise_pictures(tmp_path, 500_000, 600_000)
    turn = RunningTurn(backend, session, "never", images)
    if damage.endswith("midway"):
        await turn.until(Prepared)
    images[1].path.unlink() if damage.startswith("gone") else images[1].path.write_bytes(b"short")
    with pytest.raises(AgentError, match="picture 2") as caught:
        await turn.finish()
    assert caught.value.failure == "upload"
    await run_turn(backend, session, "second")
    assert [prompt["text"] for prompt in agent.prompts] == ["second"]
    assert not agent.records("garbled")


async def test_cancelling_during_a_write_leaves_the_line_whole(backend, session, agent, tmp_path):
    images = noise_pictures(tmp_path, 12_000_000)
    waiting_session = await backend.open_session(SessionSpec())
    written, waiting = RunningTurn(backend, session, "<<hold>>", images), RunningTurn(backend, waiting_session, "never")
    await written.until(Prepared)
    await waiting.until(Prepared)
    writer, waiter = written.in_background(), waiting.in_background()
    for _ in range(10):  # Each pass of the loop writes one piece at most.
        await asyncio.sleep(0)
    writer.cancel()
    await asyncio.gather(backend.cancel(session.address), backend.cancel(waiting_session.address))
    assert (await waiter).events[-1] == Ended("cancelled")
    await run_turn(backend, session, "next")
    first, second = agent.prompts
    assert (first["images"][0]["sha256"], second["text"]) == (sha256(images[0]), "next")
    assert not agent.records("garbled")


async def test_output_after_a_cancel_reaches_neither_that_turn_nor_the_next(backend, session):
    turn = RunningTurn(backend, session, "<<late too late>><<say early>><<hold>>")
    await turn.until(Text)
    await backend.cancel(session.address)
    assert (await turn.finish()).events == [Prepared(), Text("early"), Ended("cancelled")]
    assert (await run_turn(backend, session, "<<say next>>")).answer == "next"


async def test_a_dropped_turn_runs_on_until_the_next_prompt_cancels_it(backend, session, agent):
    turn = RunningTurn(backend, session, "<<say early>><<hold>>")
    await turn.until(Text)
    await turn.stream.aclose()
    await run_turn(backend, await backend.open_session(SessionSpec()), "another session")
    assert not agent.records("cancel")
    assert (await run_turn(backend, session, "<<say next>>")).answer == "next"
    assert await agent.wait("ended", stop_reason="cancelled", session=session.address.id)


async def test_open_requests_are_settled_apart_and_only_once(backend, session, agent):
    turn = RunningTurn(backend, session, "<<ask rm a|rm b|rm c>>")
    first, second, third = [await turn.until(PermissionRequest) for _ in range(3)]
    assert [request.detail for request in (first, second, third)] == ["rm a", "rm b", "rm c"]
    await backend.decide(session.address, second.id, option(second, "reject_once"))
    await backend.decide(session.address, second.id, option(second, "allow_once"))
    await backend.decide(session.address, third.id, "not offered")
    await backend.decide(session.address, first.id, option(first, "allow_once"))
    assert (await turn.finish()).answer == "rm a: once\nrm b: reject\nrm c: cancelled\n"


async def test_a_request_that_cuts_its_command_short_shows_the_whole_one(backend, session, agent):
    turn = RunningTurn(backend, session, "<<ask-briefly make check && rm -r data>>")
    request = await turn.until(PermissionRequest)
    assert request.detail == "make check…\nmake check && rm -r data"
    await backend.decide(session.address, request.id, option(request, "reject_once"))
    assert (await turn.finish()).answer == "reject"


async def test_answers_go_back_with_their_questions(backend, session, agent):
    turn = RunningTurn(backend, session, "<<question Colour?|red|blue;*Sizes?|S|M>>")
    request = await turn.until(PermissionRequest)
    assert request.questions == (Question("Colour?", ("red", "blue")), Question("Sizes?", ("S", "M"), multiple=True))
    await backend.decide(session.address, request.id, option(request, "allow_once"), ["blue", "S, M"])
    assert (await agent.wait("permission"))["answers"] == {"0": "blue", "1": "S, M"}


async def test_a_cancel_answers_open_requests(backend, session, agent):
    turn = RunningTurn(backend, session, "<<ask rm a|rm b>>")
    await turn.until(PermissionRequest)
    await backend.cancel(session.address)
    assert [record["outcome"] for record in agent.records("permission")] == ["cancelled", "cancelled"]
    assert backend.status().restarts == 0


async def test_a_request_with_no_prompt_open_is_cancelled(backend, session, agent):
    await run_turn(backend, session, "<<stray>>")
    assert (await agent.wait("permission"))["outcome"] == "cancelled"


async def test_a_request_that_the_agent_takes_back_is_withdrawn(backend, session, agent):
    turn = RunningTurn(backend, session, "<<withdraw rm a>>")
    request = await turn.until(PermissionRequest)
    agent.release("withdraw")
    assert await turn.until(PermissionWithdrawn) == PermissionWithdrawn(request.id)
    assert (await turn.finish()).answer == "rm a: cancelled\n"


async def test_an_agent_written_with_the_official_sdk_takes_pictures_approvals_and_cancels(start, tmp_path):
    backend = start(command=sdk_agent.COMMAND)
    session = await backend.open_session(SessionSpec())
    images = noise_pictures(tmp_path, 1_000_000, 10, 300_000)
    lines = [sdk_agent.image_line(image.path.read_bytes(), "image/png") for image in images]
    assert (await run_turn(backend, session, "你好", images)).answer.split("\n\n") == [*lines, "你好", ""]

    turn = RunningTurn(backend, session, "run make clean")
    request = await turn.until(PermissionRequest)
    assert (request.title, request.detail) == ("Run", "make clean")
    await backend.decide(session.address, request.id, "yes")
    assert (await turn.finish()).answer.strip() == "selected"

    turn = RunningTurn(backend, session, "wait")
    await turn.until(Text)
    await backend.cancel(session.address)
    assert await turn.until(Ended) == Ended("cancelled")
    assert (await backend.open_session(SessionSpec(resume=session.address.id))).address.id == session.address.id
