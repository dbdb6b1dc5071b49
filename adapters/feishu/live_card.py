"""The card that an answer grows in. It is replaced whole, since Feishu ends a streaming card after ten minutes."""

import asyncio
import math
import uuid
from functools import partial

import structlog

from adapters.feishu import content
from adapters.feishu.api import Api
from adapters.feishu.context import ProgressContext
from adapters.feishu.replies import patch_call
from bridge.channel.host import LiveTurn
from bridge.kit.backoff import Backoff
from bridge.kit.calls import Call
from bridge.kit.faults import ApiError
from bridge.kit.markdown.previews import preview
from bridge.kit.updates import LiveUpdates
from bridge.model import Reply

log = structlog.get_logger()

PREVIEW_BYTES = 12_000
# Each wait is this much longer than the last, so that the capped updates last through a long turn.
SLOWING = 1.15


class LiveCard:
    def __init__(self, context: ProgressContext, turn: LiveTurn) -> None:
        self._context = context
        self._turn = turn
        self._key = uuid.uuid4().hex
        self._ended = False
        self._updates = LiveUpdates(self._snapshot, self._show)
        self._message_id = context.tasks.spawn(self._open())
        self._updating = context.tasks.spawn(self._keep_updated())

    def changed(self) -> None:
        self._updates.changed()

    async def finish(self, answer: Reply) -> str | None:
        """Returns the receipt if the card now holds the answer. Otherwise it must go as a message."""
        if not (message_id := await self._end()):
            return None
        if answer.whole:
            try:
                await self._api.call(self._replacement(message_id, content.card_markdown(answer.text)), attempts=2)
            except ApiError as error:
                log.warning("card.failed", channel=self._api.channel, error=str(error))
            else:
                await self._context.cleanups.forget(self._key)
                return message_id
        self._context.tasks.spawn(self._close_with(message_id, "see_below"))
        return None

    async def close(self, text_key: str) -> None:
        if message_id := await self._end():
            await self._close_with(message_id, text_key)

    @property
    def _api(self) -> Api:
        return self._context.api_for(self._turn.envelope.route)

    def _working(self, markdown: str) -> content.Content:
        stop = content.button(self._context.say("stop"), {"stop": str(self._turn.id)})
        return content.card(content.markdown_element(markdown), stop)

    def _replacement(self, message_id: str, markdown: str) -> Call:
        return patch_call(message_id, content.card(content.markdown_element(markdown)))

    async def _open(self) -> str:
        context, asked = self._context, self._turn.envelope
        reply = Reply(self._key, asked.chat, asked.sender, asked.route, "answer")
        try:
            message_id = await context.replies.deliver(self._api, reply, self._working(context.say("working")))
        except ApiError as error:
            log.warning("card.failed", channel=self._api.channel, error=str(error))
            return ""
        await context.cleanups.record(self._key, self._api, [self._replacement(message_id, context.say("interrupted"))])
        return message_id

    async def _keep_updated(self) -> None:
        if await asyncio.shield(self._message_id):
            settings = self._api.settings
            intervals = Backoff(settings.card_interval, math.inf, factor=SLOWING)
            await self._updates.run(self._context.say("working"), intervals, settings.card_updates)

    def _snapshot(self) -> str:
        turn, say = self._turn, self._context.say
        split = partial(content.split, markdown=True, limit=PREVIEW_BYTES)
        activity = say("waiting") if turn.asks else turn.activity
        return preview(turn.text(), activity, PREVIEW_BYTES, split, content.card_markdown) or say("working")

    async def _show(self, markdown: str) -> None:
        await self._api.call(patch_call(self._message_id.result(), self._working(markdown)), attempts=1)

    async def _end(self) -> str:
        """Stops the updates. Only the first caller gets the card's id, and only if there is a card."""
        if self._ended:
            return ""
        self._ended = True
        await self._updates.stop()
        self._updating.cancel()
        return await asyncio.shield(self._message_id)

    async def _close_with(self, message_id: str, text_key: str) -> None:
        closing = [self._replacement(message_id, self._context.say(text_key))]
        await self._context.cleanups.record(self._key, self._api, closing)
        await self._context.cleanups.run(self._key, self._api, closing)
