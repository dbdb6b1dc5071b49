"""What `backup`, `restore`, `run` and `doctor` do with good and bad files, starting from a stored state."""

import gzip
import io
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.bridge import DINGBRIDGE, clean_environment

pytestmark = pytest.mark.slow

STORED = Path(__file__).parents[2] / "states/1"
MANIFEST, DATABASE = "dingbridge-backup.json", "dingbridge.db"
CONFIG = """
[agents.main]
type = "acp"
command = ["no-such-agent"]
cwd = "workspace"
sandbox = false
[channels.desk]
type = "web"
agent = "main"
"""
# A new, small parent, because a child's peak memory starts at its parent's.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class Site:
    def __init__(self, folder):
        self.folder, self.state, self.archive = folder, folder / "state", folder / "backup.tar.gz"
        shutil.copytree(STORED, self.state)
        (folder / "workspace").mkdir()
        (folder / "config.toml").write_text(f'[http]\nlisten = "127.0.0.1:0"\n{CONFIG}')

    def cli(self, *words, through=()):
        command = [*through, *DINGBRIDGE, *map(str, words)]
        return subprocess.run(
            command, cwd=self.folder, env=clean_environment(), capture_output=True, text=True, timeout=60
        )

    def refuses(self, *words, saying, through=()):
        result = self.cli(*words, through=through)
        assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
        assert saying in result.stderr

    def database_check(self):
        checks = json.loads(self.cli("doctor", "--json").stdout)["checks"]
        return next(check for check in checks if check["name"] == "database")

    def contents(self):
        """Without the empty WAL and its index, which reading a database leaves."""
        paths = [path for path in self.folder.rglob("*") if not path.name.endswith(("-wal", "-shm"))]
        return {path: path.is_file() and path.read_bytes() for path in paths}


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def packed(*members, manifest=None, database=None):
    """An archive with a manifest and a database, and then these members: names, or links as (name, type)."""
    manifest = json.dumps({"format": 1, "created_at": 1} | (manifest or {})).encode()
    database = (STORED / DATABASE).read_bytes() if database is None else database
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=0) as tar:
        for name, content in [(MANIFEST, manifest), (DATABASE, database), *((each, b"") for each in members)]:
            member = tarfile.TarInfo(name if isinstance(name, str) else name[0])
            member.size = len(content)
            if not isinstance(name, str):
                member.type, member.linkname = name[1], "../../config.toml"
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def with_bytes(content, at, new):
    return content[:at] + new + content[at + len(new) :]


def zeroed_page():
    return with_bytes((STORED / DATABASE).read_bytes(), 4096 * 6, bytes(4096))


def newer_database():
    return with_bytes((STORED / DATABASE).read_bytes(), 60, (999).to_bytes(4))


BAD_ARCHIVES = {
    "text": (lambda: b"hello", "not a dingbridge backup"),
    "another archive": (lambda: gzip.compress(tarfile.TarInfo("notes").tobuf()), "not a dingbridge backup"),
    "cut short": (lambda: packed()[:-5], "is damaged"),
    "changed bytes": (lambda: with_bytes(packed(), 50_000, b"changed"), "is damaged"),
    "newer archive": (lambda: packed(manifest={"format": 2}), "newer dingbridge"),
    "newer database": (lambda: packed(database=newer_database()), "newer dingbridge"),
    "from the future": (lambda: packed(manifest={"created_at": 1e11}), "set the clock"),
    "damaged database": (lambda: packed(database=zeroed_page()), "database"),
    "empty database": (lambda: packed(database=b""), "no database"),
    "parent folder": (lambda: packed("media/../../../outside"), "has no place"),
    "symlink": (lambda: packed(("media", tarfile.SYMTYPE)), "has no place"),
    "hard link": (lambda: packed(("media", tarfile.LNKTYPE)), "has no place"),
    "WAL": (lambda: packed("dingbridge.db-wal"), "has no place"),
    "name twice": (lambda: packed(DATABASE), "is damaged"),
}


@pytest.mark.parametrize("kind", BAD_ARCHIVES)
def test_a_bad_archive_is_refused_and_nothing_changes(site, kind):
    make, reason = BAD_ARCHIVES[kind]
    site.archive.write_bytes(make())
    before = site.contents()
    site.refuses("restore", site.archive, saying=reason)
    assert site.contents() == before


