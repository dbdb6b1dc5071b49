"""Retries that cost nothing until something fails."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from tenacity import AsyncRetrying

T = TypeVar("T")


async def retried(work: Callable[[], Awaitable[T]], **policy: Any) -> T:
    """`policy` is tenacity's. The first attempt goes without it, since it takes half the CPU of an HTTP request."""
    try:
        return await work()
    except Exception as error:
        first_failure = [error]

    async def attempt() -> T:
        if first_failure:
            raise first_failure.pop()
        return await work()

    return await AsyncRetrying(reraise=True, **policy)(attempt)
