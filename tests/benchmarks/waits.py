"""What a person waits for: default settings, real Qwen Code and a model that answers at once, on the office link."""

import asyncio
import json
import re
import time
from contextlib import asynccontextmanager, suppress
from functools import partial
from statistics import median

import psutil

from tests.benchmarks.bench import PATIENCE, PicturesDiffer, interleaved
from tests.benchmarks.network import NO_DELAY, OFFICE_LINK, UP_TO_THE_MODEL
from tests.benchmarks.report import Row
from tests.benchmarks.samples import phone_photos
from tests.support import programs
from tests.support.fake_model import Call, FakeModel

TOOL_CALLS = 5
ANSWER = "That is all."
# Under the 20 sends a minute that a chat gets by default.
_TEXTS_PER_CHAT = 12
_BETWEEN_MESSAGES = 0.5
_LONGEST_ADDED_TO_A_START = 0.2


@asynccontextmanager
async def with_qwen_code(bench, link=OFFICE_LINK):
    async with FakeModel() as model, bench.contenders(model=model) as both:
        model.answer, model.bandwidth = ANSWER, UP_TO_THE_MODEL
        bench.network.set_link(link)
        yield model, both
        bench.network.set_link(NO_DELAY)


async def wait_for_answer(chat, *pictures):
    """The seconds from the message to its answer in the chat."""
    await asyncio.sleep(_BETWEEN_MESSAGES)
    push = await (chat.rich_text("What is this?", *pictures) if pictures else chat.text("What is this?"))
    if ANSWER not in (reply := await chat.next_message(PATIENCE)).text:
        raise RuntimeError(f"this came in place of the answer: {reply.text}")
    return reply.at - push.sent_at


async def photo_task(bench):
    async def one_task(contender):
        await wait_for_answer(chat := contender.new_chat())
        model.requests.clear()
        model.script(*(Call("glob", {"pattern": f"**/{number}.txt"}) for number in range(TOOL_CALLS)))
        before = contender.cpu_seconds()
        seconds = await wait_for_answer(chat, *pictures)
        if (seen := [len(each.all_images) for each in model.requests]) != [len(pictures)] * (TOOL_CALLS + 1):
            raise PicturesDiffer(f"the model's requests held these numbers of pictures: {seen}")
        if not all(re.search(r"Found 1 file", each.tool_results[0]) for each in model.requests[1:]):
            raise RuntimeError(f"a tool call failed: {[each.tool_results for each in model.requests]}")
        return seconds, contender.cpu_seconds() - before, sum(each.size for each in model.requests[0].images)

    pictures = phone_photos()
    async with with_qwen_code(bench) as (model, both):
        results = await interleaved(both, bench.rounds(3), one_task, warm_ups=bench.warm_ups)
    seconds, cpu, sizes = ([[each[at] for each in side] for side in results] for at in range(3))
    yield Row(f"5 photos of 1.6 MB, and a task of {TOOL_CALLS} tool calls", seconds, ratio=3)
    yield Row("... the bridge's CPU", cpu)
    yield Row("... the pictures in each request", sizes, "MB")


async def running_agent(bench):
    async def one_chat(contender):
        await wait_for_answer(chat := contender.new_chat())
        return [await wait_for_answer(chat) for _ in range(_TEXTS_PER_CHAT)]

    async with with_qwen_code(bench) as (_, both):
        results = await interleaved(both, bench.rounds(3), one_chat, warm_ups=0)
    yield Row(
        "A text to a running agent", [[seconds for chat in each for seconds in chat] for each in results], ratio=0.8
    )


async def starting_agent(bench):
    """The chat's link has no delay here, since the agent alone has no chat."""
    alone, first, later = [], [], []
    async with FakeModel() as model, bench.contenders(model=model, peer=False) as (ours,):
        model.answer = ANSWER
        for _ in range(bench.warm_ups + bench.rounds(15)):
            alone.append(await _agent_alone(ours.workspace, ours.qwen_env))
            first.append(await wait_for_answer(chat := ours.new_chat()))
            await ours.stop()
            await ours.start()
            await wait_for_answer(ours.new_chat())  # So that the bridge has loaded all that a turn needs.
            later.append(await wait_for_answer(chat))
    alone, first, later = (each[bench.warm_ups :] for each in (alone, first, later))
    limit = median(alone) + _LONGEST_ADDED_TO_A_START
    yield Row("Qwen Code alone, from its start to its first answer", [alone])
    yield Row("A text to a workspace whose agent must start, and resume its session", [later], under=limit)
    yield Row("... to a new workspace", [first], under=limit)


async def _agent_alone(folder, env):
    async def call(number, method, **params):
        agent.stdin.write(json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}).encode())
        agent.stdin.write(b"\n")
        while (message := json.loads(await agent.stdout.readline())).get("id") != number or "method" in message:
            pass
        return message["result"]

    pipe, started = asyncio.subprocess.PIPE, time.time()
    spawn = partial(asyncio.create_subprocess_exec, stdin=pipe, stdout=pipe, limit=1 << 24)
    agent = await spawn(programs.qwen(), "--acp", cwd=folder, env=env, stderr=asyncio.subprocess.DEVNULL)
    try:
        await call(1, "initialize", protocolVersion=1, clientCapabilities={})
        session = (await call(2, "session/new", cwd=str(folder), mcpServers=[]))["sessionId"]
        await call(3, "session/prompt", sessionId=session, prompt=[{"type": "text", "text": "What is this?"}])
        return time.time() - started
    finally:
        for child in psutil.Process(agent.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
        agent.kill()
        await agent.communicate()


WORKLOADS = [photo_task, running_agent, starting_agent]
