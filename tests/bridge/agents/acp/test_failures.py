from contextlib import suppress

import pytest

from bridge.agents.events import AgentError
from bridge.agents.protocol import SessionSpec
from tests.support.agent_turns import memory_kept_by, run_turn


async def failure_of(backend, session, text):
    with pytest.raises(AgentError) as caught:
        await run_turn(backend, session, text)
    return caught.value


async def test_a_refused_key_shows_in_the_status_until_a_prompt_succeeds(backend, session):
    assert (await failure_of(backend, session, "<<error 429 slow down>>")).failure == "model_busy"
    assert backend.status().state == "ready"
    error = await failure_of(backend, session, "<<error-data 401 sk-abc>>")
    assert (error.failure, str(error)) == ("model_key", "error -32603: Internal … 401 …")
    await backend.release(session.address)
    session = await backend.open_session(SessionSpec(resume=session.address.id))
    assert (backend.status().state, backend.status().last_error) == ("model_refused", str(error))
    await run_turn(backend, session, "hello")
    assert backend.status().state == "ready"


async def test_a_crash_gives_the_exit_code_and_the_last_masked_lines(backend, session):
    error = await failure_of(backend, session, "my salary <<echo>><<crash>>")
    assert (error.failure, str(error)) == ("crashed", "it exited with code 3: Received: …>>")


@pytest.mark.parametrize(("key", "logins", "works"), [("good", 1, True), ("bad", 1, False), ("", 0, False)])
async def test_an_api_key_in_the_environment_is_the_only_login_that_is_tried(start, agent, key, logins, works):
    backend, opened = start("--key-login", environment={"OPENAI_API_KEY": key}), None
    with suppress(AgentError):
        opened = await backend.open_session(SessionSpec())
    assert (bool(opened), backend.status().state) == (works, "ready" if works else "login_needed")
    assert [record["method"] for record in agent.records("authenticate")] == ["api-key"] * logins


async def test_an_unknown_request_is_answered_even_if_it_is_too_long_to_read(start, agent):
    backend = start(line_bytes=10_000)
    await run_turn(backend, await backend.open_session(SessionSpec()), "<<extension 50000>>")
    assert agent.records("extension")[0]["reply"]["error"]["code"] == -32601


@pytest.mark.parametrize("ending", ["", "<<error>>", "<<big 1 3000000>>"])
async def test_a_turns_output_is_freed_when_it_ends(backend, session, tmp_path, ending):
    async def turn():
        with suppress(AgentError):
            await run_turn(backend, session, "<<image big>><<image big>>" + ending)

    (tmp_path / "big").write_bytes(bytes(1_000_000))
    assert await memory_kept_by(turn) < 500_000
