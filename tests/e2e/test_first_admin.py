"""A channel with no admin is pointed out, and pairing can give it one."""

import asyncio
import os
import pty
import re

import pytest

from tests.support.bridge import DINGBRIDGE

pytestmark = pytest.mark.slow

CLOSED = {"channels": {"team": {"allow_users": None}, "desk": {"type": "web", "agent": "main"}}}


async def code_for(chat):
    await chat.text("hello")
    return re.search(r"code (\w{8})", (await chat.next_message()).text)[1]


async def warned_by_doctor(bridge):
    checks = (await bridge.cli("doctor", "--json")).json()["checks"]
    return [(check["subject"], check["name"]) for check in checks if check["name"] in ("access", "admins")]


async def test_the_lack_of_an_admin_is_told_until_one_is_paired(start_bridge, dingtalk):
    bridge = await start_bridge(CLOSED)
    bridge.configure({"agents": {"main": {"command": ["no-such-agent"]}}})  # Only doctor sees this, and is quicker.
    assert await warned_by_doctor(bridge) == [("channels.team", "access"), ("channels.team", "admins")]
    code = await code_for(dingtalk.dm("first"))
    approved = await bridge.cli("pairing", "approve", code, "--json")
    assert (approved.json()[0]["subject"], f"pairing approve {code} --admin" in approved.stderr) == ("first", True)
    assert re.findall(r"(\w+): no admin", (await bridge.cli("channel", "status")).stdout) == ["team"]

    assert (await bridge.cli("pairing", "approve", "first", "--admin")).code == 0

    assert "no admin" not in (await bridge.cli("channel", "status")).stdout
    second = await bridge.cli("pairing", "approve", await code_for(dingtalk.dm("second")))
    assert (second.code, second.stderr) == (0, "")
    await bridge.stop()
    assert await warned_by_doctor(bridge) == []


@pytest.mark.parametrize(("typed", "kinds"), [(b"y\n", ["admin", "user"]), (b"\n", ["user"])])
async def test_a_terminal_is_asked_whether_to_make_an_admin(start_bridge, dingtalk, typed, kinds):
    bridge = await start_bridge(CLOSED)
    words = ("pairing", "approve", await code_for(dingtalk.dm("first")), "--config", bridge.config_path)
    keyboard, terminal = pty.openpty()
    try:
        process = await asyncio.create_subprocess_exec(
            *DINGBRIDGE, *words, stdin=terminal, stdout=terminal, stderr=terminal, env=bridge.env
        )
        os.write(keyboard, typed)
        assert await process.wait() == 0
        assert b"an admin? [y/N]" in os.read(keyboard, 4096)
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert sorted(each["kind"] for each in (await bridge.cli("pairing", "list", "--json")).json()) == kinds
