"""What the core and the console, which is the operator's pages, ask of each other."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import date
from pathlib import Path
from typing import Protocol

from aiohttp import web

from bridge.channel.host import Host, Verdict
from bridge.channel.signing import Signer
from bridge.model import Ask, Chat, Json, ScheduleSummary, Sender
from bridge.settings import ChannelSettings
from bridge.store.pairings import Pairing
from bridge.store.usage import UsageRow
from bridge.workspaces.changes import Diff
from bridge.workspaces.inventory import Summary


class NoDiff(Exception):
    """A workspace's changes cannot be read. The message says why, for people."""


class ShownTurn(Protocol):
    """The part of a `LiveTurn` that can also be had from another node."""

    @property
    def id(self) -> int: ...

    @property
    def activity(self) -> str: ...

    @property
    def asks(self) -> Sequence[Ask]: ...

    def text(self) -> str: ...


class ConsoleHost(Host, Protocol):
    @property
    def channels(self) -> Mapping[str, ChannelSettings]:
        """The settings of each running channel."""

    @property
    def signer(self) -> Signer: ...

    @property
    def public_url(self) -> str | None: ...

    @property
    def server_folders(self) -> Sequence[Path]:
        """Where the bridge and its agents keep their files, which is no business of a guest."""

    async def open_conversation(self, channel: str, chat: Chat, sender: Sender) -> int:
        """The id of the conversation that this sender's next message in this chat will join."""

    async def delete_conversation(self, conversation_id: int) -> bool:
        """Stops its turns and removes it with its files. False if there is none."""

    async def live_turn(self, conversation_id: int, *, with_text: bool = True) -> ShownTurn | None:
        """None while its turn still waits for the agent. Without `with_text`, another node sends no text."""

    async def asking_turns(self) -> dict[int, int]:
        """The turns that wait for a person's approval or answer, each with its conversation's id."""

    async def stop_anywhere(self, channel: str, turn_id: int, by: Sender) -> Verdict:
        """As `stop`, on whichever node has the turn."""

    async def decide_anywhere(self, channel: str, ask_id: str, by: Sender, values: Sequence[str]) -> Verdict:
        """As `decide`, on whichever node has the request."""

    def watch(self, conversation_id: int | None) -> AbstractContextManager[asyncio.Event]:
        """An event set whenever that conversation changes, streamed text included. The watcher clears it.

        With None, whenever something is stored about any conversation.
        """

    async def status(self) -> Json:
        """What `channel status --json` prints, with each channel's last message also from before this run."""

    async def usage(self, first_day: date, by: Sequence[str]) -> list[UsageRow]:
        """Sums by any of "day", "person" and "agent"."""

    def access_requests(self) -> list[Pairing]:
        """The open ones, the latest first."""

    async def admit(self, channel: str, code: str, *, with_members: bool) -> bool:
        """Approves a request for access, and tells whoever made it. False if it is not open."""

    def schedules(self) -> list[ScheduleSummary]: ...

    async def cancel_schedule(self, schedule_id: int) -> bool:
        """Ends it, and tells its chat. False if there is none."""

    async def workspaces(self) -> list[Summary]:
        """Looks into each, which takes a while."""

    async def diff(self, key: str) -> Diff | None:
        """A workspace's changes, with secrets masked. None if there is no such workspace. Raises `NoDiff`."""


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
