import asyncio
import os
import sys

import psutil
import pytest

from bridge.media.decoders import DecoderLimits, Decoders
from bridge.media.jobs import Draw
from bridge.media.pictures import check_picture
from bridge.media.targets import Target, View
from bridge.model import AttachmentError, Problem, StoredFile
from bridge.settings import MIB
from tests.support.decoder_jobs import Misbehave
from tests.support.pictures import huge, picture

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this")


def job(path, how, side=100):
    path.parent.mkdir(exist_ok=True)
    return Misbehave(StoredFile(path, "image/png", 1, side, side), how)


async def process_of(path):
    async with asyncio.timeout(30):
        while not (path.exists() and path.read_text()):
            await asyncio.sleep(0.01)
    return psutil.Process(int(path.read_text()))


@pytest.mark.parametrize(
    ("how", "caps", "problem", "detail"),
    [
        ("crash", DecoderLimits(), Problem.UNSUPPORTED, "ended with -11"),
        ("spin", DecoderLimits(cpu_seconds=1), Problem.UNSUPPORTED, "out of time"),
        ("sleep", DecoderLimits(seconds=0.3), Problem.UNSUPPORTED, "out of time"),
        pytest.param(
            "allocate", DecoderLimits(memory=200 * MIB), Problem.TOO_MANY_PIXELS, "out of memory", marks=on_linux
        ),
    ],
)
async def test_a_faulty_decoder_is_named_and_leaves_no_process(tmp_path, how, caps, problem, detail):
    before = psutil.Process().children()
    with pytest.raises(AttachmentError, match=detail) as refusal:
        await Decoders(caps).run(job(tmp_path / "bad", how))
    assert refusal.value.problem == problem
    assert set(psutil.Process().children()) <= set(before)


async def test_a_stuck_large_picture_holds_up_no_small_one_and_ends_when_cancelled(tmp_path):
    decoders = Decoders(DecoderLimits())
    stuck = [asyncio.create_task(decoders.run(job(tmp_path / name, "sleep", 10_000))) for name in "ab"]
    process = await process_of(tmp_path / "a")
    assert await decoders.run(job(tmp_path / "good", "behave")) == "done"
    assert not (tmp_path / "b").exists()
    for task in stuck:
        task.cancel()
    await asyncio.wait(stuck)
    assert not process.is_running()


async def test_conversations_take_turns(tmp_path):
    decoders, finished = Decoders(DecoderLimits()), []

    async def run(name):
        await decoders.run(job(tmp_path / name, "behave", 10_000))
        finished.append(name)

    await asyncio.gather(*map(run, ["a/1", "a/2", "a/3", "b/1"]))
    assert finished == ["a/1", "b/1", "a/2", "a/3"]


@on_linux
@pytest.mark.parametrize("format", ["PNG", "WEBP", "AVIF"])
async def test_a_sound_picture_past_the_memory_cap_is_not_called_damaged(tmp_path, format):
    (tmp_path / "huge").write_bytes(huge(format, 3000))
    draw = Draw(check_picture(tmp_path / "huge", 10**9), (View(Target(100_000, 500, 100_000)),))
    with pytest.raises(AttachmentError) as refusal:
        await Decoders(DecoderLimits(memory=50 * MIB)).run(draw)
    assert refusal.value.problem == Problem.TOO_MANY_PIXELS


@on_linux
async def test_a_stuck_decoder_ends_with_a_bridge_that_is_killed(tmp_path):
    code = f"""
import asyncio, pathlib
from bridge.media.decoders import DecoderLimits, Decoders, StoredFile
from tests.support.decoder_jobs import Misbehave
job = Misbehave(StoredFile(pathlib.Path({str(tmp_path / "bad")!r}), "image/png", 1, 9, 9), "sleep")
asyncio.run(Decoders(DecoderLimits()).run(job))"""
    bridge = await asyncio.create_subprocess_exec(sys.executable, "-c", code)
    decoder = await process_of(tmp_path / "bad")
    bridge.kill()
    await bridge.wait()
    async with asyncio.timeout(5):
        while decoder.is_running() and decoder.status() != psutil.STATUS_ZOMBIE:
            await asyncio.sleep(0.01)


@pytest.mark.parametrize(("progressive", "inside"), [(False, True), (True, False)])
async def test_only_a_single_scan_photo_is_decoded_inside_the_bridge(tmp_path, progressive, inside):
    (tmp_path / "photo").write_bytes(picture("JPEG", progressive=progressive))
    await Decoders(DecoderLimits()).run(Misbehave(check_picture(tmp_path / "photo", 10**9), "behave"))
    assert (int((tmp_path / "photo").read_text()) == os.getpid()) == inside
