"""`doctor`, from the config to the model."""

import sys
from pathlib import Path

import pytest

from bridge.app.cli.doctor import diagnose
from bridge.app.config import load_config

SIGHTED = [sys.executable, str(Path(__file__).parents[1] / "support/sighted_agent.py")]


def outcomes(result):
    return {check["name"]: check["outcome"] for check in result.json()["checks"]}


async def test_doctor_passes_a_model_that_sees_and_takes_no_messages(make_bridge, dingtalk):
    result = await make_bridge({"agents": {"main": {"command": SIGHTED}}}).cli("doctor", "--json")
    found = outcomes(result)
    assert (result.code, found["sees pictures"], found["sees a full request"]) == (0, "ok", "ok")
    assert (found["asks before writing"], found["cannot read our secrets"]) == ("warn", "warn")
    assert (dingtalk.connections, dingtalk.messages) == ([], [])


async def test_doctor_fails_an_agent_that_only_advertises_images(make_bridge):
    result = await make_bridge().cli("doctor", "--json")
    found = outcomes(result)
    assert (result.code, found["sees pictures"], found["asks before writing"]) == (1, "fail", "skipped")


@pytest.mark.parametrize(("people", "is_warned"), [(["ann"], False), (["ann", "bob"], True), (["*"], True)])
async def test_doctor_says_that_a_daemon_is_one_trust_group(make_bridge, daemon, people, is_warned):
    agent = {"type": "daemon", "url": daemon.url}
    bridge, names = make_bridge({"agents": {"main": agent}, "channels": {"team": {"allow_users": people}}}), []
    await diagnose(load_config(bridge.config_path), lambda _, check: names.append(check.name))
    assert ("keeps people apart" in names) is is_warned


async def test_doctor_gives_the_fix_and_says_what_it_could_not_check(make_bridge):
    bridge = make_bridge(
        {"agents": {"main": {"command": ["no-such-agent"]}}, "channels": {"team": {"client_secret": "wrong"}}}
    )
    result = await bridge.cli("doctor")
    assert result.code == 1
    assert "fail    channels.team: " in result.stdout
    assert "no-such-agent" in result.stdout
    assert "skipped agents.main: sees pictures: the agent did not start" in result.stdout
    bridge.configure({"langauge": "en"})
    broken = await bridge.cli("doctor")
    assert (broken.code, "did you mean language?" in broken.stdout) == (2, True)
