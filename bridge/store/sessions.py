"""The sessions that agents have had for each conversation."""

import time
from pathlib import Path

from bridge.store.connection import Connection, Row
from bridge.store.database import Database
from bridge.store.records import SessionRecord


def save_session(db: Connection, conversation_id: int, session: SessionRecord) -> int | None:
    """Returns its row's id, or None if the conversation has been deleted."""
    changing = (
        session.folder and str(session.folder),
        session.is_briefed,
        session.picture_bytes,
        session.picture_blocks,
        session.zoom_bytes,
        session.zoom_blocks,
    )
    if session.id is not None:
        db.execute(
            """UPDATE sessions SET folder = ?, is_briefed = ?, picture_bytes = ?, picture_blocks = ?, zoom_bytes = ?,
            zoom_blocks = ? WHERE id = ?""",
            (*changing, session.id),
        )
        return session.id
    row = db.execute(
        """INSERT INTO sessions
        (folder, is_briefed, picture_bytes, picture_blocks, zoom_bytes, zoom_blocks,
        agent, process_key, agents_id, created_at, conversation_id)
        SELECT ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, id FROM conversations WHERE id = ? RETURNING id""",
        (*changing, session.agent, session.process_key, session.agents_id, time.time(), conversation_id),
    ).fetchone()
    return row[0] if row else None


def move_sessions(db: Connection, old: Path, new: Path) -> None:
    """For workspaces that have moved from the folder `old` to `new`.

    An agent ties a session to its folder, and on resuming might go on working in the old one. So each gets a successor
    that belongs to no process, and the next turn opens a new session with a recap. The old row stays, so that deleting
    the conversation still removes its transcript.
    """
    paths, is_moved = {"old": f"{old}/", "new": f"{new}/"}, "substr(folder, 1, length(:old)) = :old"
    db.execute(
        f"""INSERT INTO sessions
        (conversation_id, agent, agents_id, is_briefed, picture_bytes, picture_blocks, created_at)
        SELECT conversation_id, agent, '', FALSE, 0, 0, :now FROM sessions
        WHERE {is_moved} AND id IN (SELECT max(id) FROM sessions GROUP BY conversation_id, agent)""",
        paths | {"now": time.time()},
    )
    db.execute(f"UPDATE sessions SET folder = :new || substr(folder, length(:old) + 1) WHERE {is_moved}", paths)


def _session_from(row: Row) -> SessionRecord:
    identity = row["id"], row["agent"], row["process_key"], row["agents_id"]
    folder = Path(row["folder"]) if row["folder"] else None
    pictures = row["picture_bytes"], row["picture_blocks"], row["zoom_bytes"], row["zoom_blocks"]
    return SessionRecord(*identity, folder, bool(row["is_briefed"]), *pictures)


class Sessions:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def all_of(self, conversation_id: int) -> list[SessionRecord]:
        """The oldest first."""
        query = "SELECT * FROM sessions WHERE conversation_id = ? ORDER BY id"
        rows = await self._database.read(lambda db: db.execute(query, (conversation_id,)).fetchall(), is_one_query=True)
        return list(map(_session_from, rows))

    async def get(self, session_id: int | None) -> SessionRecord | None:
        query = "SELECT * FROM sessions WHERE id = ?"
        return await self._database.read(lambda db: next(map(_session_from, db.execute(query, (session_id,))), None))

    async def latest(self, conversation_id: int) -> dict[str, SessionRecord]:
        """By the agent's name."""
        return {session.agent: session for session in await self.all_of(conversation_id)}
