"""Whether a PostgreSQL database and the files belong together, and a copy of that database as SQLite's file."""

from pathlib import Path

from bridge.app.backups.layout import MIGRATING, Storage, last_conversation, newest_media, refuse_unfinished_restore
from bridge.app.backups.waiting_mail import keep_mail
from bridge.cluster.shared_folder import refuse_other_folder
from bridge.model import StoreError
from bridge.store.postgres.connection import PostgresConnection, connected
from bridge.store.postgres.copying import save
from bridge.store.postgres.schema import format_of, has_state
from bridge.texts.operating import phrase


def refuse_mismatched_database(url: str, storage: Storage) -> None:
    """Raises `StoreError` if a node would start without its state, or give a new person an old conversation's files."""
    files_dir = storage.files_dir
    try:
        refuse_unfinished_restore(files_dir)
        newest = newest_media(files_dir)  # Before the database is asked, since other nodes go on meanwhile.
        with connected(url) as db:
            if not has_state(db):
                if last_conversation(storage.state_dir) != 0:
                    raise StoreError(phrase("nodes.not_migrated", folder=storage.state_dir))
                if (files_dir / MIGRATING).exists():
                    raise StoreError(phrase("nodes.half_migrated", folder=files_dir))
                if newest:
                    raise StoreError(phrase("nodes.empty_database", folder=files_dir))
                return
            refuse_other_folder(db, files_dir)
            if newest > db.last_id("conversations"):
                raise StoreError(phrase("nodes.older_database", folder=files_dir, conversation=newest))
    except OSError as error:
        raise StoreError(f"shared_dir: cannot use {files_dir}: {error.strerror}") from None


def copy_snapshot(url: str, files_dir: Path, folder: Path) -> None:
    """Puts a checked copy of one moment in `folder`. Running nodes are not held up."""
    with connected(url, is_patient=True) as db:
        db.begin_reading()
        if not format_of(db):
            raise StoreError("no bridge has run on this database yet")
        refuse_other_folder(db, files_dir)
        copy_with_mail(db, files_dir, folder)


def copy_with_mail(db: PostgresConnection, files_dir: Path, folder: Path) -> set[str]:
    """Returns the bodies of the mail."""
    query = "SELECT channel, body FROM mail JOIN shares ON shares.id = share ORDER BY mail.id"
    mail = [(channel, body) for channel, body in db.execute(query)]
    save(db, folder)
    keep_mail(folder, files_dir, mail)
    return {body for _, body in mail}
