"""What the core may rely on from any `AgentBridge`, checked on both back ends against Qwen Code."""

import asyncio
import json
from pathlib import Path

import pytest

from bridge.agents.acp.bridge import AcpBridge
from bridge.agents.daemon.bridge import DaemonBridge
from bridge.agents.events import AgentError, Ended, PermissionRequest, Question, Text, ToolCall, UsageReported
from bridge.agents.protocol import SessionSpec
from bridge.settings import AcpSettings, DaemonSettings
from tests.support.agent_turns import (
    Prepared,
    RunningTurn,
    five_pictures,
    launcher,
    option,
    prompt_images,
    run_turn,
    until,
)
from tests.support.fake_model import BackgroundTask, Call, HttpError, SeenImage, Shell
from tests.support.listening import Stretches

UNKNOWN_SESSION = "00000000-0000-4000-8000-000000000000"


@pytest.fixture
def stretches():
    return Stretches()


@pytest.fixture
def saved_settings(qwen_acp, stopped_daemon, model):
    """The settings files of both back ends' Qwen Code, which offer two models."""
    homes = (Path(qwen_acp.env["HOME"]), stopped_daemon.workspace.parent / "home")
    offered = [{"id": name, "baseUrl": model.url, "envKey": "OPENAI_API_KEY"} for name in ("qwen3-vl-plus", "other")]
    for file in (files := [home / ".qwen/settings.json" for home in homes]):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"modelProviders": {"openai": offered}}))
    return files


@pytest.fixture(params=["acp", "daemon"])
async def connect(request, qwen_acp, stopped_daemon, stretches, saved_settings):
    """Each call stands for another run of the bridge."""
    made = []
    if request.param == "daemon":
        await stopped_daemon.start()

    def connect():
        if request.param == "acp":
            backend = AcpBridge(
                "main",
                AcpSettings(command=qwen_acp.command, cwd=qwen_acp.cwd),
                launcher(qwen_acp.command, qwen_acp.cwd, qwen_acp.env),
            )
        else:
            backend = DaemonBridge("main", DaemonSettings(url=stopped_daemon.url, token=stopped_daemon.token), {})
        made.append(backend)
        backend.start(stretches)
        return backend

    yield connect
    for backend in made:
        await backend.close()


@pytest.fixture
async def backend(connect):
    return connect()


@pytest.fixture
async def session(backend):
    return await backend.open_session(SessionSpec())


async def test_pictures_reach_the_model_in_order_once_the_prompt_is_sent(backend, session, model, tmp_path):
    assert (session.resumed, session.accepts_images, session.asks) == (False, True, True)
    assert (backend.status().state, backend.status().sessions) == ("ready", 1)
    unsent = RunningTurn(backend, session, "never sent")
    await unsent.until(Prepared)
    await unsent.stream.aclose()

    pictures = five_pictures()
    for number in (1, 2):
        pictures.reverse()
        turn = await run_turn(backend, session, "哪里不一样？", prompt_images(tmp_path, pictures))
        assert len(model.requests) == number
        assert model.requests[-1].images == [SeenImage.of(*picture) for picture in pictures]
        assert model.requests[-1].text == "哪里不一样？"
        assert (turn.events[0], turn.events[-1], turn.answer) == (Prepared(), Ended("end_turn"), "saw 5 images")
        assert turn.events.count(Prepared()) == 1


async def test_sessions_run_side_by_side_and_share_nothing(backend, model):
    sessions = await asyncio.gather(*(backend.open_session(SessionSpec()) for _ in range(3)))
    model.answer = lambda request: request.all_text
    model.hold()
    turns = [RunningTurn(backend, each, f"I am {each.address.id}").in_background() for each in sessions]
    await model.request(3)
    model.release()
    assert [turn.answer for turn in await asyncio.gather(*turns)] == [f"I am {each.address.id}" for each in sessions]


async def test_a_command_runs_only_if_allowed_and_narration_is_told_from_the_answer(backend, session, model):
    for name, kind in (("refused", "reject_once"), ("allowed", "allow_once")):
        model.script(Shell(f"touch {name}", narration="Let me see."))
        turn = RunningTurn(backend, session, "go")
        request = await turn.until(PermissionRequest)
        assert (request.kind, request.detail, request.command) == ("execute", f"touch {name}", f"touch {name}")
        await backend.decide(session.address, request.id, option(request, kind))
        await turn.finish()
        assert (session.workspace / name).exists() == (kind == "allow_once")
    assert any(isinstance(event, ToolCall) and event.status == "completed" for event in turn.events)
    assert turn.answer == "tool finished"
    assert [event for event in turn.events if isinstance(event, UsageReported)] == [UsageReported(10, 5)] * 2


