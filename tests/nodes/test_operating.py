"""`doctor`, a missing driver, and the shipped example."""

import asyncio
import re
import tomllib
from pathlib import Path

import psycopg
import pytest

from tests.support.moving import refuses, say, with_stored_state
from tests.support.nodes import NODE_TIMEOUT, eventually
from tests.support.postgres import PASSWORD
from tests.support.projects import POEM, Site

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "deploy/nodes"
# Doctor's checks of an agent and a robot take time, and are tested elsewhere.
QUICK = {
    "agents": {"main": {"command": ["no-such-agent"]}},
    "channels": {"team": None, "desk": {"type": "web", "agent": "main"}},
}


async def state_checks(node):
    done = await node.cli("doctor", "--json")
    assert PASSWORD[:12] not in done.stdout + done.stderr
    checks = [check for check in done.json()["checks"] if check["subject"] == "state"]
    return {check["name"]: f"{check['outcome']}: {check['detail']}" for check in checks}


async def test_doctor_says_whether_the_folder_is_shared(make_cluster):
    cluster = make_cluster()
    node = await cluster.make("b", QUICK)
    checks = await state_checks(node)
    assert re.match("ok: PostgreSQL .* no tables yet", checks["database"]) and "database password" not in checks
    assert checks["shared folder"].startswith("warn: no other node")
    await cluster.add("a")
    assert (await state_checks(node))["shared folder"] == f"ok: {cluster.shared_dir} is the same folder on: a"
    (cluster.shared_dir / "nodes").rename(cluster.folder / "unseen")
    assert re.match("fail: .* is not the folder that node a sees", (await state_checks(node))["shared folder"])
    node.configure({"language": "zh"})
    assert "与节点 a 在这个路径看到的不是同一个目录" in (await node.cli("doctor")).stdout


async def test_doctor_finds_what_is_wrong_with_the_database(make_cluster, postgres):
    cluster = make_cluster()
    node = await with_stored_state(cluster, overrides=QUICK)
    postgres.trust(cluster.url)

    def lets_anyone_in():
        with psycopg.connect(cluster.url) as db:
            return not db.pgconn.used_password

    await eventually(lets_anyone_in)
    checks = await state_checks(node)
    assert checks["database password"].startswith("warn") and "dingbridge migrate" in checks["database and files"]
    node.configure({"database": postgres.new_database("ENCODING LATIN1 TEMPLATE template0")})
    assert (await state_checks(node))["database"].startswith("fail: database: its encoding is LATIN1")
    node.configure({"database": postgres.url("postgres").replace("password@", "wrong@")})
    assert re.match("fail: .*password authentication failed", (await state_checks(node))["database"])


async def test_a_missing_driver_is_one_clear_line(make_cluster, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['psycopg'] = None\n")
    node, archive = await with_stored_state(make_cluster(), overrides=QUICK), tmp_path / "backup.tar.gz"
    node.env["PYTHONPATH"] = str(tmp_path)
    with_database = dict(node.config)
    node.configure({"database": None, "shared_dir": None})
    assert (await node.cli("backup", archive)).code == 0
    node.configure(with_database)
    for words in ("run", "migrate", f"backup {archive}", f"restore {archive}", "usage", "trace --last", "export c1"):
        await refuses(node, *words.split(), saying='pip install ".[postgres]"')
    assert "needs a driver" in (await state_checks(node))["database"]


async def test_two_nodes_run_from_the_example(make_cluster, dingtalk, tmp_path):
    """Only its paths, its port and its agent are replaced. The host's name would be the same for both."""
    (site := Site(tmp_path)).commit({"poem.txt": POEM})
    cluster, robot = make_cluster(), dingtalk.robot
    values = {"DATABASE_URL": cluster.url, "DINGTALK_CLIENT_ID": robot.client_id}
    values |= {"DINGTALK_CLIENT_SECRET": robot.client_secret, "OPENAI_API_KEY": "key", "OPENAI_BASE_URL": "unused"}
    secrets = re.sub(r"(?m)^(\w+)=$", lambda found: found[0] + values[found[1]], (EXAMPLE / "bridge.env").read_text())
    for name in "ab":
        node = await cluster.make(name)
        node.config = tomllib.loads((EXAMPLE / "config.toml").read_text())
        assert {"shared_dir", "state_dir"} < node.config.keys()
        (node.folder / ".env").write_text(secrets)
        node.configure(
            {
                "node": name,
                "node_timeout": NODE_TIMEOUT,
                "state_dir": node.state_dir,
                "shared_dir": cluster.shared_dir,
                "http": {"listen": "127.0.0.1:0"},
                "agents": {"main": {"command": cluster.agent.command(), "cwd": site.project, "sandbox": False}},
                "channels": {"team": {"api_url": dingtalk.url, "oapi_url": dingtalk.oapi_url, "allow_users": ["ann"]}},
            }
        )
    await asyncio.gather(*(node.start() for node in cluster))
    await cluster.settled()
    chat = dingtalk.dm("ann")
    assert (await say(chat, "<<tool Edit>><<write notes.txt mine>><<say one>>")).startswith("one")
    owner = cluster.owner_of("dm:ann")
    assert await owner.stop() == 0
    await cluster.say(chat, "/diff", through=cluster.other_than(owner))
    assert "notes.txt" in (await chat.next_message()).text
