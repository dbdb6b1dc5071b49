"""Hands sessions their tool servers, in such a way that no session can use another conversation's."""

from dataclasses import replace
from pathlib import Path

from bridge.agents.protocol import ToolServer
from bridge.model import Json
from bridge.tasks import at_most

_LISTING_WAIT = 3


class ToolServers:
    """OpenCode keeps one server of a name for all sessions in a folder, and the latest replaces the earlier.

    So once a folder's sessions differ in their servers, these are replaced by a program that ends at once.
    """

    def __init__(self, program: str) -> None:
        self._program = program
        self._first: dict[Path, tuple[ToolServer, ...]] = {}
        self._contested: set[Path] = set()

    def reach(self, folder: Path, servers: tuple[ToolServer, ...]) -> bool:
        return bool(servers) and folder not in self._contested

    def would_withhold(self, folder: Path, servers: tuple[ToolServer, ...]) -> bool:
        return bool(servers) and (folder in self._contested or self._first.get(folder, servers) != servers)

    def for_opening(self, folder: Path, servers: tuple[ToolServer, ...]) -> list[Json]:
        if self._program == "OpenCode" and self._first.setdefault(folder, servers) != servers:
            self._contested.add(folder)
        if folder in self._contested:
            servers = tuple(replace(each, command=("/bin/sh", "-c", ":"), env={}) for each in self._first[folder])
        return [
            {
                "name": server.name,
                "command": server.command[0],
                "args": server.command[1:],
                "env": [{"name": name, "value": value} for name, value in server.env.items()],
            }
            for server in servers
        ]

    async def until_listed(self, servers: tuple[ToolServer, ...]) -> None:
        """Qwen Code starts a session's servers in the background, and would send the first prompt without them."""
        if self._program == "qwen-code":
            async with at_most(_LISTING_WAIT):
                for listed in filter(None, (server.listed for server in servers)):
                    await listed.wait()
