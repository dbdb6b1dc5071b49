"""`dingbridge backup` and `restore` on PostgreSQL."""

import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from bridge.cluster.mail import LETTER_JSON, Letter
from bridge.model import Chat, Envelope, Reply, Sender
from tests.support.moving import contents_of, refuses, say, succeeds, with_stored_state
from tests.support.nodes import eventually
from tests.support.pictures import picture
from tests.support.postgres import query

pytestmark = pytest.mark.slow


async def test_a_backup_of_running_nodes_is_restored_in_place_and_into_sqlite(start_nodes, dingtalk, tmp_path):
    cluster = await start_nodes("a", "b")
    (a, b), ann, archive = cluster, dingtalk.dm("ann"), tmp_path / "backup.tar.gz"
    await ann.rich_text("quokka <<say one>>", picture())
    await ann.next_message()
    await eventually(lambda: not query(cluster.url, "SELECT 1 FROM outbox WHERE state != 'sent'"))
    await a.stop()
    await refuses(a, "backup", cluster.shared_dir / "backup.tar.gz", saying="inside the state")
    await succeeds(a, "backup", archive)
    await dingtalk.dm("bob").rich_text("<<say later>>", picture())
    await dingtalk.dm("bob").next_message()
    await refuses(a, "restore", archive, saying="running on the database: b")
    await b.stop()

    (damaged := tmp_path / "damaged").write_bytes(archive.read_bytes()[:-5])
    before = contents_of(cluster.shared_dir)
    await refuses(a, "restore", damaged, saying="is damaged")
    assert contents_of(cluster.shared_dir) == before
    report = await succeeds(a, "restore", archive)
    aside = Path(report["replaced_state"])
    with closing(sqlite3.connect(aside / "dingbridge.db")) as db:
        assert db.execute("SELECT count(*) FROM conversations").fetchone() == (2,)
    assert report["compared"] and (aside / "media/c2").exists() and not (cluster.shared_dir / "media/c2").exists()
    await b.start()
    assert await say(dingtalk.dm("cy"), "<<say new>>") == "new"
    ids = dict(query(cluster.url, "SELECT chat_id, id FROM conversations")).values()
    assert len(ids) == 2 and min(ids) == 1 and max(ids) > 2
    assert (await succeeds(b, "export", "c1"))["files"] == 1
    await b.stop()

    a.configure({"database": None, "shared_dir": None, "node": None})
    await succeeds(a, "restore", archive)
    assert (await succeeds(a, "export", "c1"))["files"] == 1
    await a.start()
    assert await say(ann, "<<say back>>") == "back"


def post(url, name, **content):
    share = "INSERT INTO shares (channel, name) VALUES ('team', %s) RETURNING id"
    ((share_id,),) = query(url, share, (f"dm:{name}",))
    body = LETTER_JSON.dump_json(Letter(time.time(), **content), exclude_defaults=True).decode()
    query(url, "INSERT INTO mail (share, body) VALUES (%s, %s)", (share_id, body))


async def test_mail_between_nodes_is_neither_lost_nor_run_twice(make_cluster, dingtalk, postgres, tmp_path):
    cluster = make_cluster()
    node, archive = await with_stored_state(cluster), tmp_path / "backup.tar.gz"
    await succeeds(node, "migrate")
    ann, bob = dingtalk.dm("ann"), dingtalk.dm("bob")
    post(cluster.url, "ann", message=Envelope("m1", Chat("chat-ann"), Sender("ann"), ("<<say ran>>",)))
    post(cluster.url, "bob", reply=Reply("r1", Chat(""), Sender("bob"), {}, "answer", "from a script"))
    await succeeds(node, "backup", archive)

    in_place = await succeeds(node, "restore", archive)
    assert query(cluster.url, "SELECT count(*) FROM mail") == [(2,)]

    for folder in (cluster.shared_dir, node.state_dir):
        shutil.rmtree(folder)
    node.configure({"database": postgres.new_database()})
    anew = await succeeds(node, "restore", archive)
    assert (anew["unsent_replies"], anew["replaced_state"]) == (in_place["unsent_replies"] + 2, None)
    await node.start()
    assert "send it again" in (await ann.next_message()).text
    assert (await bob.next_message()).text == "from a script"
    assert not cluster.agent.prompts
