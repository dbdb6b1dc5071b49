"""Listens on loopback for the relays that agents start, and binds each to the conversation of its token."""

import asyncio
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from weakref import WeakValueDictionary

from bridge.agents.events import AgentError
from bridge.agents.protocol import ToolServer
from bridge.agents.tools.connection import LINE_BYTES, McpConnection
from bridge.agents.tools.relay import relay_server
from bridge.agents.tools.tool import Tool
from bridge.tasks import Tasks

TOKEN_WAIT = 5
# At either limit the oldest connection gives way, so that stale ones never keep a new session from its tools.
UNIDENTIFIED_CONNECTIONS = 64
CONNECTIONS_PER_CONVERSATION = 8
_TOKEN_BYTES = 32


@dataclass(slots=True, weakref_slot=True)
class _Grant:
    conversation_id: int
    token: str = field(default_factory=lambda: secrets.token_hex(_TOKEN_BYTES), repr=False)
    connections: list[asyncio.StreamWriter] = field(default_factory=list)
    listed: asyncio.Event = field(default_factory=asyncio.Event)


class ToolHost:
    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = {tool.name: tool for tool in tools}
        # Weak, so that a conversation with no session and no relay takes no memory.
        self._by_conversation: WeakValueDictionary[int, _Grant] = WeakValueDictionary()
        self._by_token: WeakValueDictionary[bytes, _Grant] = WeakValueDictionary()
        self._unidentified: list[asyncio.StreamWriter] = []
        self._server: asyncio.Server | None = None
        self._opening = asyncio.Lock()
        self._closed = False
        self._tasks = Tasks()

    async def server_for(self, conversation_id: int) -> ToolServer:
        """The same for as long as anyone holds it, or until `forget`. The first call opens the port."""
        async with self._opening:
            if self._closed:
                raise AgentError("unavailable", "the bridge is stopping")
            self._server = self._server or await asyncio.start_server(self._accept, "127.0.0.1", 0, limit=LINE_BYTES)
        grant = self._by_conversation.setdefault(conversation_id, _Grant(conversation_id))
        self._by_token[f"{grant.token}\n".encode()] = grant
        port = self._server.sockets[0].getsockname()[1]
        return replace(relay_server(port, grant.token, tuple(self._tools), grant.listed), grant=grant)

    def forget(self, conversation_id: int) -> None:
        """Its token stops working and its relays end. A session that is still live has no tools until it is resumed."""
        if grant := self._by_conversation.pop(conversation_id, None):
            del self._by_token[f"{grant.token}\n".encode()]
            for writer in grant.connections:
                writer.transport.abort()

    async def close(self) -> None:
        async with self._opening:
            self._closed = True
            if self._server:
                self._server.close()
        await self._tasks.close()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._tasks.spawn(self._serve(reader, writer), detached=True).add_done_callback(
            lambda _: writer.transport.abort()
        )

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if grant := await self._identify(reader, writer):
            _admit(writer, grant.connections, CONNECTIONS_PER_CONVERSATION)
            try:
                await McpConnection(self._tools, grant.conversation_id, writer, grant.listed).serve(reader)
            finally:
                grant.connections.remove(writer)
                if not grant.connections:
                    grant.listed.clear()

    async def _identify(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> _Grant | None:
        _admit(writer, self._unidentified, UNIDENTIFIED_CONNECTIONS)
        try:
            with suppress(asyncio.IncompleteReadError, OSError):
                async with asyncio.timeout(TOKEN_WAIT):
                    return self._by_token.get(await reader.readexactly(2 * _TOKEN_BYTES + 1))
            return None
        finally:
            self._unidentified.remove(writer)


def _admit(writer: asyncio.StreamWriter, connections: list[asyncio.StreamWriter], limit: int) -> None:
    connections.append(writer)
    for oldest in connections[:-limit]:
        oldest.transport.abort()
