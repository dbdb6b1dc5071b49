import asyncio
import random

import psutil
import pytest

from bridge.agents.acp.bridge import AcpBridge
from bridge.agents.events import AgentError, Ended, Text
from bridge.agents.protocol import Launch, SessionChanged, SessionSpec
from bridge.settings import AcpSettings
from tests.support.agent_turns import RunningTurn, run_turn, until


class People:
    """Drives a back end that has a process for each person."""

    def __init__(self, agent, folder, max_processes, flags, settings):
        self.agent, self.folder, self.flags = agent, folder, flags
        self.waited, self.alive_at_launch, self.problems = [], [], {}
        settings = AcpSettings(command=["unused"], cwd=folder, **settings)
        self.backend = AcpBridge("main", settings, self._launch, max_processes, keeps_shared_process=False)
        self.backend.start()

    async def _launch(self, key):
        if key in self.problems:
            raise self.problems[key]
        self.alive_at_launch.append(self.alive)
        return Launch(tuple(self.agent.command(*self.flags)), self.folder, {"PERSON": key})

    @property
    def started(self):
        return [record["env"]["PERSON"] for record in self.agent.records("started")]

    @property
    def alive(self):
        return {record["env"]["PERSON"] for record in self.agent.records("started") if psutil.pid_exists(record["pid"])}

    async def open(self, key, resume=None):
        async def on_wait():
            self.waited.append(key)

        return await self.backend.open_session(SessionSpec(key, resume), on_wait)

    async def say(self, key, text="hello"):
        await run_turn(self.backend, session := await self.open(key), text)
        return session

    async def hold(self, key):
        task = asyncio.create_task(self.say(key, f"<<hold {key}>>"))
        await self.agent.wait("held", name=key)
        return task

    async def queue(self, key):
        task = asyncio.create_task(self.say(key, key))
        await until(lambda: key in self.waited)
        return task


@pytest.fixture
async def pool(agent, tmp_path, logs):
    made = []

    def pool(max_processes, *flags, **settings):
        made.append(People(agent, tmp_path, max_processes, flags, settings))
        return made[-1]

    yield pool
    for people in made:
        await people.backend.close()
        assert not people.alive


async def test_processes_start_on_demand_and_the_longest_idle_goes(pool):
    people = pool(2)
    assert (people.backend.status().state, people.backend.status().processes) == ("ready", 0)
    await people.say("ann")
    bob = await people.say("bob")
    await people.say("ann")
    await people.say("cat")
    assert (people.alive, people.alive_at_launch[-1], people.waited) == ({"ann", "cat"}, {"ann"}, [])
    assert people.backend.status().processes == 2
    back = await people.open("bob", bob.address.id)
    assert (back.address, back.resumed) == (bob.address, True)


async def test_people_wait_in_order_and_a_busy_process_cannot_be_kept_for_ever(pool, agent):
    people = pool(1)
    turns = [await people.hold("ann"), *[await people.queue(key) for key in ("bob", "gone", "ann", "cat")]]
    turns.pop(2).cancel()
    agent.release("ann")
    await asyncio.gather(*turns)
    assert [prompt["text"] for prompt in agent.prompts[1:]] == ["bob", "ann", "cat"]


@pytest.mark.parametrize("ending", ["prompt", "cancel", "release"])
async def test_a_process_is_busy_from_the_opening_of_a_session(pool, ending):
    people = pool(1)
    session = await people.open("ann")
    waiting = await people.queue("bob")
    assert not await people.backend.stop_process("ann")
    if ending == "prompt":
        await run_turn(people.backend, session, "after slow downloads")
    else:
        await getattr(people.backend, ending)(session.address)
    await asyncio.wait_for(waiting, 20)
    assert people.started == ["ann", "bob"]


async def test_a_prompt_that_takes_too_long_to_come_gives_way_and_then_keeps_its_place(pool):
    people = pool(1, start_timeout=2)
    session = await people.open("ann", (await people.say("ann")).address.id)
    await people.say("bob")
    with pytest.raises(SessionChanged):
        await run_turn(people.backend, session, "late")
    waiting = await people.queue("cat")
    await run_turn(people.backend, await people.open("ann", session.address.id), "built again")
    await waiting
    assert people.waited == ["bob", "cat"]


async def test_a_dropped_turn_keeps_its_process_until_it_ends(pool, agent):
    people = pool(1)
    turn = RunningTurn(people.backend, await people.open("ann"), "<<say early>><<hold>>")
    await turn.until(Text)
    await turn.stream.aclose()
    waiting = await people.queue("bob")
    agent.release()
    await waiting


async def test_warming_takes_an_idle_place_but_never_a_busy_one(pool, agent):
    people = pool(1)
    people.backend.warm("ann")
    await agent.wait("initialize")
    held = await people.hold("ann")
    people.backend.warm("bob")
    agent.release("ann")
    await held
    people.backend.warm("cat")
    await agent.wait("initialize", 2)
    await people.say("cat")
    assert (people.started, people.waited) == (["ann", "cat"], [])
    assert await people.backend.stop_process("cat")
    assert (people.alive, people.backend.status().processes) == (set(), 0)


async def test_a_crash_or_a_hang_touches_nobody_else(pool, agent):
    people = pool(3, cancel_timeout=0.1)
    held = await people.hold("ann")
    with pytest.raises(AgentError, match="code 3"):
        await people.say("bob", "<<crash>>")
    session = await people.open("cat")
    hung = RunningTurn(people.backend, session, "<<wedge>>").in_background()
    await agent.wait("wedged")
    await people.backend.cancel(session.address)
    assert (await hung).events[-1] == Ended("cancelled")
    assert (people.backend.status().state, people.started) == ("ready", ["ann", "bob", "cat"])
    agent.release("ann")
    await held
    await people.say("bob")


async def test_a_launch_that_fails_shows_in_the_status_only_if_it_fails_for_everyone(pool):
    people = pool(1)
    people.problems = {key: AgentError("unavailable", "no sandbox") for key in ("bob", "cat")}
    states = []
    for key in ("bob", "ann", "bob", "cat", "ann"):
        await asyncio.gather(people.say(key), return_exceptions=True)
        states.append(people.backend.status().state)
    assert states == ["down", "ready", "ready", "down", "ready"]


async def test_a_missing_login_shows_in_the_status_until_it_is_given(pool, agent):
    people = pool(2, "--login")
    with pytest.raises(AgentError):
        await people.say("ann")
    assert people.backend.status().state == "login_needed"
    agent.release("login")
    await people.say("ann")
    assert people.backend.status().state == "ready"


async def test_closing_fails_those_who_wait(pool):
    people = pool(1)
    await people.open("ann")
    waiting = await people.queue("bob")
    await people.backend.close()
    with pytest.raises(AgentError, match="stopped"):
        await waiting


async def test_a_crowd_that_comes_and_goes_never_passes_the_limit_or_leaks_a_place(pool, agent):
    people, chance = pool(2), random.Random(1)
    turns = []
    for number in range(24):
        people.backend.warm(key := chance.choice("abcde"))
        turns.append(asyncio.create_task(people.say(key)))
        if number % 4 == 3:
            await agent.wait("prompt", number // 4 + 1)
            chance.choice(turns[-2:]).cancel()
    outcomes = await asyncio.gather(*turns, return_exceptions=True)
    assert not [outcome for outcome in outcomes if isinstance(outcome, Exception)]
    assert max(map(len, people.alive_at_launch)) <= 1  # On a busy machine, both may have ended first.
    await asyncio.wait_for(asyncio.gather(people.open("x"), people.open("y")), 20)
