"""Shows a turn under way in a streamed message, a bubble.

The turn's next text ends the bubble and takes its place, be it the answer, a request or a notice. If the turn goes on
after that, a new bubble opens below. So the chat reads in order, and no bubble is left over.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from adapters.wecom import markdown
from adapters.wecom.bubbles import Bubble, Bubbles
from adapters.wecom.cards import AskCards
from adapters.wecom.replies import Replies
from adapters.wecom.robot import Robot
from adapters.wecom.texts import say
from bridge.channel.host import AskOutcome, Host, LiveTurn
from bridge.kit.backoff import Backoff
from bridge.kit.faults import ApiError
from bridge.kit.markdown.previews import preview
from bridge.kit.markdown.rendering import render
from bridge.kit.updates import LiveUpdates
from bridge.model import Reply, TurnState
from bridge.tasks import Tasks

# A little less than a bubble's lifetime, so that it can still be ended with a word of explanation.
LONGEST_LIVE = 330
_MOST_REFRESHES = 100
_PREVIEW_BYTES = 18_000


@dataclass(frozen=True, slots=True)
class ProgressContext:
    """What all turns of a channel share."""

    host: Host
    robot: Robot
    bubbles: Bubbles
    replies: Replies
    cards: AskCards
    tasks: Tasks


class TurnProgress:
    def __init__(self, context: ProgressContext, turn: LiveTurn) -> None:
        self._context = context
        self._turn = turn
        self._asks: set[str] = set()
        self._shown = ""
        self._deadline: asyncio.Timeout
        self._is_live = context.robot.settings.reply == "live" and bool(turn.envelope.route.get("req_id"))
        self._updates = LiveUpdates(self._snapshot, self._show)
        self._streaming = context.tasks.spawn(self._stream())
        self.changed()

    def changed(self) -> None:
        self._updates.changed()

    def settled(self, ask_id: str, outcome: AskOutcome) -> None:
        self._asks.discard(ask_id)
        self._context.cards.forget(ask_id)
        self.changed()

    async def take(self, reply: Reply) -> str:
        """No refresh may follow the reply into its bubble. Only a later change opens the next one."""
        context = self._context
        self._streaming.cancel()
        self._updates, self._shown = LiveUpdates(self._snapshot, self._show), ""
        try:
            receipt = await context.replies.deliver(reply)
        finally:
            self._streaming = context.tasks.spawn(self._stream())
        # The buttons come only once the request is in the chat, so that nobody can approve it unseen.
        if (ask := reply.ask) and ask in self._turn.asks and (card := context.cards.offer(reply, ask)):
            self._asks.add(ask.id)
            context.tasks.spawn(context.cards.send(reply, card))
        return receipt

    async def close(self, state: TurnState) -> None:
        self._is_live = False
        self._streaming.cancel()
        for ask_id in self._asks:
            self._context.cards.forget(ask_id)
        await self._finish(state.value)

    async def _stream(self) -> None:
        if not self._is_live:
            return
        bubble, interval = self._context.bubbles.of(self._turn.id), self._context.robot.settings.live_interval
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as self._deadline:
                if bubble:
                    self._end_in_time(bubble)
                await self._updates.run("", Backoff(interval, interval * 5, factor=1.25), _MOST_REFRESHES)
                await asyncio.Future()  # The refreshes have stopped, but the bubble must still be ended in time.
        self._is_live = False
        await self._finish("continues")

    def _end_in_time(self, bubble: Bubble) -> None:
        self._deadline.reschedule(asyncio.get_running_loop().time() + bubble.opened_at + LONGEST_LIVE - time.time())

    async def _show(self, content: str) -> None:
        context, envelope = self._context, self._turn.envelope
        await context.robot.connection()
        await context.replies.wait_to_refresh(envelope.chat.id)
        bubbles, turn_id = context.bubbles, self._turn.id
        bubble = bubbles.of(turn_id) or bubbles.open(turn_id, envelope.chat.id, envelope.route.get("req_id", ""))
        self._end_in_time(bubble)
        await context.replies.refresh(bubble, content)
        self._shown = content

    async def _finish(self, text_key: str) -> None:
        with suppress(ApiError):
            await self._context.replies.finish(self._turn.id, say(self._context.host.language, text_key))

    def _snapshot(self) -> str:
        """Nothing changes while a request is open, so that no bubble pushes it out of sight."""
        turn, tables = self._turn, self._context.robot.settings.tables
        if turn.asks:
            return self._shown
        split = partial(markdown.split, markdown=True, tables=tables, limit=_PREVIEW_BYTES)
        shown = preview(turn.text(), turn.activity, _PREVIEW_BYTES, split, partial(render, tables=tables))
        return shown or say(self._context.host.language, "working")
