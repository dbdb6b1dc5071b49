"""Nothing is lost, repeated or reordered while everything around the bridge goes wrong.

The seed fixes the messages and the order of the disturbances. What each one interrupts is up to the scheduler.
"""

import asyncio
from contextlib import suppress
from functools import partial
from random import Random

import pytest

from adapters.dingtalk.simulator import Simulator, Switches
from adapters.dingtalk.simulator.journal import PATIENCE
from tests.support import chaos_automation
from tests.support.audit import Audit, Note
from tests.support.disturbances import DaemonDisturbances, Disturbances
from tests.support.pictures import noise
from tests.support.soak import IS_LONG, SEED, UNPACED, lift_rate_limits, status_at_rest

pytestmark = pytest.mark.slow

MESSAGES, CYCLES = (10_000, 20) if IS_LONG else (1000, 2)
DAEMON_MESSAGES, DAEMON_CYCLES = (3000, 20) if IS_LONG else (105, 1)
PICTURE_BUDGET = 60_000
DMS, GROUPS = 40, 10
REDELIVER_AFTER = 0.4
CHANNEL = {
    **UNPACED,
    "allow_groups": ["*"],
    "busy": "followup",
    "connections": 2,
    "ping_interval": 0.2,
    "ping_timeout": 0.5,
}


@pytest.fixture
async def dingtalk():
    async with Simulator(Switches(redeliver_after=None), seed=SEED) as simulator:
        lift_rate_limits(simulator)
        yield simulator


def write_notes(dingtalk, random, count, rounds):
    """People write in bursts. Some turns last until their round is over, so that a disturbance finds them running."""
    chats = [dingtalk.dm(f"user{number}") for number in range(DMS)]
    chats += [dingtalk.group(f"cid{number}==", user) for number in range(GROUPS) for user in ("ann", "bo")]
    chat, by_round = chats[0], [[] for _ in range(rounds)]
    for number in range(count):
        round_ = number * rounds // count
        chat = chat if random.random() < 0.5 else random.choice(chats)
        (directives,) = random.choices(["", f"<<hold {round_}>>", "<<error>>", "<<crash>>"], [90, 8, 1.6, 0.4])
        pictures = [host_picture(dingtalk, random) for _ in range(random.choice([1, 1, 1, 2, 3]))]
        by_round[round_].append(Note(number, chat, directives, pictures))
    return by_round


def host_picture(dingtalk, random):
    passing = {"faults": [random.choice(["cut", 500, 503])]}
    lasting = random.choice([{"expired": True}, {"always": "truncate"}, {"always": "html"}])
    (behaviour,) = random.choices([{}, {"first_byte": random.uniform(0, 0.1)}, passing, lasting], [80, 12, 5, 3])
    return dingtalk.host(noise(random.choice(["PNG", "JPEG"]), seed=random.getrandbits(64)), **behaviour)


async def send_until_acked(dingtalk, note, previous):
    """Two connections keep no order between them, so a conversation's next message waits for the last one's ack."""
    if previous:
        await previous
    await dingtalk.connected()
    note.push = await note.chat.rich_text(note.words, *note.pictures)
    await redeliver_until_acked(dingtalk, note.push)


async def say_until_acked(dingtalk, chat, words):
    await dingtalk.connected()
    await redeliver_until_acked(dingtalk, await chat.text(words))


async def redeliver_until_acked(dingtalk, push):
    async with asyncio.timeout(2 * PATIENCE):
        while True:
            with suppress(TimeoutError):
                return await dingtalk.acked(push, timeout=REDELIVER_AFTER)
            await dingtalk.redeliver(push)


async def play_round(bridge, notes, disturb, random):
    """The disturbance comes after a random number of acks: at once, or when their turns have got further."""
    dingtalk, latest = bridge.dingtalk, {}
    async with asyncio.TaskGroup() as group:
        for note in notes:
            sending = send_until_acked(dingtalk, note, latest.get(note.conversation))
            latest[note.conversation] = group.create_task(sending)
        wanted = random.randint(1, len(notes))
        await dingtalk.until(lambda: sum(bool(note.push and note.push.acks) for note in notes) >= wanted)
        await asyncio.sleep(random.choice([0, random.uniform(0, 0.2)]))
        await disturb()


