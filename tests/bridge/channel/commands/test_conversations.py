"""Choosing a conversation and its agent, model and mode, and the words that other bots have taught people."""

from dataclasses import replace

import pytest

from bridge.agents import events
from bridge.agents.protocol import Model
from bridge.channel.registries import RunningAgent
from tests.support.core import GROUP, PICTURE, FakeAgent, permission, until


class ChoosyAgent(FakeAgent):
    """Offers two models and planning. `specs` are what its sessions were opened with."""

    def __init__(self):
        super().__init__()
        self.specs = []

    async def open_session(self, spec, on_wait=None):
        self.specs.append(spec)
        models = (Model("small", "Small"), Model("big", "Big One"))
        session = await super().open_session(spec, on_wait)
        return replace(session, models=models, model=spec.model or "small", plans=spec.plans)


@pytest.fixture
def start(start_core):
    def add_agents(rig):
        rig.agent, rig.api = ChoosyAgent(), ChoosyAgent()
        rig.running_agent.bridge = rig.agent
        rig.agents["api"] = RunningAgent("api", rig.running_agent.settings, rig.api)

    return lambda **channel: start_core(before_start=add_agents, channel={"agents": ["main", "api"], **channel})


async def turn(rig, *parts, agent=None, **options):
    """Runs one, and gives what its session was opened with."""
    agent = agent or rig.agent
    await rig.say(*parts, **options)
    (await agent.next_prompt()).answer("done")
    assert (await rig.unread())[-1] == "done"
    return agent.specs[-1]


def offer_only_main(rig):
    rig.channel.settings = rig.channel.settings.model_copy(update={"agents": ()})


async def test_each_agent_keeps_its_session_and_a_queued_turn_its_agent(start):
    rig = await start(groups={GROUP.id: {"agent": "api"}})
    assert "main (current)\napi" in await rig.reply_to("/agent")
    assert "no such project" in await rig.reply_to("/agent web")
    _, first = await rig.working_on("first")
    await rig.say("queued for main")
    assert "Switched to api" in await rig.reply_to("/agent API")
    await rig.say("for api")
    first.answer("one")
    for agent, words in ((rig.agent, "queued for main"), (rig.api, "for api")):
        prompt = await agent.next_prompt()
        assert prompt.prompt.text.endswith(words)
        prompt.answer("done")
    await rig.unread()
    await rig.reply_to("/agent main")
    assert (await turn(rig, "back")).resume == first.address.id
    await turn(rig, "the group's default", agent=rig.api, chat=GROUP)


@pytest.mark.parametrize("is_queued", [False, True])
async def test_words_for_an_agent_that_was_removed_do_not_run_in_another_project(start, is_queued):
    rig = await start()
    _, first = await rig.working_on("first")
    await rig.reply_to("/agent api")
    if not is_queued:
        offer_only_main(rig)
    await rig.say("for api")
    offer_only_main(rig)
    first.answer("one")
    assert "api" in (notice := (await rig.unread())[-1]) and "/retry" in notice
    assert (len(rig.agent.prompts), rig.api.prompts) == (1, [])
    await turn(rig, "/retry")
    await turn(rig, "and on")


async def test_a_model_stays_with_its_conversation_and_agent(start):
    rig = await start()
    assert "1. Small (current)\n2. Big One" in await rig.reply_to("/model")
    assert "no such model" in await rig.reply_to("/model yolo")
    assert "uses Big One" in await rig.reply_to("/model big one")
    assert (await turn(rig, "the first topic")).model == "big"
    assert (await turn(rig, "hello", by="bob")).model is None
    await rig.reply_to("/new")
    assert (await turn(rig, "the second topic")).model is None
    rig = await start()
    await rig.reply_to("/resume c1")
    assert (await turn(rig, "again")).model == "big"
    await rig.reply_to("/agent api")
    assert (await turn(rig, "elsewhere", agent=rig.api)).model is None


async def test_a_turn_that_waited_through_a_restart_keeps_the_mode_that_it_was_sent_under(start):
    rig = await start()
    await rig.working_on("first")
    await rig.reply_to("/plan rework the cache")
    await rig.reply_to("/plan off")
    rig = await start()
    (await rig.agent.next_prompt()).answer("done")
    await rig.agent.next_prompt()
    assert rig.agent.specs[-1].plans


async def test_plan_toggles_and_a_task_after_it_only_plans(start):
    rig = await start()
    for command, plans in (("/plan", True), ("/plan on", True), ("/plan", False), ("/plan off", False)):
        await rig.reply_to(command)
        assert (await turn(rig, "go")).plans is plans
    for parts in (["/plan rework the cache"], ["/plan", PICTURE]):
        assert (await turn(rig, *parts)).plans
        await rig.reply_to("/plan")


