"""Short-lived messages between nodes, over LISTEN and NOTIFY. One that is sent while a node reconnects is lost."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress

import psycopg

from bridge.model import Json
from bridge.store.connection import Connection
from bridge.store.postgres.connection import connection_options
from bridge.store.postgres.engine import PostgresEngine
from bridge.store.postgres.lease import connection_name

# A notification holds under 8000 bytes. Those of one transaction arrive together and in order.
_PIECE = 7900
_PAUSE = 0.1


def notify(db: Connection, engine: PostgresEngine, topic: str, **fields: object) -> None:
    """It goes out when the transaction commits. Each piece begins with the number of those that follow it."""
    text = json.dumps({"topic": topic, "sender": engine.lease.run, **fields})
    pieces = [text[start : start + _PIECE] for start in range(0, len(text), _PIECE)]
    numbered = [f"{len(pieces) - count} {piece}" for count, piece in enumerate(pieces, 1)]
    db.execute("SELECT pg_notify(?, piece) FROM unnest(?::text[]) piece", (engine.notifications, numbered))


async def listen(engine: PostgresEngine, on_message: Callable[[Json], None], on_listening: Callable[[], None]) -> None:
    """Runs until cancelled. It passes on what the other nodes send."""
    run = engine.lease.run
    while True:
        with suppress(psycopg.Error):
            options = connection_options(engine.url, connection_name(run))
            connection = await psycopg.AsyncConnection.connect(**options)
            try:
                await connection.execute(f"LISTEN {engine.notifications}".encode())
                on_listening()
                pieces = []
                async for notification in connection.notifies():
                    following, _, piece = notification.payload.partition(" ")
                    pieces.append(piece)
                    if following == "0":
                        message, pieces = json.loads("".join(pieces)), []
                        if message["sender"] != run and message.get("to", run) == run:
                            on_message(message)
            finally:
                await connection.close()
        await asyncio.sleep(_PAUSE)
