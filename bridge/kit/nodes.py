"""The other nodes of this bridge, for what only one of them can answer, such as a press on a card that it shows."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

Answerer = Callable[[Any], Awaitable[Any]]
# DingTalk allows two seconds for the answer to a press.
USUAL_TIMEOUT = 1.5


class Nodes:
    """This class is a bridge on one machine, where there are no others. Questions and answers are JSON.

    `name` is this node's, and empty on one machine. `run` is new each time that a node starts or joins again.
    `others` are the other nodes' runs.
    """

    def __init__(self, name: str = "", run: str = "") -> None:
        self.name = name
        self.run = run or secrets.token_hex(12)
        self.others: Sequence[str] = ()
        self._answerers: dict[str, Answerer] = {}
        self._one_left = asyncio.Event()

    def answer(self, topic: str, answerer: Answerer) -> None:
        """From now on it gets the others' questions on that topic. It returns None if it has no answer."""
        self._answerers[topic] = answerer

    async def ask(self, topic: str, question: object, timeout: float = USUAL_TIMEOUT) -> Any:
        """The first answer of another node, or None."""

    async def ask_all(self, topic: str, question: object, timeout: float = USUAL_TIMEOUT) -> list[Any]:
        """The answers that came in time."""
        return []

    async def is_running(self, run: str) -> bool:
        """Raises `StoreError` if that cannot be known."""
        return run == self.run

    def next_departure(self) -> asyncio.Event:
        """An event that is set when another node next stops or dies."""
        return self._one_left

    def part_of(self, limit: int) -> int:
        """This node's part of a limit that holds for the whole robot."""
        return max(1, limit // (1 + len(self.others)))
