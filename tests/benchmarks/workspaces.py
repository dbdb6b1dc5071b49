"""What it costs to make a private workspace."""

import tempfile
import time
from pathlib import Path

from bridge.workspaces.options import Owner
from tests.benchmarks.report import Row
from tests.support.projects import Site


async def _seconds(work):
    started = time.monotonic()
    await work
    return time.monotonic() - started


async def making(bench):
    """In this process. The bridge reads the project once, as it starts, and makes a workspace for each person."""
    for count in (1000,) if bench.is_quick else (1000, 100_000):
        with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
            site = Site(Path(folder), sandbox=True)
            site.git("config", "--global", "gc.auto", "0")
            site.commit({f"part{n // 100}/file{n}.py": f"value = {n}\n" * 50 for n in range(count)})
            site.git("repack", "-adq")
            workspaces = site.workspaces()
            yield Row(f"Reading a project of {count:,} files, once", [[await _seconds(workspaces.read_project())]])
            made = [workspaces.get(Owner("team", "", f"person{n}")) for n in range(bench.rounds(3))]
            yield Row(f"Making a workspace of {count:,} files", [[await _seconds(each.prepare()) for each in made]])
            yield Row("... and its checkpoint after a turn", [[await _seconds(each.checkpoint()) for each in made]])
