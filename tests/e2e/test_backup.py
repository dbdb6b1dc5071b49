"""`dingbridge backup` and `restore`, with real bridges before and after."""

import re
import shutil

import pytest

from tests.support.console import Console, login_path
from tests.support.people import digests
from tests.support.pictures import picture

pytestmark = pytest.mark.slow

CLOSED = {"channels": {"team": {"allow_users": ["user001"]}}}


async def succeed(bridge, *words):
    result = await bridge.cli(*words)
    assert result.code == 0, result.stderr
    return result


async def say(chat, text, *pictures):
    await (chat.rich_text(text, *pictures) if pictures else chat.text(text))
    return (await chat.next_message()).text


async def pair(bridge, user):
    code = re.search(r"code (\w{8})", await say(chat := bridge.dingtalk.dm(user), "hello"))[1]
    await succeed(bridge, "pairing", "approve", code)
    assert "You can use this bot now" in (await chat.next_message()).text


async def test_a_backup_of_a_running_bridge_is_private_and_works_on_another_machine(bridge, make_bridge, dingtalk):
    chat, archive = dingtalk.dm(), bridge.folder / "backup.tar.gz"
    await say(chat, "<<say seen>>", picture())
    await bridge.wait_log("reply.sent")
    await succeed(bridge, "backup", archive)
    assert archive.stat().st_mode & 0o777 == 0o600
    assert not list(bridge.folder.glob(".*"))
    refused = await bridge.cli("restore", archive)
    assert (refused.code, "stop it first" in refused.stderr) == (1, True)
    assert await say(chat, "<<say still here>>") == "still here"
    await bridge.stop()

    other = make_bridge()
    assert (await succeed(other, "restore", archive, "--json")).json()["replaced_state"] is None
    assert not any(path.stat().st_mode & 0o077 for path in (other.state_dir, *other.state_dir.rglob("*")))
    await other.start()
    await chat.text("/retry T1")
    assert [image["sha256"] for image in (await other.agent.wait("prompt"))["images"]] == digests(picture())


async def test_no_id_is_used_again_though_the_newer_state_is_gone(bridge, dingtalk):
    archive, used = bridge.folder / "backup.tar.gz", []
    await succeed(bridge, "backup", archive)
    for round_ in range(3):
        chat = dingtalk.dm(f"person{round_}")
        request = await say(chat, "<<ask ls>>", picture(seed=round_))
        number = re.search(r"/approve (\d+)", request)[1]
        await chat.text(f"/approve {number}")
        turn = await bridge.wait_log("turn.ended", round_ + 1)
        used.append((turn["conversation"], turn["turn"], number))
        await bridge.kill()
        shutil.rmtree(bridge.state_dir)
        if round_ < 2:
            await succeed(bridge, "restore", archive)
            await bridge.start()
    conversations, turns, numbers = zip(*used, strict=True)
    assert (len(set(conversations)), len(set(turns))) == (3, 3)
    assert numbers[0] not in numbers[1:]
    assert [len(list(folder.iterdir())) for folder in bridge.workspace.glob(".dingbridge/c*")] == [1, 1, 1]


async def test_work_that_was_open_in_the_backup_runs_only_when_asked_for(bridge, dingtalk):
    chat, archive = dingtalk.dm(), bridge.folder / "backup.tar.gz"
    await chat.text("<<hold>><<say built>>")
    await bridge.agent.wait("held")
    await dingtalk.acked(await chat.text("<<say deployed>>"))
    await succeed(bridge, "backup", archive)
    bridge.agent.release()
    assert [(await chat.next_message()).text for _ in range(2)] == ["built", "deployed"]
    await bridge.stop()

    await succeed(bridge, "restore", archive)
    await bridge.start()

    notices = [(await chat.next_message()).text for _ in range(2)]
    assert all("restored from a backup" in notice and "/retry" in notice for notice in notices)
    assert await say(chat, "<<say new work>>") == "new work"
    assert len(bridge.agent.prompts) == 3
    assert await say(chat, "/retry T2") == "deployed"


