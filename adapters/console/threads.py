"""Running blocking work off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class RenderThread:
    """All rendering shares one thread, since each busy thread makes the event loop wait longer for the interpreter."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, "console")

    async def run(self, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._executor, lambda: _call(work, *arguments))


async def in_thread(work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """For work on files, which may run side by side."""
    return await asyncio.to_thread(lambda: _call(work, *arguments))


def _call(work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    try:
        return work(*arguments)
    except StopIteration as error:
        # A future cannot hold this exception, so the caller would wait for ever.
        raise RuntimeError("the work raised StopIteration") from error
