"""Private workspaces through the real bridge. They need no sandbox here; tests/real has those that do."""

import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import pytest_asyncio

from adapters.dingtalk.simulator import Simulator
from tests.support.bridge import Bridge, shares_bridge
from tests.support.console import TOKEN, Console
from tests.support.pictures import picture
from tests.support.projects import POEM, Site, files_in, write

STORED = Path(__file__).parents[1] / "states/1"


def private(site, **keys):
    return {"agents": {"main": {"cwd": site.project, "workspace": None, "env": site.environment, **keys}}}


def edit(path, text):
    return f"<<tool Edit>><<write {path} {text}>><<say Done.>>"


async def say(chat, text):
    await chat.text(text)
    return (await chat.next_message()).text


def checkout_of(bridge):
    """The folder of the latest session."""
    return Path(bridge.agent.records("new")[-1]["cwd"])


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    site.commit({"poem.txt": POEM})
    return site


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def team(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"))
    site.commit({"poem.txt": POEM})
    async with Simulator() as dingtalk:
        bridge = Bridge(dingtalk, private(site, push_remote="origin") | {"http": {"token": TOKEN}})
        bridge.site, bridge.server = site, site.add_server()
        try:
            yield await bridge.start()
        finally:
            await bridge.close()


@shares_bridge
async def test_changes_are_counted_shown_and_taken_back_and_the_agent_is_told(team):
    chat, secret = team.dingtalk.dm("ann"), team.dingtalk.robot.client_secret
    assert "Files changed: 1." in (await say(chat, edit("note.txt", f"key {secret}"))).splitlines()[-1]
    diff = await say(chat, "/diff")
    assert "+key ******" in diff and "note.txt" in diff and secret not in diff

    await say(chat, edit("long.txt", "word\n" * 1000))
    assert "long.txt +1000 -0" in await say(chat, "/diff")
    patch = (await chat.next_message()).upload.data
    assert patch.count(b"+word\n") == 1000 and secret.encode() not in patch

    assert "long.txt" in await say(chat, "/undo")
    assert "note.txt" in await say(chat, "/undo")
    assert await say(chat, "/undo") == "There is nothing to undo."
    assert files_in(checkout_of(team)) == files_in(team.site.project) == ["poem.txt"]
    for is_news in (True, False):
        assert await say(chat, "<<say Yes.>>") == "Yes."
        assert bool(re.search(r"(?s)/undo.*long.txt.*note.txt", team.agent.prompts[-1]["context"])) is is_news


@shares_bridge
async def test_a_workspace_follows_the_project_until_it_has_changes_and_then_syncs_and_pushes(team):
    chat, site = team.dingtalk.dm("bea"), team.site
    await say(chat, "hello")
    site.commit({"news.txt": "first"})
    await say(chat, edit("news.txt", "mine"))
    assert "news.txt" in team.agent.prompts[-1]["context"]

    site.commit({"news.txt": "second"})
    assert "/sync merges it" in await say(chat, "<<say Yes.>>")
    assert "conflicts" in await say(chat, "/sync")
    assert re.search(r"(?s)<<<<<<<.*mine.*second", (checkout_of(team) / "news.txt").read_text())
    assert "conflict markers" in await say(chat, "/push")
    await say(chat, edit("news.txt", "both"))
    assert "conflict markers" in team.agent.prompts[-1]["context"]

    pushed = await say(chat, '/push "Join the news"')
    branch = re.search(r"dingbridge/\S+", pushed)[0]
    assert f"https://git.example.com/merge_requests/new?source=refs/heads/{branch}" in pushed
    assert site.git("log", "-1", "--format=%s", branch, cwd=team.server) == "Join the news"
    assert site.git("show", f"{branch}:news.txt", cwd=team.server) == "both"
    assert (site.git("status", "--short"), site.git("branch", "--show-current")) == ("", "main")


@shares_bridge
async def test_a_stopped_turns_changes_are_taken_back_but_not_while_it_runs(team):
    chat = team.dingtalk.dm("cyd")
    await chat.text("<<write half.txt x>><<hold cyd>>")
    await team.agent.wait("held", name="cyd")
    assert "still working" in await say(chat, "/undo")
    await say(chat, "/stop")
    assert "half.txt" in await say(chat, "/undo")


@shares_bridge
async def test_deleting_a_conversation_removes_its_attachments_and_keeps_the_work(team):
    chat = team.dingtalk.dm("dee")
    await chat.rich_text(edit("kept.txt", "x"), picture())
    await chat.next_message()
    [copy] = checkout_of(team).glob(".dingbridge/c*/*.png")
    await Console(team).request("DELETE", f"/api/conversations/{copy.parent.name}")
    assert (copy.parent.exists(), (checkout_of(team) / "kept.txt").exists()) == (False, True)


async def test_a_setup_that_fails_is_explained_and_tried_again_and_then_runs_no_more(start_bridge, dingtalk, site):
    await start_bridge(private(site, setup=f"echo run >> {site.folder}/runs; cat {site.folder}/needed > built"))
    chat = dingtalk.dm()
    assert "setting up" in await say(chat, "hello")
    assert "needed: No such file" in (await chat.next_message()).text
    write(site.folder, {"needed": ""})
    assert "setting up" in await say(chat, "<<say Ready.>>")
    assert (await chat.next_message()).text == "Ready."
    assert await say(chat, "/diff") == "Your workspace has no changes."
    assert (site.folder / "runs").read_text() == "run\n" * 2


async def test_a_conversation_from_before_workspaces_goes_on_with_a_recap(make_bridge, dingtalk, site):
    bridge = make_bridge(private(site))
    shutil.copytree(STORED, bridge.state_dir)
    with closing(sqlite3.connect(bridge.state_dir / "dingbridge.db")) as db, db:  # As after a short downtime.
        db.execute("UPDATE turns SET queued_at = unixepoch() - 60 WHERE state = 'queued'")
    await bridge.start()
    prompt = await bridge.agent.wait("prompt")
    assert re.search(r"(?s)began earlier.*改前.*Your answer.*first", prompt["context"])
    assert len(prompt["images"]) == 2 and bridge.agent.records("resume") == []
    assert checkout_of(bridge).is_relative_to(bridge.state_dir)


async def test_a_start_or_a_reload_that_cannot_keep_people_apart_is_refused(make_bridge, site, tmp_path):
    bridge = make_bridge(private(site, sandbox=None), env={"PATH": tmp_path})
    refused = await bridge.cli("run")
    assert refused.code == 2 and re.search(r"bwrap is not installed.*apt-get.*sandbox = false", refused.stderr)

    (tmp_path / "git").symlink_to(shutil.which("git"))
    bridge.configure(private(site, sandbox=False))
    await bridge.start()
    other = bridge.config["agents"]["main"] | {"workspace": "shared"}
    for change, cause in (({"main": {"sandbox": True}}, "bwrap is not"), ({"api": other}, "api.cwd: lets that agent")):
        bridge.configure({"agents": change})
        refused = await bridge.cli("channel", "reload")
        assert refused.code == 2 and cause in refused.stderr