async def test_an_edit_is_shown_as_a_diff_and_a_question_is_answered(backend, session, model):
    notes = session.workspace / "notes.txt"
    choices = [{"label": label, "description": label} for label in ("Red", "Blue")]
    question = {"question": "Which colour?", "header": "Colour", "options": choices, "multiSelect": False}
    model.script(
        Call("write_file", {"file_path": str(notes), "content": "one\ntwo\n"}),
        Call("ask_user_question", {"questions": [question]}),
    )
    turn = RunningTurn(backend, session, "go")
    edit = await turn.until(PermissionRequest)
    assert (edit.kind, edit.paths, edit.command) == ("edit", (str(notes),), "")
    assert edit.detail.endswith("notes.txt\n@@ -0,0 +1,2 @@\n+one\n+two")
    await backend.decide(session.address, edit.id, option(edit, "allow_once"))
    asked = await turn.until(PermissionRequest)
    assert asked.questions == (Question("Which colour?", ("Red", "Blue")),)
    await backend.decide(session.address, asked.id, option(asked, "allow_once"), ["Blue"])
    await turn.finish()
    assert notes.read_text() == "one\ntwo\n"
    assert "Blue" in model.requests[-1].tool_results[0]


async def test_cancelled_and_failed_turns_leave_the_session_usable(backend, session, model):
    await backend.cancel(session.address)

    model.script("one two three")
    model.hold(after_words=1)
    streaming = RunningTurn(backend, session, "count")
    await streaming.until(Text)
    await backend.cancel(session.address)
    assert ((await streaming.finish()).events[-1], streaming.answer) == (Ended("cancelled"), "one ")
    model.release()

    model.script(Shell("touch never"))
    asking = RunningTurn(backend, session, "go")
    await asking.until(PermissionRequest)
    await asking.stream.aclose()
    await backend.cancel(session.address)

    model.script(HttpError(400))
    with pytest.raises(AgentError) as caught:
        await run_turn(backend, session, "fail")
    assert caught.value.failure == "rejected"

    model.script("still here")
    assert (await run_turn(backend, session, "hello?")).answer == "still here"
    assert not (session.workspace / "never").exists()
    assert backend.status().restarts == 0


async def test_a_session_outlives_a_release_and_a_restart_with_its_history_and_its_mode(connect, model, tmp_path):
    backend, images = connect(), prompt_images(tmp_path, five_pictures()[1:2])
    session = await backend.open_session(SessionSpec())
    await run_turn(backend, session, "remember the word plum", images)
    assert await backend.open_session(SessionSpec(resume=session.address.id)) == session

    for event in ("release", "restart"):
        if event == "release":
            await backend.release(session.address)
            assert backend.status().sessions == 0
        else:
            await backend.close()
            assert backend.status().state == "stopped"
            backend = connect()
        reopened = await backend.open_session(SessionSpec(resume=session.address.id))
        assert (reopened.address.id, reopened.asks) == (session.address.id, True)
        written = session.workspace / event
        model.script(Call("write_file", {"file_path": str(written), "content": "x"}), f"after the {event}")
        turn = RunningTurn(backend, reopened, "go", images)
        request = await turn.until(PermissionRequest)
        await backend.decide(session.address, request.id, option(request, "allow_once"))
        await turn.finish()
        assert "".join(each.text for each in turn.events if isinstance(each, Text)) == f"after the {event}"
        assert "plum" in model.requests[-1].all_text
        pictures_were_lost = len(model.requests[-1].all_images) == 1
        assert reopened.resumed == pictures_were_lost
        assert not (await backend.open_session(SessionSpec(resume=session.address.id))).resumed

    assert (await backend.open_session(SessionSpec(resume=UNKNOWN_SESSION))).address.id != UNKNOWN_SESSION
    with pytest.raises(AgentError) as caught:
        async for _ in backend.recover(session.address, "no-such-turn"):
            pass
    assert caught.value.failure == "lost"


async def test_no_offered_option_leaves_the_asking_mode(backend, session, model):
    write = Call("write_file", {"file_path": str(session.workspace / "notes.txt"), "content": "x"})
    model.script(Call("enter_plan_mode"), Call("exit_plan_mode", {"plan": "Write notes."}), write)
    turn = RunningTurn(backend, session, "go")
    for _ in ("the plan", "the edit"):
        request = await turn.until(PermissionRequest)
        assert [each.id for each in request.options] == ["proceed_once", "cancel"]
        await backend.decide(session.address, request.id, "proceed_once")
    assert (await turn.finish()).answer == "tool finished"


async def test_what_the_model_objects_to_is_told_apart(backend, session, model):
    for status, message, failure in [
        (400, "Input data may contain inappropriate content.", "filtered"),
        (400, "Access denied, please make sure your account is in good standing.", "model_quota"),
        (401, "Incorrect API key provided.", "model_key"),
    ]:
        model.script(HttpError(status, message))
        with pytest.raises(AgentError, match=message) as caught:
            await run_turn(backend, session, "hello")
        assert caught.value.failure == failure
    assert backend.status().state == "model_refused"
    await run_turn(backend, session, "hello")
    assert backend.status().state == "ready"


