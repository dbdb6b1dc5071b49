import asyncio
import threading
from contextlib import contextmanager

import pytest

from bridge.channel.prompts.copying import WorkspaceCopier
from bridge.media.disk import opened


class StallingFolder:
    def __init__(self, folder, *, stalls=False):
        self.folder, self.entered, self.goes_on = folder, threading.Event(), threading.Event()
        if not stalls:
            self.goes_on.set()

    @contextmanager
    def open_folder(self, *, attachments=False):
        self.entered.set()
        self.goes_on.wait(30)
        with opened(self.folder, folder=True) as descriptor:
            yield descriptor


@pytest.mark.parametrize(("longest_wait", "overtakes"), [(60, False), (0.01, True)])
async def test_a_copy_waits_for_the_one_before_it_but_not_for_ever(tmp_path, longest_wait, overtakes):
    (file := tmp_path / "notes.txt").write_text("notes")
    copier, stalled = WorkspaceCopier(longest_wait), StallingFolder(tmp_path, stalls=True)
    first = asyncio.create_task(copier.copy(stalled, "c1", [file]))
    await asyncio.to_thread(stalled.entered.wait)
    second = asyncio.create_task(copier.copy(StallingFolder(tmp_path), "c2", [file]))

    await asyncio.wait([second], timeout=20 if overtakes else 0.1)
    done = first.done(), second.done()
    stalled.goes_on.set()

    assert done == (False, overtakes)
    assert [copies[file].read_text() for copies in await asyncio.gather(first, second)] == ["notes", "notes"]
