"""What the tests of migrating, restoring and starting on PostgreSQL share."""

import shutil
from pathlib import Path

from tests.support.postgres import PASSWORD

STATES = Path(__file__).parents[1] / "states"


async def say(chat, text):
    await chat.text(text)
    return (await chat.next_message()).text


async def succeeds(node, *words):
    done = await node.cli(*words, "--json")
    assert done.code == 0, done.stderr
    return done.json()


async def refuses(node, *words, saying, code=1):
    done = await node.cli(*words, timeout=30)
    assert (done.code, done.stderr.count("\n")) == (code, 1), done.stderr
    assert saying in done.stderr and PASSWORD[:12] not in done.stdout + done.stderr


async def with_stored_state(cluster, version=2, overrides=None):
    """A node that has `database` newly set, and a SQLite state."""
    node = await cluster.make("a", overrides)
    shutil.copytree(STATES / str(version), node.state_dir)
    return node


def contents_of(folder):
    """Without the empty WAL and its index, which reading a database leaves."""
    paths = [path for path in folder.rglob("*") if not path.name.endswith(("-wal", "-shm"))]
    return {path.relative_to(folder): path.is_file() and not path.is_symlink() and path.read_bytes() for path in paths}
