"""What the core and the console, which is the operator's pages, ask of each other."""

import asyncio
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Protocol

from aiohttp import web

from bridge.channel.host import Host, LiveTurn
from bridge.channel.signing import Signer
from bridge.model import Chat, Json, Sender
from bridge.settings import ChannelSettings


class ConsoleHost(Host, Protocol):
    @property
    def channels(self) -> Mapping[str, ChannelSettings]:
        """The settings of each running channel."""

    @property
    def signer(self) -> Signer: ...

    async def open_conversation(self, channel: str, chat: Chat, sender: Sender) -> int:
        """The id of the conversation that this sender's next message in this chat will join."""

    async def delete_conversation(self, conversation_id: int) -> bool:
        """Stops its turns and removes it with its files. False if there is none."""

    def live_turn(self, conversation_id: int) -> LiveTurn | None:
        """None while its turn still waits for the agent."""

    def watch(self, conversation_id: int | None) -> AbstractContextManager[asyncio.Event]:
        """An event set whenever that conversation changes, streamed text included. The watcher clears it.

        With None, whenever something is stored about any conversation.
        """

    async def status(self) -> Json:
        """What `channel status --json` prints."""


class Console(Protocol):
    """Pages on the bridge's HTTP port, registered under the entry point group `dingbridge.console`.

    The server has refused foreign `Host` headers already, and sets `request["has_token"]` to whether the request
    bears `[http] token` and `request["secure"]` to whether it came by way of an https `public_url`.
    """

    def __init__(self, host: ConsoleHost) -> None: ...

    def mount(self, app: web.Application) -> None: ...

    def login_path(self) -> str:
        """The path of a new one-time login link."""

    def share_path(self, conversation_id: int) -> str:
        """The path of an expiring, read-only link to one conversation."""

    def conversations_on_disk(self) -> list[int]:
        """Those for which it keeps files of its own. Blocks."""

    def remove_files(self, conversation_id: int) -> None:
        """Removes its own files of a conversation that was deleted. Blocks."""