@pytest.mark.parametrize("keys", [{"read_only_users": ["ann"]}, {"groups": {GROUP.id: {"read_only": True}}}])
async def test_no_command_ends_read_only(start, keys):
    rig = await start(scope="chat", **keys)
    for command in ("/plan off", "/plan", "/new", "/approve-turn", "/model 2"):
        await rig.reply_to(command, chat=GROUP)
    _, prompt = await rig.working_on("change it", chat=GROUP)
    prompt.emit(replace(permission(), kind="edit"))
    assert (await until(lambda: rig.agent.decisions), rig.agent.specs[-1].plans) == ([("r1", "no")], True)
    prompt.emit(events.Ended("cancelled"))
    assert await rig.unread() == [rig.settings.say("only_planning")]


async def test_people_list_and_resume_only_their_own_conversations_in_that_chat(start):
    rig = await start()
    await turn(rig, "the login bug")
    await turn(rig, "bob's matter", by="bob")
    await turn(rig, "in the group", chat=GROUP)
    await rig.reply_to("新会话")
    await turn(rig, "the cache")
    listed = (await rig.reply_to("/sessions")).splitlines()[1:-1]
    assert [line.split(maxsplit=3)[::3] for line in listed] == [["c4", "the cache (current)"], ["c1", "the login bug"]]
    for other in ("c2", "c3", "c99"):
        assert "no such conversation" in await rig.reply_to(f"/resume {other}")
    assert "the login bug" in await rig.reply_to("/resume c1")
    assert (await turn(rig, "where were we?")).resume == rig.agent.prompts[0].address.id


async def test_stop_words_stop_a_turn_and_are_otherwise_words(rig):
    for words in ("停止", "停", "Stop!", "/cancel"):
        intake, _ = await rig.working_on("work")
        assert await rig.reply_to(words) == rig.ending("stopped", intake)
        await rig.unread()
    for words in ("/clear", "/reset"):
        assert await rig.reply_to(words) == rig.settings.say("new")
    assert (await rig.say("stop")).outcome == "queued"


async def test_help_lists_only_what_works_here(start):
    async def listed(rig, by):
        return [word for line in (await rig.reply_to("帮助", by=by)).splitlines() for word in line.split()]

    rig = await start(agents=[], approvers="admins", read_only_users=["ann"], agent_commands=["compress", "usage"])
    words = await listed(rig, "ann")
    assert not {"/agent", "/plan", "/approve", "/admit", "/link", "/push"} & set(words)
    assert (words.count("/compress"), words.count("/usage")) == (1, 1)
    assert {"/agent", "/plan", "/approve", "/admit"} <= set(await listed(await start(), "boss"))


async def test_only_an_admin_sees_everyones_turns_and_a_group_sees_no_dm(rig):
    await rig.working_on("private")
    await rig.working_on("shared", by="bob", chat=GROUP)
    everyones, groups = [await rig.reply_to("/status", by="boss", chat=chat) for chat in (None, GROUP)]
    assert ("ann: working on T1" in everyones, "bob: working on T2" in everyones) == (True, True)
    assert ("ann" in groups, "bob" in groups) == (False, True)
    assert "bob" not in await rig.reply_to("/status", by="cat", chat=GROUP)


@pytest.mark.parametrize("is_answered", [False, True])
async def test_stop_in_a_shared_conversation_leaves_a_colleagues_background_work(start, is_answered):
    rig = await start(scope="chat")
    rig.agent.has_background_work = lambda _address: True
    _, prompt = await rig.working_on("build it in the background", chat=GROUP)
    if is_answered:
        prompt.answer("started")
        await rig.unread()
    assert await rig.reply_to("/stop", by="bob", chat=GROUP) == rig.settings.say("stop.none")
    assert rig.agent.cancelling.calls == 0


@pytest.mark.parametrize("by", ["ann", "boss"])
async def test_stop_in_a_shared_conversation_ends_background_work_for_its_asker_or_an_admin(start, by):
    rig = await start(scope="chat")
    rig.agent.has_background_work = lambda _address: True
    await turn(rig, "build it in the background", chat=GROUP)
    assert await rig.reply_to("/stop", by=by, chat=GROUP) == rig.settings.say("stop.background")
    assert rig.agent.cancelling.calls == 1


async def test_stopping_ones_background_work_does_not_end_a_colleagues_turn_in_the_same_session(start):
    rig = await start(scope="chat")
    rig.agent.has_background_work = lambda _address: True
    await turn(rig, "build it in the background", chat=GROUP)
    rig.agent.preparing.hold()
    await rig.say("mine", by="bob", chat=GROUP)
    await rig.agent.preparing.reached(2)
    assert await rig.reply_to("/stop", chat=GROUP) == rig.settings.say("stop.none")
    assert rig.agent.cancelling.calls == 0
