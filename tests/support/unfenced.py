"""`dingbridge` with its fence taken out, to show that the chaos test notices: its lease is never checked or lost."""

from bridge.app.cli import main
from bridge.store.postgres.lease import Lease


def begin(lease, db):
    db.execute("BEGIN")
    db.execute("UPDATE nodes SET commits = commits + 1, renewed_at = clock_timestamp() WHERE run = ?", (lease.run,))


if __name__ == "__main__":
    Lease.begin, Lease.time_left = begin, 3600
    main()
