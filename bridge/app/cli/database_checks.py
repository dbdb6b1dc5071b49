"""Doctor's checks of PostgreSQL and of the folder that the nodes share."""

from bridge.app.backups.layout import Storage
from bridge.app.backups.on_postgres import refuse_mismatched_database
from bridge.channel.reports import Check
from bridge.cluster.shared_folder import sharing_problem
from bridge.model import StoreError
from bridge.store.pairings import Pairing, grants
from bridge.store.postgres.connection import PostgresConnection, connected
from bridge.store.postgres.nodes import running_nodes
from bridge.store.postgres.schema import format_of, refuse_other_encoding
from bridge.texts.operating import phrase

_DATABASE, _SHARED = phrase("check.database"), phrase("check.shared")


def check_postgres(url: str, storage: Storage, node: str) -> tuple[list[Check], list[Pairing]]:
    """It changes nothing. Also gives the pairings that are granted."""
    try:
        with connected(url) as db:
            refuse_other_encoding(db)
            found, version = format_of(db), db.raw.info.server_version // 10_000
            detail = phrase("nodes.sound_database" if found else "nodes.no_tables", version=version, format=found)
            checks = [Check(_DATABASE, "ok", detail), *_check_password(db), _check_files(url, storage)]
            return [*checks, _check_sharing(db, storage, node)], grants(db) if found else []
    except StoreError as error:
        return [Check(_DATABASE, "fail", error.args[0], phrase("nodes.check_database"))], []


def _check_password(db: PostgresConnection) -> list[Check]:
    """A sandbox shares this machine's network, and does not show the server's socket or a client's key."""
    info = db.raw.info
    if db.raw.pgconn.used_password or info.host.startswith("/") or "sslcert" in info.get_parameters():
        return []
    return [Check(phrase("check.password"), "warn", phrase("nodes.no_password"), phrase("nodes.require_password"))]


def _check_files(url: str, storage: Storage) -> Check:
    try:
        refuse_mismatched_database(url, storage)
    except StoreError as error:
        return Check(phrase("check.files"), "fail", error.args[0])
    return Check(phrase("check.files"), "ok", phrase("nodes.files_match", folder=storage.files_dir))


def _check_sharing(db: PostgresConnection, storage: Storage, node: str) -> Check:
    has_tables = format_of(db)
    if has_tables and (problem := sharing_problem(storage.files_dir, lambda: running_nodes(db))):
        return Check(_SHARED, "fail", problem)
    if has_tables and (others := [each.name for each in running_nodes(db) if each.name != node]):
        return Check(_SHARED, "ok", phrase("nodes.shared", folder=storage.files_dir, nodes=", ".join(others)))
    if storage.files_dir == storage.state_dir:
        return Check(_SHARED, "ok", phrase("nodes.not_shared"))
    return Check(_SHARED, "warn", phrase("nodes.alone", folder=storage.files_dir), phrase("nodes.start_another"))