async def start_in_background(backend, session, model, **steps):
    model.answer = task = BackgroundTask(**steps)
    turn = RunningTurn(backend, session, task.ASK)
    await backend.decide(session.address, (await turn.until(PermissionRequest)).id, "proceed_once")
    assert (await turn.finish()).answer == task.STARTED
    assert backend.has_background_work(session.address)
    return task


async def test_the_result_of_background_work_comes_unprompted(backend, session, model, stretches):
    task = await start_in_background(backend, session, model, closing_steps=[Shell("touch closing")])
    await backend.release(session.address)
    await backend.cancel(session.address)
    task.finish()
    stretch = await stretches.next()
    request = await stretch.next(PermissionRequest)
    assert (stretch.address, request.command) == (session.address, "touch closing")
    await backend.decide(session.address, request.id, "proceed_once")
    assert await stretch.answer() == task.RESULT
    assert (session.workspace / "closing").exists()
    await until(lambda: not backend.has_background_work(session.address))
    assert len(stretches.listeners) == 1


async def test_a_sub_agent_in_the_background_runs_nothing_that_needs_approval(backend, session, model, stretches):
    task = await start_in_background(backend, session, model, sub_agent_steps=[Shell("touch helper")])
    task.finish()
    assert await (await stretches.next()).answer() == task.RESULT
    assert not (session.workspace / "helper").exists()


async def test_a_prompt_takes_over_from_background_work_without_ending_it(backend, session, model, stretches):
    task = await start_in_background(backend, session, model, closing_steps=[Shell("touch closing")])
    task.finish()
    stretch = await stretches.next()
    stale = await stretch.next(PermissionRequest)
    turn = RunningTurn(backend, await backend.open_session(SessionSpec(resume=session.address.id)), "and now?")
    request = await turn.until(PermissionRequest)
    assert await stretch.outcome() == "end_turn"
    await backend.decide(session.address, stale.id, None)
    await backend.decide(session.address, request.id, "proceed_once")
    texts = [event for event in (await turn.finish()).events if isinstance(event, Text)]
    assert texts[0] == Text(task.RESULT, stands_alone=True)
    assert "".join(each.text for each in texts[1:]) == "saw 0 images"
    assert (session.workspace / "closing").exists()


async def test_background_work_can_be_stopped(backend, session, model, stretches):
    task = await start_in_background(backend, session, model, sub_agent_steps=[Shell("touch helper")])
    await model.request(3)
    await backend.cancel(session.address, background=True)
    assert not backend.has_background_work(session.address)
    task.finish()
    reopened = await backend.open_session(SessionSpec(resume=session.address.id))
    assert (await run_turn(backend, reopened, "still there?")).answer == "saw 0 images"
    assert task.ASK in model.requests[-1].all_text
    assert (len(model.requests), stretches.listeners) == (4, [])


async def test_a_model_is_chosen_for_one_session_and_outlives_a_resume(backend, session, model, saved_settings):
    assert [each.name for each in session.models] == ["qwen3-vl-plus", "other"]
    chosen = await backend.open_session(SessionSpec(model="other"))
    assert (session.model, chosen.model) == tuple(each.id for each in session.models)
    for each in (chosen, session, await backend.open_session(SessionSpec())):
        await run_turn(backend, each, "hello")
    for name in ("other", None):
        await backend.release(chosen.address)
        await run_turn(backend, await backend.open_session(SessionSpec(resume=chosen.address.id, model=name)), "hello")
    assert [request.model == "other" for request in model.requests] == [True, False, False, True, False]
    assert not any("model" in json.loads(file.read_text()) for file in saved_settings)


async def test_a_planning_session_changes_nothing_and_gives_its_plan(backend, model):
    session = await backend.open_session(SessionSpec(plans=True))
    write = Call("write_file", {"file_path": str(session.workspace / "notes.txt"), "content": "x"})
    for _ in ("new", "resumed"):
        assert session.plans
        model.script(write, Call("exit_plan_mode", {"plan": "Write notes."}))
        turn = RunningTurn(backend, session, "go")
        async for event in turn.stream:
            assert not isinstance(event, PermissionRequest)
            turn.events.append(event)
        assert turn.answer.startswith("Write notes.")
        await backend.release(session.address)
        session = await backend.open_session(SessionSpec(resume=session.address.id, plans=True))
    assert not (session.workspace / "notes.txt").exists()
    session = await backend.open_session(SessionSpec(resume=session.address.id))
    model.script(write)
    assert not session.plans
    assert (await RunningTurn(backend, session, "go").until(PermissionRequest)).kind == "edit"