def test_an_absolute_name_is_refused(site):
    site.archive.write_bytes(packed(str(site.folder / "outside")))
    site.refuses("restore", site.archive, saying="has no place")
    assert not (site.folder / "outside").exists()


def test_a_damaged_state_can_be_restored_over_and_every_table_skips_its_ids(site):
    site.archive.write_bytes(packed())
    (site.state / DATABASE).write_bytes(b"garbage" * 1000)
    assert site.cli("restore", site.archive).returncode == 0
    with closing(sqlite3.connect(site.state / DATABASE)) as db:
        skipped = {name for (name,) in db.execute("SELECT name FROM sqlite_sequence WHERE seq > 1e8")}
    assert skipped >= {"conversations", "messages", "attachments", "turns", "outbox"}


def test_a_backup_that_fails_leaves_the_earlier_one_and_nothing_else(site):
    assert site.cli("backup", site.archive).returncode == 0
    (site.state / "media/c1/large").write_bytes(bytes(4_000_000))
    before = site.contents()
    site.refuses("backup", site.archive, saying="too large", through=("sh", "-c", 'ulimit -f 2000; exec "$@"', "sh"))
    site.refuses("backup", "config.toml", saying="only an earlier backup is replaced")
    site.refuses("backup", "state/backup.tar.gz", saying="inside the state")
    site.refuses("backup", "workspace", saying="not a file")
    site.refuses("backup", "nowhere/backup.tar.gz", saying="No such file")
    assert site.contents() == before
    (site.state / DATABASE).write_bytes(zeroed_page())
    site.refuses("backup", site.archive, saying="database")
    assert site.archive.read_bytes() == before[site.archive]
    assert site.database_check()["outcome"] == "fail"


def test_media_behind_a_link_is_saved(site):
    (site.state / "media").rename(site.folder / "other-disk")
    (site.state / "media").symlink_to(site.folder / "other-disk")
    assert site.cli("backup", site.archive).returncode == 0
    shutil.rmtree(site.state)
    assert site.cli("restore", site.archive).returncode == 0
    saved, stored = ({p.name: p.read_bytes() for p in each.glob("media/c1/*")} for each in (site.state, STORED))
    assert saved == stored != {}


def test_memory_does_not_grow_with_the_size_of_the_state(site):
    def peaks():
        measure = (sys.executable, "-c", MEASURE)
        return [int(site.cli(command, site.archive, through=measure).stdout) for command in ("backup", "restore")]

    small = peaks()
    (site.state / "media/c1/large").touch()
    os.truncate(site.state / "media/c1/large", 50_000_000)
    assert all(after < before * 1.3 for before, after in zip(small, peaks(), strict=True))


@pytest.mark.parametrize("loss", ["missing", "no bytes", "no tables"])
def test_a_lost_database_beside_old_media_is_refused(site, loss):
    (site.state / DATABASE).unlink()
    if loss != "missing":
        with closing(sqlite3.connect(site.state / DATABASE)) as db:
            db.execute("VACUUM" if loss == "no tables" else "SELECT 1")
    before = site.contents()
    site.refuses("run", saying="missing or empty")
    assert site.contents() == before
    assert "missing or empty" in site.database_check()["detail"]


def test_a_database_older_than_its_media_is_refused_until_it_is_restored(site):
    (site.state / "media/c77").mkdir()
    (site.state / "media/c77/picture.png").touch()
    site.refuses("run", saying="older than media/c77")
    assert [site.cli(command, site.archive).returncode for command in ("backup", "restore")] == [0, 0]
    assert site.database_check()["outcome"] == "ok"


def test_nothing_runs_on_a_restore_that_was_cut_off(site):
    site.archive.write_bytes(packed())
    (site.state / "restore-unfinished").touch()
    site.refuses("run", saying="did not finish")
    site.refuses("backup", site.archive, saying="did not finish")
    assert site.cli("restore", site.archive).returncode == 0
    assert site.database_check()["outcome"] == "ok"


def test_doctor_accepts_the_oldest_format_and_leaves_it_as_it_is(site):
    assert site.database_check()["outcome"] == "ok"
    assert (site.state / DATABASE).read_bytes() == (STORED / DATABASE).read_bytes()
