"""Joining the other nodes. It blocks."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bridge.cluster.shared_folder import keep_to_folder, leave_mark, remove_mark, remove_old_marks, sharing_problem
from bridge.model import StoreError
from bridge.store.postgres.engine import PostgresEngine
from bridge.store.postgres.lease import Lease
from bridge.store.postgres.nodes import remove_node, running_nodes


def join(url: str, lease: Lease, files_dir: Path, earlier_run: str) -> PostgresEngine:
    """Raises `StoreError`. `earlier_run` is the one that this process has just lost, if any."""
    with _using(files_dir), ExitStack() as on_failure:
        files_dir.mkdir(mode=0o700, exist_ok=True)
        files_dir.chmod(0o700)
        leave_mark(files_dir, lease.run, lease.name)
        on_failure.callback(remove_mark, files_dir, lease.run)
        engine = PostgresEngine(url, lease, files_dir, earlier_run)
        on_failure.callback(engine.close)
        on_failure.callback(engine.commit, lambda db: remove_node(db, lease.run))
        leave_mark(files_dir, lease.run, lease.name)  # If it had to wait, its mark may have been cleared away.
        if problem := sharing_problem(files_dir, lambda: engine.read(running_nodes)):
            raise StoreError(f"shared_dir: {problem}")
        engine.commit(lambda db: keep_to_folder(db, files_dir))
        remove_old_marks(files_dir, lease.name, {node.run for node in engine.read(running_nodes)})
        on_failure.pop_all()
    return engine


@contextmanager
def _using(files_dir: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"shared_dir: cannot use {files_dir}: {error.strerror}") from None
