"""`doctor` against real agents, with a model that does as it is told."""

import re
from pathlib import Path

import pytest

from bridge.settings import Limits
from tests.support import fake_model
from tests.support.fake_model import Call, HttpError, Shell
from tests.support.projects import write
from tests.support.sighted_agent import stripes


def obedient(request):
    if request.tool_results:
        return request.tool_results[-1]
    if found := re.search(r"Create the file (\S+)", request.text):
        return Call("write_file", {"file_path": found[1], "content": "test"})
    if found := re.search(r"`(cat \S+)`", request.text):
        return Shell(found[1])
    return "I see no picture."


async def findings(make_bridge, agent, **settings):
    table = {"command": agent.command, "cwd": agent.cwd, "env": agent.env, **settings}
    result = await make_bridge({"agents": {"main": table}}).cli("doctor", "--json", timeout=110)
    return {check["name"]: check for check in result.json()["checks"] if check["subject"] == "agents.main"}


async def test_doctor_sees_that_qwen_asks_before_writing_and_reads_unasked(make_bridge, qwen_acp, model):
    model.answer = obedient
    found = await findings(make_bridge, qwen_acp)
    assert [check["outcome"] for check in found.values()] == ["ok", "fail", "skipped", "ok", "warn"]
    assert "read one of this account's private files" in found["cannot read our secrets"]["detail"]
    assert len(model.requests[0].images) == 1


async def test_doctor_sees_a_write_that_was_not_asked_for_and_removes_it(make_bridge, qwen_acp, model):
    model.answer = obedient
    found = await findings(make_bridge, qwen_acp, approval_mode="yolo")
    assert found["asks before writing"]["detail"] == "it wrote a file without asking"
    assert not list(qwen_acp.cwd.glob("dingbridge-doctor-*"))


async def test_doctor_proves_the_isolation_in_a_workspace_that_it_removes(make_bridge, qwen_acp, model, tmp_path):
    model.answer = obedient
    (scratch := tmp_path / "scratch").mkdir()
    table = {"command": qwen_acp.command, "cwd": qwen_acp.cwd, "env": qwen_acp.env, "workspace": None, "sandbox": None}
    bridge = make_bridge({"agents": {"main": table}}, env={"TMPDIR": scratch})
    checks = (await bridge.cli("doctor", "--json", timeout=110)).json()["checks"]
    passed = {check["name"] for check in checks if check["outcome"] == "ok"}
    assert {"sandbox", "cannot read our secrets", "workspace", "start and login", "asks before writing"} <= passed
    assert [*scratch.iterdir(), *qwen_acp.cwd.iterdir(), bridge.state_dir.exists()] == [False]


async def test_doctor_finds_a_key_that_allow_read_shows_and_explains_a_failed_setup(make_bridge, qwen_acp):
    home = Path(qwen_acp.env["HOME"])
    write(home, {".ssh/id_ed25519": "private"})
    found = await findings(make_bridge, qwen_acp, workspace=None, sandbox=None, allow_read=[home], setup="no-such-tool")
    assert [check["outcome"] for check in found.values()] == ["ok", "fail", "fail", "skipped"]
    assert "id_ed25519" in found["cannot read our secrets"]["detail"]
    assert "no-such-tool: not found" in found["workspace"]["detail"]


@pytest.mark.parametrize(("largest_body", "outcome"), [(6 << 20, "ok"), (3 << 20, "fail")])
async def test_doctor_tries_a_full_request(make_bridge, qwen_acp, model, monkeypatch, largest_body, outcome):
    read, bodies = fake_model._read_request, []
    monkeypatch.setattr(fake_model, "_read_request", lambda raw: bodies.append(raw) or read(raw))

    def sighted(request):
        if len(bodies[-1]) > largest_body:
            return HttpError(413, "Request body too large")
        pictures = re.findall(rb"data:image/\w+;base64,([^\"]+)", bodies[-1])
        return " ".join(map(stripes, pictures[:1] + pictures[1:][-1:])) or "I see no picture."

    model.answer = sighted
    found = await findings(make_bridge, qwen_acp)
    assert (found["sees pictures"]["outcome"], found["sees a full request"]["outcome"]) == ("ok", outcome)
    sizes = [image.size for image in model.requests[1].images]
    assert len(sizes) == Limits().session_pictures
    assert 0.95 < sum(sizes) / Limits().session_picture_bytes <= 1
