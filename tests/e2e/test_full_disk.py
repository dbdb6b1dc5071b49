"""A disk that really fills: a tmpfs in a user and mount namespace of the test's own, which needs no root."""

import asyncio
import shutil
from pathlib import Path

import pytest

from adapters.dingtalk.simulator.journal import PATIENCE
from tests.support.bridge import DINGBRIDGE, run_command
from tests.support.console import Console
from tests.support.people import digests
from tests.support.pictures import noise, picture

pytestmark = pytest.mark.slow

_UNSHARE = ("unshare", "--user", "--map-root-user", "--mount")
_MOUNT_AND_STAY = 'mount -t tmpfs -o size=2g disk "$0" && echo mounted && exec cat'


class Disk:
    """It shrinks before it is filled, so that a roomy disk costs no memory."""

    def __init__(self, folder, holder):
        self.enter = ("nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials")
        self._folder = folder
        self._filler = Path(f"/proc/{holder.pid}/root{folder}/filler")

    async def fill(self, leaving=0):
        await self._resize("8m")
        with self._filler.open("wb", buffering=0) as filler:
            with pytest.raises(OSError, match="No space left"):
                while True:
                    filler.write(bytes(1 << 20))
            filler.truncate(filler.tell() - leaving)

    async def clear(self):
        self._filler.unlink()
        await self._resize("2g")

    async def _resize(self, size):
        done = await run_command(*self.enter, "mount", "--options-mode=ignore", f"-oremount,size={size}", self._folder)
        assert done.code == 0, done.stderr


@pytest.fixture
def bridge(make_bridge):
    return make_bridge({"channels": {"team": {"admins": ["boss"], "merge_window": 0}}})


@pytest.fixture
async def disk(bridge, monkeypatch):
    """Starts the bridge with its state on that disk."""
    if not shutil.which("unshare") or (await run_command(*_UNSHARE, "true")).code:
        pytest.skip("needs `unshare` from util-linux, and a kernel that allows user namespaces")
    bridge.state_dir.mkdir()
    pipe = asyncio.subprocess.PIPE
    holder = await asyncio.create_subprocess_exec(
        *_UNSHARE, "sh", "-c", _MOUNT_AND_STAY, bridge.state_dir, stdin=pipe, stdout=pipe
    )
    try:
        assert await holder.stdout.readline() == b"mounted\n"
        disk = Disk(bridge.state_dir, holder)
        monkeypatch.setattr("tests.support.bridge.DINGBRIDGE", (*disk.enter, *DINGBRIDGE))
        await bridge.start()
        yield disk
    finally:
        holder.stdin.close()
        await holder.wait()


async def health_becomes(bridge, status):
    async with asyncio.timeout(PATIENCE):
        while (await Console(bridge).get("/healthz")).status != status:
            await asyncio.sleep(0.05)


async def traced(bridge, sent):
    return [each["event"] for each in (await bridge.cli("trace", sent.message_id, "--json")).json()["timeline"]]


async def test_a_message_that_cannot_be_saved_is_not_acked_and_runs_once_when_there_is_room(bridge, disk, dingtalk):
    boss, chat = dingtalk.dm("boss"), dingtalk.dm()
    await health_becomes(bridge, 200)
    await disk.fill()
    sent = await chat.rich_text("<<say at last>>", picture())
    assert "could not save this message (its disk may be full" in (await chat.next_message()).text
    assert "disk" in (await boss.next_message()).text
    assert (await Console(bridge).get("/healthz")).status == 503
    status = await bridge.cli("channel", "status")
    assert (status.code, "disk is full" in status.stdout) == (1, True)
    assert (sent.acks, bridge.agent.prompts) == ([], [])

    await disk.clear()
    await health_becomes(bridge, 200)
    for copies in (1, 2):
        await dingtalk.redeliver(sent)
        await dingtalk.acked(sent, copies)
    await chat.text("<<say next>>")
    await dingtalk.until(lambda: "next" in chat.messages[-1].text)
    assert sum(prompt["text"].count("at last") for prompt in bridge.agent.prompts) == 1
    assert [image["sha256"] for image in bridge.agent.prompts[0]["images"]] == digests(picture())
    assert (len(bridge.events("bridge.ready")), len(boss.messages)) == (1, 1)


