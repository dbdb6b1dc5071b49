"""One request to the console: who makes it, what it asks for, and what its handler may use."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import web

from adapters.console.access import ConsoleAccess
from adapters.console.references import conversation_path, number_in
from adapters.console.refusal import Refusal
from adapters.console.threads import RenderThread
from bridge.channel.console import ConsoleHost
from bridge.records import TOP, Heading, PastTurn, Position

LONGEST_QUERY = 200
_WAIT_PAUSE = 0.02


@dataclass(frozen=True, slots=True)
class RequestContext:
    """A guest is someone who came by a share link. Every address that they load starts with that link, `root`."""

    request: web.Request
    host: ConsoleHost
    access: ConsoleAccess
    renderer: RenderThread

    @property
    def is_guest(self) -> bool:
        return "share" in self.request.match_info

    @property
    def root(self) -> str:
        return f"/shared/{self.request.match_info['share']}" if self.is_guest else ""

    @property
    def conversation_id(self) -> int:
        place = self.request.match_info
        return self.access.shared_conversation(place["share"]) if self.is_guest else number_in(place["conversation"])

    @property
    def web_channels(self) -> list[str]:
        """The channels in which this visitor may write."""
        channels = {} if self.is_guest else self.host.channels
        return [name for name, settings in channels.items() if settings.type == "web"]

    def path_of(self, conversation_id: int) -> str:
        return self.root or conversation_path(conversation_id)

    async def check_access(self) -> None:
        if self.is_guest:
            self.access.shared_conversation(self.request.match_info["share"])
        elif not await self.access.is_operator(self.request):
            raise Refusal(401, "login_needed")

    async def heading(self) -> Heading:
        if not (heading := await self.host.history.heading(self.conversation_id)):
            raise Refusal.not_found()
        return heading

    async def web_heading(self) -> Heading:
        heading = await self.heading()
        if heading.channel not in self.web_channels:
            raise Refusal(403, "read_only")
        return heading

    async def turn(self) -> PastTurn:
        if not (turn := await self.host.history.turn(self.conversation_id, number_in(self.request.match_info["turn"]))):
            raise Refusal.not_found()
        return turn

    @property
    def search(self) -> str:
        return self.request.query.get("q", "").replace("\0", " ").strip()[:LONGEST_QUERY]

    @property
    def filter(self) -> str:
        return self.request.query.get("only", "")

    @property
    def position(self) -> Position:
        if not (after := self.request.query.get("after")):
            return TOP
        at, _, conversation = after.partition("_")
        return Position(_number(at, "after"), int(min(_number(conversation, "after"), 2**62)))

    async def wait_until(self, is_done: Callable[[], Awaitable[object]], timeout: float) -> bool:
        """Waits for `is_done`, checking it whenever the conversation changes. False if the time ran out."""
        with self.host.watch(self.conversation_id) as changed, suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not await is_done():
                    await changed.wait()
                    await asyncio.sleep(_WAIT_PAUSE)
                    changed.clear()
            return True
        return False

    def seconds(self, name: str, default: float) -> float:
        return _number(self.request.query[name], name) if name in self.request.query else default


def _number(text: str, name: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise Refusal(400, "bad_request", f"{name}: not a number")
    return number
