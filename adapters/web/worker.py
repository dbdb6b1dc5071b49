"""The thread on which the console does whatever takes longer the more was said."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# Only one, since the event loop waits for the interpreter behind each thread that is busy.
_thread = ThreadPoolExecutor(1, "console")


async def off_loop(work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    return await asyncio.get_running_loop().run_in_executor(_thread, work, *arguments)
