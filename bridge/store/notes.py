"""A durable key-value space for state that needs no table of its own."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from bridge.store.connection import Connection
from bridge.store.database import Database

T = TypeVar("T")

_PUT = "INSERT INTO notes VALUES (?, ?, ?) ON CONFLICT (scope, key) DO UPDATE SET value = excluded.value"


def note(db: Connection, scope: str, key: str) -> Any:
    row = db.execute("SELECT value FROM notes WHERE scope = ? AND key = ?", (scope, key)).fetchone()
    return json.loads(row[0]) if row else None


def put_note(db: Connection, scope: str, key: str, value: object) -> None:
    db.execute(_PUT, (scope, key, json.dumps(value)))


class Notes:
    """Values are JSON. Writes raise `StoreError` when the disk refuses them."""

    def __init__(self, database: Database, scope: str) -> None:
        self._database = database
        self._scope = scope

    async def all(self) -> dict[str, Any]:
        query = "SELECT key, value FROM notes WHERE scope = ? ORDER BY key"
        rows = await self._database.read(lambda db: db.execute(query, (self._scope,)).fetchall())
        return {key: json.loads(value) for key, value in rows}

    async def get(self, key: str) -> Any:
        """None if there is no such note."""
        return await self._database.read(lambda db: note(db, self._scope, key), is_one_query=True)

    async def change(self, key: str, new_value: Callable[[Any], T]) -> T:
        """Replaces a value in one step, even while another node does the same. A missing one is None."""
        lock = """INSERT INTO notes VALUES (?, ?, 'null') ON CONFLICT (scope, key) DO UPDATE SET value = notes.value
            RETURNING value"""

        def change(db: Connection) -> T:
            value = new_value(json.loads(db.execute(lock, (self._scope, key)).fetchone()[0]))
            put_note(db, self._scope, key, value)
            return value

        return await self._database.write(change)

    async def put(self, key: str, value: object) -> None:
        row = (self._scope, key, json.dumps(value))  # Encoded now, since the caller may go on changing it.
        await self._database.write(lambda db: db.execute(_PUT, row).rowcount)

    async def delete(self, key: str) -> None:
        row = (self._scope, key)
        await self._database.write(lambda db: db.execute("DELETE FROM notes WHERE scope = ? AND key = ?", row).rowcount)
