"""Joining the other nodes. It blocks."""

from pathlib import Path

from bridge.cluster.shared_folder import leave_mark, remove_mark, sharing_problem
from bridge.model import StoreError
from bridge.store.postgres.engine import PostgresEngine
from bridge.store.postgres.lease import Lease
from bridge.store.postgres.nodes import remove_node, running_nodes


def join(url: str, lease: Lease, files_dir: Path, earlier_run: str) -> PostgresEngine:
    """Raises `StoreError`. `earlier_run` is the one that this process has just lost, if any."""
    try:
        files_dir.mkdir(mode=0o700, exist_ok=True)
        files_dir.chmod(0o700)
        leave_mark(files_dir, lease.run)
    except OSError as error:
        raise StoreError(f"shared_dir: cannot use {files_dir}: {error.strerror}") from None
    engine = None
    try:
        engine = PostgresEngine(url, lease, files_dir, earlier_run)
        if problem := sharing_problem(files_dir, engine.read(running_nodes)):
            engine.commit(lambda db: remove_node(db, lease.run))
            raise StoreError(f"shared_dir: {problem}")
    except StoreError:
        remove_mark(files_dir, lease.run)
        if engine:
            engine.close()
        raise
    return engine
