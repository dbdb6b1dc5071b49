"""Questions to the other nodes, and their answers."""

import asyncio
import itertools
import math
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from bridge.kit.nodes import USUAL_TIMEOUT, Nodes
from bridge.model import Json, StoreError
from bridge.store.database import Database
from bridge.store.postgres.engine import PostgresEngine
from bridge.store.postgres.nodes import has_node
from bridge.store.postgres.notifications import notify
from bridge.tasks import Tasks


class Peers(Nodes):
    def __init__(self, database: Database, engine: PostgresEngine) -> None:
        super().__init__(engine.lease.name, engine.lease.run)
        self._database = database
        self._engine = engine
        self._expected: dict[str, asyncio.Queue[Any]] = {}
        self._questions: set[asyncio.Queue[Any]] = set()
        self._listeners: dict[str, Callable[[Json], object]] = {"answer": self._take_answer}
        self._tasks = Tasks()

    def note_others(self, runs: Sequence[str]) -> None:
        if gone := set(self.others) - set(runs):
            for replies, run in itertools.product(self._questions, gone):
                replies.put_nowait((run, None))
            self._one_left.set()
            self._one_left = asyncio.Event()
        self.others = runs

    def on(self, topic: str, listener: Callable[[Json], object]) -> None:
        """For what another node tells, and wants no answer to."""
        self._listeners[topic] = listener

    async def tell(self, topic: str, **fields: object) -> None:
        """With `to`, only that run hears it. A node that has lost its lease says nothing."""
        with suppress(StoreError):
            await self._database.read(lambda db: notify(db, self._engine, topic, **fields), is_one_query=True)

    async def ask(self, topic: str, question: object, timeout: float = USUAL_TIMEOUT) -> Any:
        return next(iter(await self._gather(topic, question, timeout, enough=1)), None)

    async def ask_all(self, topic: str, question: object, timeout: float = USUAL_TIMEOUT) -> list[Any]:
        return await self._gather(topic, question, timeout, enough=math.inf)

    async def is_running(self, run: str) -> bool:
        return await self._database.read(lambda db: has_node(db, run))

    @contextmanager
    def expecting(self) -> Iterator[tuple[str, asyncio.Queue[Any]]]:
        """A token for others to `reply` to, and the queue in which each reply arrives with its sender's run."""
        token = secrets.token_hex(8)
        self._expected[token] = asyncio.Queue()
        try:
            yield token, self._expected[token]
        finally:
            del self._expected[token]

    async def reply(self, to: str, token: str, answer: object) -> None:
        if to == self.run:
            self._take_answer({"sender": to, "token": token, "answer": answer})
        else:
            await self.tell("answer", to=to, token=token, answer=answer)

    def hear(self, message: Json) -> None:
        if "question" in message:
            self._tasks.spawn(self._answer(message), detached=True)
        elif listener := self._listeners.get(message["topic"]):
            listener(message)

    async def close(self) -> None:
        await self._tasks.close()

    async def _gather(self, topic: str, question: object, timeout: float, *, enough: float) -> list[Any]:
        answers: list[Any] = []
        if not (unheard := set(self.others)):
            return answers
        with self.expecting() as (token, replies), suppress(TimeoutError):
            self._questions.add(replies)
            try:
                async with asyncio.timeout(timeout):
                    await self.tell(topic, token=token, question=question)
                    while unheard and len(answers) < enough:
                        run, answer = await replies.get()
                        unheard.discard(run)
                        answers += [] if answer is None else [answer]
            finally:
                self._questions.remove(replies)
        return answers

    async def _answer(self, message: Json) -> None:
        answer = None
        with suppress(StoreError):
            if not self._database.has_lost_lease and (answerer := self._answerers.get(message["topic"])):
                answer = await answerer(message["question"])
        await self.reply(message["sender"], message["token"], answer)

    def _take_answer(self, message: Json) -> None:
        if (replies := self._expected.get(message["token"])) is not None:
            replies.put_nowait((message["sender"], message["answer"]))
