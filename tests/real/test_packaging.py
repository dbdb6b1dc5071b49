"""Installed as users install it, in a clean environment outside the checkout."""

import sys
from pathlib import Path

import pytest

from tests.support.bridge import clean_environment, run_command

ROOT = Path(__file__).parents[2]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
async def test_the_demo_runs_from_a_clean_install(source, tmp_path):
    environment = {name: value for name, value in clean_environment().items() if name != "PYTHONPATH"}

    async def run(*command):
        result = await run_command(*command, env=environment, cwd=tmp_path, timeout=500)
        assert result.code == 0, result.stdout + result.stderr
        return result.stdout

    await run(sys.executable, "-m", "venv", "venv")
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        await run("venv/bin/pip", "wheel", "--no-deps", "--wheel-dir", "dist", ROOT)
        [package] = (tmp_path / "dist").iterdir()
    await run("venv/bin/pip", "install", "-c", ROOT / "constraints.txt", package)
    assert "I decoded 6 pictures" in await run("venv/bin/dingbridge", "demo")
