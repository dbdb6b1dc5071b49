"""Several nodes in front of one daemon."""

import pytest

from tests.support.pictures import noise
from tests.support.scripted_daemon import ScriptedDaemon

pytestmark = pytest.mark.slow


async def test_nodes_divide_the_picture_budget_and_one_finishes_the_turn_of_another(make_cluster, dingtalk, tmp_path):
    picture = noise("PNG", seed=1)
    async with ScriptedDaemon(tmp_path) as daemon:
        agent = daemon.agent_config | {"picture_budget": 3 * len(picture), "command": None, "cwd": None}
        cluster = await make_cluster({"node_timeout": 5, "agents": {"main": agent}}).add("a", "b")
        chats = [dingtalk.dm(f"user{number}") for number in range(4)]
        for chat in chats:
            await dingtalk.acked(await chat.rich_text(f"<<hold all>> <<say for {chat.user}>>", picture))
        for node in cluster:
            await node.wait_log("daemon.budget_wait")
        await daemon.until(lambda: len(daemon.prompts) >= 2)
        assert len(daemon.prompts) == 2

        await cluster["a"].kill()
        daemon.release("all")
        for chat in chats:
            await dingtalk.until(lambda chat=chat: f"for {chat.user}" in [each.text for each in chat.messages])
        assert len(daemon.prompts) == 4
