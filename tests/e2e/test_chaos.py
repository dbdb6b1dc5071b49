"""Nothing is lost, repeated or reordered while everything around the bridge goes wrong.

The seed fixes the messages and the order of the disturbances. What each one interrupts is up to the scheduler.
"""

import asyncio
from functools import partial
from random import Random

import pytest

from adapters.dingtalk.simulator import Simulator, Switches
from tests.support import chaos_automation
from tests.support.audit import Audit
from tests.support.chaos import DMS, GROUPS, faults_in, play_round, say_until_acked, write_notes
from tests.support.disturbances import DaemonDisturbances, Disturbances
from tests.support.soak import IS_LONG, SEED, UNPACED, lift_rate_limits, status_at_rest

pytestmark = pytest.mark.slow

MESSAGES, CYCLES = (10_000, 20) if IS_LONG else (1000, 2)
DAEMON_MESSAGES, DAEMON_CYCLES = (3000, 20) if IS_LONG else (105, 1)
PICTURE_BUDGET = 60_000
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


@pytest.mark.timeout(3000 if IS_LONG else 300)
async def test_every_acked_message_ends_once_and_in_order_through_chaos(start_bridge):
    bridge = await start_bridge({"shutdown_grace": 0.2, "channels": {"team": CHANNEL}, **chaos_automation.CONFIG})
    automation = chaos_automation.Automation(bridge, partial(say_until_acked, bridge.dingtalk))
    await automation.start()
    disturbances = Disturbances(bridge, Random(f"disturbances {SEED}"))
    notes = await play(bridge, bridge.agent, disturbances, MESSAGES, CYCLES, automation)

    audit = Audit(bridge, notes, bridge.agent.prompts)
    assert faults_in(bridge, audit, automation.faults()) == {}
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
    assert faults_in(bridge, audit, further) == {}
    assert len(audit.answered) > DAEMON_MESSAGES / 2
    assert bridge.events("daemon.budget_wait")
    assert bridge.events("daemon.session_resumed")
