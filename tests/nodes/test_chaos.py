"""Nothing that was acknowledged is lost or run twice while nodes and their database fail.

The seed fixes the messages and the order of the disturbances. What each one interrupts is up to the scheduler.
"""

import asyncio
import signal
import sys
from functools import partial
from pathlib import Path
from random import Random

import pytest

from adapters.dingtalk.simulator import Simulator, Switches
from adapters.dingtalk.simulator.journal import PATIENCE
from tests.support import chaos_automation
from tests.support.audit import Audit
from tests.support.chaos import faults_in, play_round, say_until_acked, write_notes
from tests.support.nodes import eventually
from tests.support.postgres import query
from tests.support.soak import IS_LONG, SEED, UNPACED, lift_rate_limits

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3000 if IS_LONG else 600)]

UNFENCED = Path(chaos_automation.__file__).with_name("unfenced.py")
MESSAGES, CYCLES = (10_000, 5) if IS_LONG else (2000, 1)
CONFIG = {
    "node_timeout": 3,
    "shutdown_grace": 0.5,
    "channels": {"team": {**UNPACED, "allow_groups": ["*"], "busy": "followup"}},
}
_OWNERS_OF_A_QUEUE = """SELECT n.name FROM turns t JOIN conversations c ON c.id = t.conversation_id
    JOIN shares s ON s.name IN ('dm:' || c.sender_id, 'group:' || c.chat_id) JOIN nodes n USING (run)
    WHERE t.ended_at IS NULL GROUP BY n.name ORDER BY count(*) FILTER (WHERE state = 'queued') DESC"""
_WORK_LEFT = """SELECT FROM turns WHERE ended_at IS NULL UNION ALL SELECT FROM outbox WHERE state = 'pending'
    UNION ALL SELECT FROM messages WHERE NOT handled UNION ALL SELECT FROM mail"""


@pytest.fixture
async def dingtalk():
    async with Simulator(Switches(redeliver_after=None), seed=SEED) as simulator:
        lift_rate_limits(simulator)
        yield simulator


class Disturbances:
    """Each method leaves all nodes running."""

    def __init__(self, cluster, postgres, random):
        self._cluster, self._postgres, self._random = cluster, postgres, random

    def one_of_each(self):
        kinds = [self.kill, self.kill, self.pause, self.pause, self.cut_link, self.lose_answers_to_commits]
        kinds += [self.restart_database, self.crash_database, self.stop_database, self.upgrade]
        return self._random.sample(kinds, len(kinds))

    def _busiest(self):
        owners = query(self._cluster.url, _OWNERS_OF_A_QUEUE)
        return self._cluster[owners[0][0] if owners else "a"]

    async def _until_taken_over(self, node):
        await eventually(lambda: not query(self._cluster.url, "SELECT FROM nodes WHERE name = %s", (node.name,)))
        await asyncio.sleep(self._random.uniform(0.5, 1))  # The others are then somewhere in its work.

    async def kill(self):
        await (node := self._busiest()).kill()
        await node.start()

    async def pause(self):
        (node := self._busiest()).send_signal(signal.SIGSTOP)
        await self._until_taken_over(node)
        node.send_signal(signal.SIGCONT)

    async def cut_link(self):
        (node := self._busiest()).link.cut()
        await self._until_taken_over(node)
        node.link.mend()

    async def lose_answers_to_commits(self):
        for _ in range(5):
            for node in self._cluster:
                node.link.drops_answer_to = b"COMMIT"
            await eventually(lambda: not any(node.link.drops_answer_to for node in self._cluster))

    async def restart_database(self, mode="fast", meanwhile=None):
        await asyncio.to_thread(self._postgres.stop, mode)
        try:
            await (meanwhile or asyncio.sleep(0))
        finally:
            await asyncio.to_thread(self._postgres.start)

    async def crash_database(self):
        await self.restart_database("immediate")

    async def stop_database(self):
        """For so long that every node loses its lease."""
        await self.restart_database(meanwhile=eventually(lambda: not self._cluster.dingtalk.open_connections()))

    async def upgrade(self):
        for node in self._cluster:
            assert await node.stop() == 0
            await node.start()


async def play(cluster, plan, count, automation=None):
    """Gives the notes that were sent, once all nodes have come to rest and stopped."""
    moments = Random(f"moments {SEED}")
    rounds = write_notes(cluster.dingtalk, Random(f"messages {SEED}"), count, len(plan))
    for number, (notes, disturb) in enumerate(zip(rounds, plan, strict=True)):
        alongside = [automation.play_round(number)] if automation else []
        await asyncio.gather(play_round(cluster, notes, disturb, moments), *alongside)
        cluster.agent.release(str(number))
    if automation:
        await automation.finish()
    await eventually(lambda: not query(cluster.url, _WORK_LEFT) and cluster.is_at_rest(), 4 * PATIENCE)
    assert await asyncio.gather(*(node.stop() for node in cluster)) == [0, 0, 0]
    return [note for notes in rounds for note in notes]


def audited(cluster, notes):
    audit = Audit(cluster, notes, cluster.agent.prompts)
    # A node that is paused just after a commit sends that prompt when it wakes. Its turn has been interrupted by then.
    return audit, faults_in(cluster, audit, {"run out of order": audit.run_out_of_order(but=audit.told)})


async def test_every_acked_message_ends_once_and_in_order_through_chaos(start_nodes, postgres):
    cluster = await start_nodes("a", "b", "c", overrides=CONFIG | chaos_automation.CONFIG, links=True)
    automation = chaos_automation.Automation(cluster, partial(say_until_acked, cluster.dingtalk))
    await automation.start()
    disturbances = Disturbances(cluster, postgres, Random(f"disturbances {SEED}"))
    notes = await play(
        cluster, [each for _ in range(CYCLES) for each in disturbances.one_of_each()], MESSAGES, automation
    )

    audit, faults = audited(cluster, notes)
    assert faults | {fault: found for fault, found in automation.faults().items() if found} == {}
    # A bridge that failed every turn politely would pass the checks above, and so would a run where nothing broke.
    assert len(audit.answered) > MESSAGES / 2
    assert all(node.events("turn.ended", state="answered") and node.events("node.lost") for node in cluster)
    assert cluster.events("turn.ended", state="interrupted") and cluster.events("message.duplicate")


async def test_without_the_fence_a_paused_node_runs_messages_twice(make_cluster, postgres):
    cluster = await make_cluster(CONFIG).add("a", "b", "c", program=(sys.executable, "-P", UNFENCED))
    disturbances = Disturbances(cluster, postgres, Random(f"disturbances {SEED}"))

    async def pause_with_a_queue():
        await eventually(lambda: len(cluster.agent.records("held")) >= 8)
        await disturbances.pause()

    _, faults = audited(cluster, await play(cluster, [pause_with_a_queue], 300))
    assert "run twice" in faults
