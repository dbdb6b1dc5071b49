"""Several nodes on one PostgreSQL. The server runs on this machine, and syncs each commit."""

import asyncio
import time
from contextlib import AsyncExitStack, asynccontextmanager, closing
from statistics import median

from tests.benchmarks.bench import ask, interleaved, warm_chat
from tests.benchmarks.contenders import Ours
from tests.benchmarks.report import Row
from tests.benchmarks.waits import ANSWER, wait_for_answer
from tests.benchmarks.wide import turns_a_second
from tests.support.fake_model import FakeModel
from tests.support.postgres import Postgres, query

_TEXTS_PER_CHAT = 15
_BETWEEN_TEXTS = 0.02
_MOST_ADDED_TO_A_TEXT = 0.01
_SLOTS, _PEOPLE, _TURNS_EACH, _TURN_SECONDS = 8, 96, 3, 0.5
_UNPACED = {"channels": {"team": {"calls_per_second": 10_000}}}


@asynccontextmanager
async def started(bench, postgres, count, overrides=None, model=None):
    """That many nodes of one robot. With no `postgres`, one bridge on SQLite."""
    nodes, shared = [], {}
    if postgres:
        url = postgres.new_database()
        shared = {"database": url, "shared_dir": bench.folder / f"shared-{url.rpartition('/')[2]}"}
    try:
        for number in range(count):
            keys = shared | {"node": f"n{number}"} if postgres else {}
            beside = nodes[0] if nodes else None
            nodes.append(
                Ours(bench.network, bench.folder, bench.program, keys | (overrides or {}), model, beside=beside)
            )
            nodes[-1].name, nodes[-1].database = keys.get("node"), shared.get("database")
            await nodes[-1].start()
        yield nodes
    finally:
        await asyncio.gather(*(node.stop() for node in nodes))


def owner_of(chat, nodes):
    owners = "SELECT n.name FROM shares s JOIN nodes n USING (run) WHERE s.name = %s"
    [(name,)] = query(nodes[0].database, owners, (f"dm:{chat.user}",))
    return next(node for node in nodes if node.name == name)


async def stores(bench):
    """With three nodes, two messages in three come through a node that does not own their chat."""

    async def one_chat(bridge):
        chat, results = await warm_chat(bridge), []
        for _ in range(_TEXTS_PER_CHAT):
            await asyncio.sleep(_BETWEEN_TEXTS)
            turn = await ask(chat)
            results.append((turn.prompt, chat.messages[-1].at - turn.push.sent_at))
        return results

    with closing(Postgres(syncs=True)) as postgres:
        async with AsyncExitStack() as running:
            kinds = {
                "SQLite": (None, 1),
                "PostgreSQL, one node": (postgres, 1),
                "PostgreSQL, three nodes": (postgres, 3),
            }
            bridges = [(await running.enter_async_context(started(bench, *each)))[0] for each in kinds.values()]
            results = await interleaved(bridges, bench.rounds(12), one_chat, warm_ups=bench.warm_ups)
    for at, end in enumerate(("prompt", "answer")):
        times = [[turn[at] for chat in each for turn in chat] for each in results]
        for kind, samples in zip(kinds, times, strict=True):
            limit = None if kind == "SQLite" else median(times[0]) + _MOST_ADDED_TO_A_TEXT
            yield Row(f"A text, to its {end}: {kind}", [samples], under=limit)


async def scaling(bench):
    """The agent only waits, so `max_turns` is the limit and not this machine's cores."""

    async def keep_asking(chat):
        for _ in range(turns_each):
            await ask(chat, words=f"take {_TURN_SECONDS} seconds")

    rates, turns_each = [], bench.rounds(_TURNS_EACH)
    with closing(Postgres(syncs=True)) as postgres:
        for count in (3, 1):
            async with started(bench, postgres, count, _UNPACED | {"agents": {"main": {"max_turns": _SLOTS}}}) as nodes:
                begun = time.monotonic()
                await asyncio.gather(*(keep_asking(nodes[0].new_chat()) for _ in range(_PEOPLE)))
                rates.append([_PEOPLE * turns_each / (time.monotonic() - begun)])
    work = f"Turns of {_TURN_SECONDS} s for {_PEOPLE} people: three nodes, with one in the peer's place"
    yield Row(work, rates, "a second", ratio=2.7)


async def takeover(bench):
    """Default settings and real Qwen Code, which has to start in its sandbox and resume the session."""
    seconds = []
    with closing(Postgres(syncs=True)) as postgres:
        async with FakeModel() as model, started(bench, postgres, 2, model=model) as nodes:
            model.answer = ANSWER
            for _ in range(bench.rounds(5)):
                await wait_for_answer(chat := nodes[0].new_chat())
                await asyncio.sleep(0.2)  # The answer's delivery is recorded, and so is not sent again.
                died_at = time.time()
                await (owner := owner_of(chat, nodes)).stop()
                await wait_for_answer(chat)
                seconds.append(chat.messages[-1].at - died_at)
                if model.requests[-1].all_text.count("What is this?") != 2:
                    raise RuntimeError("the model did not get the earlier question")
                await owner.start()
    yield Row("From kill -9 of a node to the next answer in one of its chats", [seconds], under=10)


async def thousand(bench):
    """The bridge's own cost with that many people, when the agent takes no time."""
    people = 50 if bench.is_quick else 1000
    with closing(Postgres(syncs=True)) as postgres:
        async with started(bench, postgres, 3, _UNPACED) as nodes:
            chats, size = [nodes[0].new_chat() for _ in range(people)], "SELECT pg_database_size(current_database())"
            yield Row(f"{people:,} people on three nodes: first messages", [[await turns_a_second(chats)]], "a second")
            [(before,)] = query(nodes[0].database, size)
            rates = [await turns_a_second(chats) for _ in range(bench.rounds(5))]
            [(after,)] = query(nodes[0].database, size)
            yield Row("... later messages", [rates], "a second")
            yield Row("... memory of each node, without agents", [[node.memory() for node in nodes]], "MB")
            yield Row(
                "... the database's growth for 1,000 short turns",
                [[(after - before) * 1000 / people / len(rates)]],
                "MB",
            )


WORKLOADS = [stores, scaling, takeover, thousand]
