"""A durable key-value space for state that needs no table of its own."""

import json
from typing import Any

from bridge.store.database import Database

PUT_NOTE = "INSERT INTO notes VALUES (?, ?, ?) ON CONFLICT (scope, key) DO UPDATE SET value = excluded.value"


class Notes:
    """Values are JSON. Writes raise `StoreError` when the disk refuses them."""

    def __init__(self, database: Database, scope: str) -> None:
        self._database = database
        self._scope = scope

    async def all(self) -> dict[str, Any]:
        query = "SELECT key, value FROM notes WHERE scope = ? ORDER BY key"
        rows = await self._database.read(lambda db: db.execute(query, (self._scope,)).fetchall())
        return {key: json.loads(value) for key, value in rows}

    async def put(self, key: str, value: object) -> None:
        row = (self._scope, key, json.dumps(value))
        await self._database.write(lambda db: db.execute(PUT_NOTE, row).rowcount)

    async def delete(self, key: str) -> None:
        row = (self._scope, key)
        await self._database.write(lambda db: db.execute("DELETE FROM notes WHERE scope = ? AND key = ?", row).rowcount)
