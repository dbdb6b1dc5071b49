"""The benchmark runs, and notices a picture that did not arrive. No figure is judged."""

import re
import sys
from pathlib import Path

import pytest

from tests.benchmarks import network
from tests.benchmarks.bench import Bench, PicturesDiffer, ask
from tests.benchmarks.samples import screenshots
from tests.support import programs
from tests.support.bridge import run_command

ROOT = Path(__file__).parents[2]
FIGURE = r"[\d.]+ ms"


async def benchmark(*words):
    finished = await run_command(sys.executable, "-m", "tests.benchmarks", "--quick", *words, cwd=ROOT, timeout=280)
    assert finished.code == 0, finished.stderr
    assert "Every picture reached the agent" in finished.stdout
    return finished.stdout


@pytest.mark.timeout(300)
async def test_runs_beside_the_peer_wherever_a_namespace_can_be_made():
    programs.qwen()
    output = await benchmark("photo_task", "fast", "making")
    if "cannot make a private network" in output:
        pytest.skip("this machine allows no network namespace")
    assert re.search(rf"photos, no delay \| {FIGURE} \| {FIGURE} \| [\d.]+x \|", output)
    assert re.search(rf"5 tool calls \| {FIGURE} \| {FIGURE} \| [\d.]+x \| 3x: (met|MISSED) \|", output)
    assert re.search(rf"workspace of 1,000 files \| {FIGURE} \|", output)


async def test_measures_ours_alone_and_says_so():
    output = await benchmark("--alone", "fast")
    assert "Measuring dingbridge alone" in output
    assert re.search(rf"photos, no delay \| {FIGURE} \|  \|  \|  \|", output)


@pytest.mark.timeout(300)
async def test_measures_nodes_and_one_of_them_resumes_the_others_session_in_the_sandbox():
    programs.qwen()
    output = await benchmark("stores", "takeover")
    assert re.search(rf"PostgreSQL, three nodes \| {FIGURE}", output)
    assert re.search(rf"kill -9 .* \| {FIGURE}", output)


async def test_a_picture_that_does_not_arrive_fails_the_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bench")
    async with network.serve(folder, is_private=False) as served:
        bench = Bench(served, folder, Path(sys.executable).with_name("dingbridge"), has_peer=False, is_quick=True)
        async with bench.contenders() as (ours,):
            first, second = screenshots(2)
            served.dingtalk.fail(
                "download", times=None, skip=1, status=400, code="invalidParameter.robotCode.downloadCode"
            )
            with pytest.raises(PicturesDiffer, match="2 pictures were sent, and 1 arrived"):
                await ask(ours.new_chat(), [first, second])