async def test_a_crashed_state_is_kept_aside_and_its_wal_is_not_replayed(bridge, dingtalk):
    chat, archive = dingtalk.dm(), bridge.folder / "backup.tar.gz"
    await say(chat, "<<say before>>")
    await succeed(bridge, "backup", archive)
    later = await chat.rich_text("<<say after>>", picture())
    await bridge.wait_log("reply.sent", 2)
    await bridge.kill()
    work = bridge.state_dir / "workspaces/one/work.txt"
    work.parent.mkdir(parents=True)
    work.write_text("unpushed")
    wal = (bridge.state_dir / "dingbridge.db-wal").read_bytes()

    await succeed(bridge, "restore", archive)

    [aside] = bridge.state_dir.glob("replaced-*")
    assert wal and (aside / "dingbridge.db-wal").read_bytes() == wal
    assert [path.read_bytes() for path in aside.glob("media/c1/*")] == [picture()]
    assert work.read_text() == "unpushed"
    assert [(await bridge.cli("trace", turn)).code for turn in ("T1", "T2")] == [0, 1]
    await bridge.start()
    await dingtalk.redeliver(later)
    await bridge.wait_log("message.duplicate")
    assert (await succeed(bridge, "backup", archive, "--json")).json()["files"] == 1


async def test_whoever_lost_access_since_the_backup_does_not_get_it_back(start_bridge, make_bridge, dingtalk):
    bridge = await start_bridge(CLOSED)
    archive = bridge.folder / "backup.tar.gz"
    await pair(bridge, "stays")
    await pair(bridge, "left")
    login = await Console(bridge, {}).post(await login_path(bridge))
    browser = Console(bridge, {"Cookie": login.headers["Set-Cookie"].partition(";")[0]})
    assert (await browser.get("/")).status == 200
    await succeed(bridge, "backup", archive)
    await succeed(bridge, "pairing", "revoke", "left")
    await bridge.stop()

    for _ in range(2):  # The second time, the replaced state is itself a restored one.
        report = (await succeed(bridge, "restore", archive, "--json")).json()
        assert [pairing["subject"] for pairing in report["revoked"]] == ["left"]
    await bridge.start()
    assert await say(dingtalk.dm("stays"), "<<say welcome>>") == "welcome"
    assert "code" in await say(dingtalk.dm("left"), "<<say welcome>>")
    assert (await browser.get("/")).status == 401
    await bridge.stop()

    # A bridge that was tried out on a new machine knows nothing of who was revoked.
    other = await make_bridge(CLOSED).start()
    await other.stop()
    assert re.search(r"(?s)revoked since:.* left .* stays ", (await succeed(other, "restore", archive)).stdout)


@pytest.mark.parametrize(("is_state_lost", "resent"), [(False, 0), (True, 1)])
async def test_an_unsent_reply_is_sent_unless_known_to_have_been(bridge, dingtalk, is_state_lost, resent):
    chat, archive = dingtalk.dm(), bridge.folder / "backup.tar.gz"
    dingtalk.hang("webhook")
    await chat.text("<<say kept>>")
    await dingtalk.until(lambda: dingtalk.calls_to("webhook"))
    await bridge.kill()
    await succeed(bridge, "backup", archive)
    await bridge.start()
    await bridge.wait_log("reply.sent")
    await bridge.stop()
    if is_state_lost:
        shutil.rmtree(bridge.state_dir)
    await succeed(bridge, "restore", archive)
    calls = len(dingtalk.calls_to("webhook"))
    await bridge.start()
    await chat.text("<<say next>>")
    await dingtalk.until(lambda: chat.messages[-1].text == "next")
    assert len(dingtalk.calls_to("webhook")) == calls + resent + 1
    assert [message.text for message in chat.messages] == ["kept", "next"]  # DingTalk knows a repeat by its id.
