"""The card that an answer streams into."""

import asyncio
import math
from functools import partial

from adapters.dingtalk import markdown
from adapters.dingtalk.api.client import Api
from adapters.dingtalk.markdown import BYTES_PER_CHARACTER
from adapters.dingtalk.progress import wire
from adapters.dingtalk.progress.context import ProgressContext
from bridge.channel.host import LiveTurn
from bridge.kit.backoff import Backoff
from bridge.kit.calls import Call
from bridge.kit.faults import ApiError
from bridge.kit.markdown.previews import preview
from bridge.kit.markdown.rendering import render
from bridge.kit.updates import LiveUpdates
from bridge.model import Json, Sender

# Cards of about 3000 Chinese characters have been seen to render blank.
CARD_BYTES = 7500
PREVIEW_CHARACTERS = int(CARD_BYTES / BYTES_PER_CHARACTER)
# Creating the card, its last frame and its final update.
FIXED_CALLS = 3
# Each wait is this much longer than the last, so that the capped frames last through a long turn.
SLOWING = 1.25


class AnswerCard:
    def __init__(self, context: ProgressContext, turn: LiveTurn, asker: Sender) -> None:
        self.id = wire.new_id()
        self._context = context
        self._turn = turn
        self._route = turn.envelope.route
        self._settings = self._api.settings
        self._updates = LiveUpdates(self._snapshot, self._show)
        self._ended = False
        self._receipt = context.tasks.spawn(self._open(asker))
        self._streaming = context.tasks.spawn(self._stream())

    def changed(self) -> None:
        self._updates.changed()

    def pressed(self, press: wire.Press) -> Json:
        if wire.STOP not in press.values:
            return {}
        context = self._context
        match context.host.stop(context.channel, self._turn.id, Sender(press.user)):
            case "done":
                return wire.change({"statusLine": context.say("stopping"), "stop_action": "false"})
            case "forbidden":
                return wire.private_change({"statusLine": context.say("forbidden")})
        return {}

    async def finish(self, answer: str, *, whole: bool) -> str | None:
        """Returns the receipt if the card now holds the answer. Otherwise it must go as a message."""
        if not await self._end():
            return None
        context = self._context
        content = render(answer, tables=self._settings.tables)
        if whole and len(content.encode(errors="replace")) <= CARD_BYTES:
            last_frame, update = self._finishing(content)
            await self._try(last_frame, attempts=2)
            if await self._try(update, attempts=2) is None:
                await context.cleanups.forget(self.id)
                return self._receipt.result()
        context.tasks.spawn(self._close_with("see_below"))
        return None

    async def close(self, text_key: str) -> None:
        if await self._end():
            await self._close_with(text_key)

    @property
    def _api(self) -> Api:
        return self._context.api_for(self._route)

    def _finishing(self, content: str) -> tuple[Call, Call]:
        return wire.finish(self.id, self._settings.card_content_key, content)

    async def _open(self, asker: Sender) -> str | None:
        context, api, settings = self._context, self._api, self._settings
        variables = wire.working(settings.card_content_key, context.say("working"))
        robot_code, chat = api.robot_code(self._route), self._turn.envelope.chat
        creation = wire.create(self.id, settings.card_template, variables, robot_code, chat, asker)
        return await context.open_card(api, self.id, creation, self._finishing(context.say("interrupted")))

    async def _end(self) -> bool:
        """Stops streaming. True for the first caller only, and only if there is a card to finish."""
        if self._ended:
            return False
        self._ended = True
        await self._updates.stop()
        self._streaming.cancel()
        return await asyncio.shield(self._receipt) is not None

    async def _close_with(self, text_key: str) -> None:
        await self._context.cleanups.run(self.id, self._api, self._finishing(self._context.say(text_key)))

    async def _stream(self) -> None:
        if await asyncio.shield(self._receipt) is None:
            return
        intervals = Backoff(self._settings.card_interval, math.inf, factor=SLOWING)
        await self._updates.run(self._context.say("working"), intervals, self._settings.card_calls - FIXED_CALLS)

    async def _show(self, content: str) -> None:
        if error := await self._try(wire.frame(self.id, self._settings.card_content_key, content), attempts=1):
            raise error

    def _snapshot(self) -> str | None:
        if not self._context.allows(self._context.cards):
            return None
        turn, tables = self._turn, self._settings.tables
        split = partial(markdown.split, markdown=True, tables=tables, limit=PREVIEW_CHARACTERS)
        activity = self._context.say("waiting") if turn.asks else turn.activity
        shown = preview(turn.text(), activity, PREVIEW_CHARACTERS, split, partial(render, tables=tables))
        return shown or self._context.say("working")

    async def _try(self, call: Call, *, attempts: int) -> ApiError | None:
        try:
            await self._api.call(call, attempts=attempts)
        except ApiError as error:
            self._context.card_failed(self._api, error)
            return error
        self._context.cards.succeeded()
        return None