async def play(bridge, agent, disturbances, count, cycles, automation=None):
    """Gives the notes that were sent, once the bridge has come to rest and stopped."""
    plan, moments = [each for _ in range(cycles) for each in disturbances.one_of_each()], Random(f"moments {SEED}")
    rounds = write_notes(bridge.dingtalk, Random(f"messages {SEED}"), count, len(plan))
    for number, (notes, disturb) in enumerate(zip(rounds, plan, strict=True)):
        alongside = [automation.play_round(number)] if automation else []
        await asyncio.gather(play_round(bridge, notes, disturb, moments), *alongside)
        agent.release(str(number))
    if automation:
        await automation.finish()
    await status_at_rest(bridge)
    assert await bridge.stop() == 0
    return [note for notes in rounds for note in notes]


def assert_no_faults(bridge, audit, further):
    faults = {
        "without an ending": audit.without_an_ending(),
        "with two endings": audit.with_two_endings(),
        "ended for someone else": audit.ended_for_someone_else(),
        "run twice": audit.run_twice(),
        "run out of order": audit.run_out_of_order(),
        "ended out of order": audit.ended_out_of_order(),
        "with a picture unaccounted for": audit.with_a_picture_unaccounted_for(),
        "unhandled exceptions": [entry for entry in bridge.logs if "exception" in entry],
        **further,
    }
    endings = f"{len(audit.answered)} answered, {len(audit.told)} told, {len(audit.declined)} declined"
    print(f"seed {SEED}: {endings}; pictures: {dict(audit.pictures)}")
    report = "\n".join(f"{len(found)} {fault}: {found[:10]}" for fault, found in faults.items() if found)
    assert not report, report


@pytest.mark.timeout(3000 if IS_LONG else 300)
async def test_every_acked_message_ends_once_and_in_order_through_chaos(start_bridge):
    bridge = await start_bridge({"shutdown_grace": 0.2, "channels": {"team": CHANNEL}, **chaos_automation.CONFIG})
    automation = chaos_automation.Automation(bridge, partial(say_until_acked, bridge.dingtalk))
    await automation.start()
    disturbances = Disturbances(bridge, Random(f"disturbances {SEED}"))
    notes = await play(bridge, bridge.agent, disturbances, MESSAGES, CYCLES, automation)

    audit = Audit(bridge, notes, bridge.agent.prompts)
    assert_no_faults(bridge, audit, automation.faults())
    assert len({note.chat.id for note in notes}) == DMS + GROUPS
    # A bridge that failed every turn politely would pass the checks above, and so would a run where nothing broke.
    assert len(audit.answered) > MESSAGES / 4
    assert audit.pictures["intact"] > 10 * audit.pictures["reported"] > 0
    assert bridge.events("turn.ended", state="interrupted")
    assert bridge.events("turn.ended", outcome="crashed")
    assert bridge.events("message.duplicate")


@pytest.mark.timeout(3000 if IS_LONG else 300)
async def test_every_answer_of_a_daemon_is_delivered_through_chaos(start_bridge, daemon):
    agent = daemon.agent_config | {"picture_budget": PICTURE_BUDGET, "max_turns": 8}
    daemon.cap = 16
    bridge = await start_bridge({"shutdown_grace": 0.2, "agents": {"main": agent}, "channels": {"team": CHANNEL}})
    disturbances = DaemonDisturbances(bridge, Random(f"disturbances {SEED}"), daemon)
    notes = await play(bridge, daemon, disturbances, DAEMON_MESSAGES, DAEMON_CYCLES)

    def over_budget(prompt):
        size = sum(image["size"] for image in prompt["images"])
        return size and prompt["load"] and prompt["load"] + size > PICTURE_BUDGET

    prompts = daemon.prompts
    audit = Audit(bridge, notes, prompts)
    finished = [each for each in prompts if each["turn"].stop_reason == "end_turn"]
    further = {
        "answered in vain": audit.unanswered_among(p for p in finished if p["turn"].id not in daemon.untraceable),
        "run in another mode": [each["text"] for each in prompts if each["turn"].mode != "default"],
        "over the picture budget": [each["text"] for each in prompts if over_budget(each)],
    }
    assert_no_faults(bridge, audit, further)
    assert len(audit.answered) > DAEMON_MESSAGES / 2
    assert bridge.events("daemon.budget_wait")
    assert bridge.events("daemon.session_resumed")
