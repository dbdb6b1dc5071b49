"""`dingbridge migrate`, and the starts that would lose or mix up a state."""

import asyncio
import os
import shutil
from pathlib import Path

import pytest

from tests.support.moving import contents_of, refuses, say, succeeds, with_stored_state
from tests.support.pictures import picture
from tests.support.postgres import query
from tests.support.projects import POEM, Site

pytestmark = pytest.mark.slow


async def test_a_persons_conversation_and_uncommitted_work_go_on_after_migrating(make_cluster, dingtalk, tmp_path):
    (site := Site(tmp_path)).commit({"poem.txt": POEM})
    cluster = make_cluster({"agents": {"main": {"cwd": site.project, "workspace": None, "env": site.environment}}})
    node, chat = await cluster.make("a", {"database": None, "shared_dir": None, "node": None}), dingtalk.dm("ann")
    await node.start()
    await chat.rich_text("quokka <<tool Edit>><<write notes.txt mine>><<say Done.>>", picture())
    await chat.next_message()
    old = Path(cluster.agent.records("new")[-1]["cwd"])
    (old.parent / "home/link").symlink_to(site.home)
    os.mkfifo(old.parent / "home/pipe")
    await refuses(node, "migrate", saying="database: set it", code=2)
    node.configure({"database": cluster.url, "shared_dir": cluster.shared_dir, "node": "a"})
    await refuses(node, "migrate", saying="stop it first")
    await node.stop()
    await refuses(node, "run", saying="Run `dingbridge migrate`")

    before = contents_of(node.state_dir)
    assert (await succeeds(node, "migrate"))["rows"]["messages"] == 1
    await node.start()
    assert await say(chat, "<<say Again.>>") == "Again."
    new = Path(cluster.agent.records("new")[-1]["cwd"])
    assert new == cluster.shared_dir / old.relative_to(node.state_dir) and not cluster.agent.records("resume")
    assert "quokka" in cluster.agent.prompts[-1]["context"]
    assert (new / "notes.txt").read_text().strip() == "mine" and (new.parent / "home/link").readlink() == site.home
    assert "notes.txt" in await say(chat, "/diff")
    assert str(cluster.shared_dir) in (new / ".git/objects/info/alternates").read_text()
    assert await say(dingtalk.dm("bob"), "<<say Hello.>>") == "Hello."

    assert (await succeeds(node, "export", "c1"))["files"] == 1
    assert sum(row["turns"] for row in await succeeds(node, "usage", "--since", "2020-01-01")) == 3
    assert (await succeeds(node, "trace", "T1"))["state"] == "answered"
    (unpushed,) = [each for each in await succeeds(node, "workspace", "list") if each["owner"]["person"] == "ann"]
    await node.stop()
    assert (await node.cli("workspace", "remove", "--force", unpushed["key"])).code == 0 and not new.exists()
    assert contents_of(node.state_dir) == before
    await refuses(node, "migrate", saying="has a state already")


async def test_a_failed_migration_of_the_first_format_can_be_run_again(make_cluster, dingtalk):
    cluster = make_cluster()
    node = await with_stored_state(cluster, 1)
    before, early = contents_of(node.state_dir), (await cluster.add("b"))["b"]
    await refuses(node, "migrate", saying="running on the database: b")
    await early.stop()
    query(
        cluster.url,
        """CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'at the last step'; END $$;
        CREATE TRIGGER fail BEFORE INSERT ON notes FOR EACH ROW WHEN (NEW.key = 'files') EXECUTE FUNCTION fail()""",
    )
    await refuses(node, "migrate", saying="at the last step")
    await refuses(early, "run", saying="did not finish")
    query(cluster.url, "DROP TRIGGER fail ON notes")
    await succeeds(node, "migrate")
    assert contents_of(node.state_dir) == before
    assert contents_of(cluster.shared_dir / "media") == contents_of(node.state_dir / "media")
    await early.start()
    assert (await dingtalk.dm("user001").next_message()).text == "The unsent answer"


async def test_a_start_needs_the_folder_that_goes_with_the_database(make_cluster, postgres):
    cluster = make_cluster()
    node, shared = await with_stored_state(cluster), cluster.shared_dir
    await succeeds(node, "migrate")
    shared.rename(unmounted := shared.with_name("unmounted"))
    shared.mkdir()
    for words in (["run"], ["backup", "backup.tar.gz"]):
        await refuses(node, *words, saying="Mount that storage")
    assert not any(shared.iterdir())
    unmounted.replace(shared)
    (shared / "media/c900").mkdir()
    await refuses(node, "run", saying=f"older than {shared}/media/c900")
    node.configure({"database": postgres.new_database()})
    await refuses(node, "migrate", saying="holds the files of another state")
    shutil.rmtree(node.state_dir)
    await refuses(node, "run", saying="holds earlier conversations")


async def test_one_node_can_keep_its_files_in_its_state_dir(make_cluster, dingtalk):
    node = await with_stored_state(make_cluster({"shared_dir": None}))
    await succeeds(node, "migrate")
    (node.state_dir / "media/c2").mkdir()  # Newer than SQLite's file, which no longer matters.
    query(node.config["database"], "SELECT setval('conversations_id_seq', 50)")
    await node.start()
    assert (await dingtalk.dm("user001").next_message()).text == "The unsent answer"


async def test_nodes_start_together_and_the_marks_of_killed_runs_are_cleared(make_cluster):
    cluster = make_cluster()
    a, b = await cluster.make("a"), await cluster.make("b")
    await asyncio.gather(a.start(), b.start())
    await cluster.settled()
    await a.kill()
    query(cluster.url, "UPDATE nodes SET lease = '0' WHERE name = 'a'")
    marks = cluster.shared_dir / "nodes"
    for name in ("long-gone", "starting"):
        (marks / name).write_text("c")
    os.utime(marks / "long-gone", (0, 0))
    await a.start()
    runs = {run for (run,) in query(cluster.url, "SELECT run FROM nodes")}
    assert {mark.name for mark in marks.iterdir() if "database" not in mark.name} == {*runs, "starting"}
