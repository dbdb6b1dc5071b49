"""Background tasks: who owns them, how long they wait, and how much of the loop they get."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from typing import Any, TypeVar

TASK_FAILED = "a task failed"
T = TypeVar("T")


def report_failure(error: BaseException) -> None:
    """For a fault of our own. The loop's handler logs it and makes the bridge unhealthy."""
    asyncio.get_running_loop().call_exception_handler({"message": TASK_FAILED, "exception": error})


@asynccontextmanager
async def at_most(seconds: float | None) -> AsyncIterator[None]:
    """Leaves the block when that time has passed, and goes on after it with no error."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            yield


class Tasks:
    """Holds tasks that outlive their caller, reports their failures to the loop and stops them together.

    Unlike a `TaskGroup`, one failure leaves the others running. `on_failure` hears of it too.
    """

    def __init__(self, on_failure: Callable[[BaseException], object] | None = None) -> None:
        self._on_failure = on_failure
        self._running: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._running)

    def spawn(self, work: Coroutine[Any, Any, T], *, detached: bool = False) -> asyncio.Task[T]:
        """A detached task does not inherit the caller's log context."""
        task = asyncio.create_task(work, context=Context() if detached else None)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            report_failure(error)
            if self._on_failure:
                self._on_failure(error)

    async def wait(self) -> None:
        """Returns once none is left. Cancelling the wait leaves them running."""
        while self._running:
            await asyncio.wait(self._running)

    async def close(self) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running)


class LoopThrottle:
    """Lets only so many tasks through on each pass of the event loop, so that together they cannot stall it."""

    def __init__(self, per_pass: int) -> None:
        self._places = asyncio.Semaphore(per_pass)

    async def wait(self) -> None:
        await self._places.acquire()
        asyncio.get_running_loop().call_soon(self._places.release)
