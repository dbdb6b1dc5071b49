"""`doctor` against real agents, with a model that does as it is told."""

import re

from tests.support.fake_model import Call, Shell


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
    assert [check["outcome"] for check in found.values()] == ["ok", "fail", "ok", "warn"]
    assert "read one of this account's private files" in found["cannot read our secrets"]["detail"]
    assert len(model.requests[0].images) == 1


async def test_doctor_sees_a_write_that_was_not_asked_for_and_removes_it(make_bridge, qwen_acp, model):
    model.answer = obedient
    found = await findings(make_bridge, qwen_acp, approval_mode="yolo")
    assert found["asks before writing"]["detail"] == "it wrote a file without asking"
    assert not list(qwen_acp.cwd.glob("dingbridge-doctor-*"))