async def test_turns_under_way_end_in_the_chat_and_are_not_run_again(bridge, disk, dingtalk):
    chat = dingtalk.dm()
    await chat.text("<<hold>><<say finished>>")
    await bridge.agent.wait("held")
    await dingtalk.acked(await chat.text("<<say queued>>"))
    await disk.fill()
    bridge.agent.release()
    assert (await chat.next_message()).text == "finished"
    assert "so this was not run" in (await chat.next_message()).text

    await disk.clear()
    await chat.text("/retry")
    assert (await chat.next_message()).text == "queued"
    await bridge.restart()
    await chat.text("<<say nothing in between>>")
    assert (await chat.next_message()).text == "nothing in between"
    assert len(bridge.agent.prompts) == 3


async def test_what_was_done_on_a_full_disk_is_written_down_once_there_is_room(bridge, disk, dingtalk):
    chat, gate = dingtalk.dm(), asyncio.Event()
    dingtalk.fail("webhook", None)
    answered = await chat.text("<<say once>>")
    await bridge.wait_log("reply.failed")
    waiting = await dingtalk.dm("other").rich_text("look", dingtalk.host(picture(), gate=gate))
    await dingtalk.until(lambda: dingtalk.downloads)
    await disk.fill()
    dingtalk.heal()
    gate.set()
    assert (await chat.next_message()).text == "once"
    await bridge.wait_log("reply.sent", conversation="c2")

    await disk.clear()
    await health_becomes(bridge, 200)
    await bridge.stop()
    assert (await traced(bridge, answered))[-1] == "reply.sent"
    assert {"media.failed", "turn.failed", "reply.sent"} <= set(await traced(bridge, waiting))


async def test_an_answer_that_could_be_neither_stored_nor_sent_outlives_a_later_kill(bridge, disk, dingtalk):
    chat = dingtalk.dm()
    await chat.text("<<hold>><<say kept>>")
    await bridge.agent.wait("held")
    await disk.fill()
    dingtalk.fail("webhook", None)
    bridge.agent.release()
    await bridge.wait_log("reply.failed", kind="answer")
    await disk.clear()
    await health_becomes(bridge, 200)
    await bridge.kill()
    dingtalk.heal()
    await bridge.start()
    assert (await chat.next_message()).text == "kept"


async def test_a_picture_that_does_not_fit_is_reported_and_its_words_go_on(bridge, disk, dingtalk):
    chat = dingtalk.dm()
    await disk.fill(leaving=1 << 20)
    await chat.rich_text("<<say read>>", noise(width=1000, height=800))
    assert "[Image 1] the server could not save it" in (await chat.next_message()).text
    assert (await chat.next_message()).text == "read"
    assert "[Image 1] Not available" in bridge.agent.prompts[0]["text"]


async def test_a_start_on_a_full_disk_says_why_it_fails_and_harms_nothing(bridge, disk, dingtalk):
    sent = await dingtalk.dm().text("hello")
    await bridge.wait_log("reply.sent")
    await bridge.stop()
    await disk.fill()
    refused = await bridge.cli("run")
    assert (refused.code, "disk may be full" in refused.stderr) == (1, True)
    await disk.clear()
    assert (await traced(bridge, sent))[-1] == "reply.sent"


async def test_instructions_are_not_used_up_by_a_turn_that_never_left(bridge, disk, dingtalk):
    chat, gate = dingtalk.dm(), asyncio.Event()
    bridge.configure({"channels": {"team": {"instructions": "Be brief.", "busy": "followup"}}})
    assert (await bridge.cli("channel", "reload")).code == 0
    first, second = (dingtalk.host(picture(), gate=each) for each in (gate, asyncio.Event()))
    await dingtalk.acked(await chat.rich_text("first", first))
    await dingtalk.acked(await chat.rich_text("second", second))
    await disk.fill()
    gate.set()
    await bridge.wait_log("turn.ended", outcome="disk")
    await disk.clear()
    second.gate.set()
    assert "Be brief." in (await bridge.agent.wait("prompt"))["text"]
