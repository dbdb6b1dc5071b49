"""Keeping the nodes away while a command replaces the whole state."""

from collections.abc import Iterator
from contextlib import contextmanager

from bridge.model import StoreError
from bridge.store.postgres.connection import PostgresConnection, connected
from bridge.store.postgres.lease import remove_expired
from bridge.store.postgres.nodes import running_nodes
from bridge.store.postgres.schema import make_tables


@contextmanager
def without_nodes(url: str) -> Iterator[PostgresConnection]:
    """A transaction that commits if the block ends well. The tables exist, and a node that starts meanwhile waits."""
    with connected(url, is_patient=True) as db, db.raw.transaction():
        make_tables(db)
        _refuse_running_nodes(db)  # Before the lock too, which would hold them up.
        remove_expired(db)
        db.execute("LOCK TABLE nodes")
        _refuse_running_nodes(db)
        db.execute("DELETE FROM nodes")  # One that was only paused must not wake up and write.
        yield db


def _refuse_running_nodes(db: PostgresConnection) -> None:
    if names := ", ".join(node.name for node in running_nodes(db)):
        raise StoreError(
            f"these nodes are running on the database: {names}. Stop them first; one that was killed counts until "
            "its node_timeout has passed"
        )
