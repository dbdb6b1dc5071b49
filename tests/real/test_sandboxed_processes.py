"""Each workspace's process and files, through the real bridge with its default settings."""

import re
import shutil
from pathlib import Path

import psutil
import pytest

from tests.support.agent_turns import until
from tests.support.machine import program
from tests.support.pictures import picture
from tests.support.projects import POEM, Site, files_in


@pytest.fixture
def start(make_bridge, tmp_path):
    program("bwrap", "apt-get install bubblewrap")
    site = Site(tmp_path)
    site.commit({"poem.txt": POEM})

    def start(**keys):
        bridge = make_bridge(env=site.environment)
        defaults = {"cwd": site.project, "workspace": None, "sandbox": None, "allow_write": [bridge.agent.folder]}
        bridge.configure({"agents": {"main": defaults | keys}})
        return bridge.start()

    return start


async def say(chat, text):
    await chat.text(text)
    return (await chat.next_message()).text


def agents_of(bridge):
    return [each for each in psutil.Process(bridge.pid).children(recursive=True) if each.name().startswith("python")]


def have_ended(processes):
    return not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in processes)


async def test_past_max_processes_the_longest_idle_goes_and_a_turn_that_waits_says_so(start, dingtalk):
    bridge = await start(max_processes=2)
    ann, bob, cyd = map(dingtalk.dm, ("ann", "bob", "cyd"))
    await say(ann, "hello")
    anns = agents_of(bridge)
    await say(bob, "hello")
    await cyd.text("<<hold cyd>>")
    await bridge.agent.wait("held", name="cyd")
    assert len(anns) == 1 and have_ended(anns) and len(agents_of(bridge)) == 2

    await bob.text("<<hold bob>>")
    await bridge.agent.wait("held", name="bob")
    assert "busy" in await say(ann, "<<say Again.>>")
    bridge.agent.release("bob")
    assert (await ann.next_message()).text == "Again."
    assert len(bridge.agent.records("resume")) == 1


async def test_a_crash_or_a_hang_touches_nobody_else_and_all_children_end_with_a_killed_bridge(start, dingtalk):
    bridge = await start()
    ann, bob, cyd = map(dingtalk.dm, ("ann", "bob", "cyd"))
    await ann.text("<<child>><<hold>><<say Unharmed.>>")
    await cyd.text("<<child>><<wedge>>")
    await bridge.agent.wait("held")
    await bridge.agent.wait("wedged")
    assert "(ref. " in await say(bob, "<<crash>>")
    bridge.agent.release()
    assert (await ann.next_message()).text == "Unharmed."
    assert await say(bob, "<<say Back.>>") == "Back."
    assert (await bridge.cli("channel", "status")).code == 0

    children = psutil.Process(bridge.pid).children(recursive=True)
    assert [each.name() for each in children].count("sleep") == 2
    await bridge.kill()
    await until(lambda: have_ended(children))


async def test_a_reload_ends_an_idle_process_first_and_leaves_a_busy_one_its_files(start, dingtalk):
    bridge = await start()
    ann, bob = dingtalk.dm("ann"), dingtalk.dm("bob")
    await say(ann, "hello")
    idle = agents_of(bridge)
    await say(bob, "<<write /tmp/scratch x>><<say Started.>><<background later>>")
    [busy] = set(agents_of(bridge)) - set(idle)
    await dingtalk.dm("cyd").text("<<hold>>")  # The old back end stays until this turn ends.
    await bridge.agent.wait("held", name="")
    bridge.configure({"agents": {"main": {"env": {"CHANGED": "1"}}}})
    assert (await bridge.cli("channel", "reload")).code == 0

    for chat in (ann, bob):
        assert await say(chat, "<<say New.>>") == "New."
    assert have_ended(idle)
    assert Path(f"/proc/{busy.pid}/root/tmp/scratch").read_text() == "x"


async def test_in_a_shared_folder_a_picture_is_there_for_its_senders_agent_alone(start, dingtalk):
    bridge = await start(workspace="shared")
    ann, bob = dingtalk.dm("ann"), dingtalk.dm("bob")
    await ann.rich_text("<<write note.txt x>>", picture())
    await ann.next_message()
    copy = re.search(r"/\S+/\.dingbridge/\S+", bridge.agent.prompts[-1]["text"])[0]
    [anns] = agents_of(bridge)
    assert "not available" in await say(bob, "/diff")
    await say(bob, "hello")
    [bobs] = set(agents_of(bridge)) - {anns}
    assert Path(f"/proc/{anns.pid}/root{copy}").read_bytes() == picture()
    assert files_in(Path(f"/proc/{bobs.pid}/root{bridge.config['agents']['main']['cwd']}")) == ["note.txt", "poem.txt"]


async def test_workspaces_are_listed_backed_up_and_removed_only_when_forced(start):
    bridge = await start()
    chat, archive = bridge.dingtalk.dm("eve"), bridge.folder / "backup.tar.gz"
    await say(chat, "<<write draft.txt unpushed>>")
    listed = (await bridge.cli("workspace", "list", "--json")).json()
    [found] = [each for each in listed if each["owner"]["person"] == "eve"]
    assert found["unpushed"] and found["size"] > 0
    assert (await bridge.cli("channel", "status", "--json")).json()["disk"]["workspaces_bytes"] > 0
    assert (await bridge.cli("backup", archive)).code == 0

    assert found["key"] in (await bridge.cli("workspace", "list")).stdout
    refused = await bridge.cli("workspace", "remove", found["key"])
    assert (refused.code, "--force" in refused.stderr) == (1, True)
    assert (await bridge.cli("workspace", "remove", found["key"], "--force")).code == 0
    assert await say(chat, "<<say Anew.>>") == "Anew."
    assert await say(chat, "/diff") == "Your workspace has no changes."

    await bridge.stop()
    shutil.rmtree(bridge.state_dir)
    assert (await bridge.cli("restore", archive)).code == 0
    await bridge.start()
    assert "+unpushed" in await say(chat, "/diff")
