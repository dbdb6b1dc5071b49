"""A real PostgreSQL server in a scratch folder, on loopback, which wants a password."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil
import psycopg
import pytest

from bridge.store.postgres.engine import PostgresEngine
from bridge.store.postgres.lease import Lease

PASSWORD = "the-database/password"
_IN_A_URL = "the-database%2Fpassword"


def _programs():
    """Debian keeps the server's programs off PATH."""
    on_path = [Path(found).resolve().parent] if (found := shutil.which("initdb")) else []
    for folder in (*sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True), *on_path):
        if (folder / "initdb").exists():
            return folder
    pytest.fail("This test needs PostgreSQL's server. Install it with: apt-get install postgresql", pytrace=False)


class Postgres:
    """Its methods block. Unless it `syncs`, what it commits outlives a crash of the server but not of the machine."""

    def __init__(self, *, syncs=False):
        self._syncs = syncs
        self._reused = None
        self._programs = _programs()
        self._folder = Path(tempfile.mkdtemp(prefix="pg-", dir="/tmp"))
        self._as_user = {"user": "nobody"} if os.geteuid() == 0 else {}  # It refuses to run as root.
        self._numbers = itertools.count()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        (self._folder / "password").write_text(PASSWORD)
        if self._as_user:
            shutil.chown(self._folder, "nobody")
        options = ("--username=bridge", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C")
        self._run("initdb", "--pgdata=data", "--no-sync", *options)
        self.start()

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments]
        subprocess.run(command, cwd=self._folder, check=True, stdout=subprocess.DEVNULL, **self._as_user)

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c fsync={self._syncs}"
        self._run("pg_ctl", "start", "--pgdata=data", "--log=log", "--options", options)

    def stop(self, mode="fast"):
        """The mode "immediate" is a crash."""
        self._run("pg_ctl", "stop", "--pgdata=data", f"--mode={mode}")

    def url(self, name, port=None):
        return f"postgresql://bridge:{_IN_A_URL}@127.0.0.1:{port or self.port}/{name}"

    def new_database(self, options=""):
        """The address of an empty one."""
        name = f"test{next(self._numbers)}"
        query(self.url("postgres"), f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def trust(self, url):
        """Soon after, that database lets anyone in with no password."""
        rules = self._folder / "data/pg_hba.conf"
        rules.write_text(f"host {url.rpartition('/')[2]} all 127.0.0.1/32 trust\n{rules.read_text()}")
        self._run("pg_ctl", "reload", "--pgdata=data")

    def emptied_database(self):
        """The same one each time, since hundreds would take gigabytes."""
        self._reused = self._reused or self.new_database()
        others = "FROM pg_stat_activity WHERE datname = current_database() AND pid != pg_backend_pid()"
        query(
            self._reused, f"SELECT pg_terminate_backend(pid) {others}; DROP SCHEMA public CASCADE; CREATE SCHEMA public"
        )
        return self._reused

    def close(self):
        if (pid_file := self._folder / "data/postmaster.pid").exists():
            server = psutil.Process(int(pid_file.read_text().split()[0]))
            server.send_signal(signal.SIGQUIT)
            psutil.wait_procs([server], timeout=1)
        shutil.rmtree(self._folder, ignore_errors=True)


def engine_opener(url, files_dir):
    """Each engine is the same node, started again. No heartbeat renews its lease, so that is long."""
    runs = [""]

    def open_engine():
        runs.append((lease := Lease("test", 3600)).run)
        return PostgresEngine(url, lease, files_dir, earlier_run=runs[-2])

    open_engine.url = url
    return open_engine


def query(url, sql, values=None):
    with psycopg.connect(url, autocommit=True) as db:
        cursor = db.execute(sql, values)
        return cursor.fetchall() if cursor.description is not None else None
