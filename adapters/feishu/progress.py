"""Shows that a turn is under way: a reaction on the message, a live card, and buttons on its requests."""

import asyncio
import uuid
from collections.abc import Callable

import structlog

from adapters.feishu import content
from adapters.feishu.api import Api
from adapters.feishu.context import ProgressContext
from adapters.feishu.live_card import LiveCard
from adapters.feishu.replies import patch_call
from adapters.feishu.settings import FeishuSettings
from bridge.channel.host import AskOutcome, LiveTurn
from bridge.kit.calls import Call
from bridge.kit.faults import ApiError, text_at
from bridge.model import Ask, Reply, TurnState
from bridge.tasks import at_most

log = structlog.get_logger()


async def add_reaction(api: Api, message_id: str, emoji: str) -> str:
    """Its id, or nothing if it failed."""
    call = Call("POST", "im/v1/messages/{id}/reactions", {"id": message_id, "reaction_type": {"emoji_type": emoji}})
    try:
        return text_at(await api.call(call, attempts=2), "reaction_id")
    except ApiError as error:
        log.warning("reaction.failed", channel=api.channel, error=str(error))
        return ""


class TurnProgress:
    def __init__(
        self, context: ProgressContext, turn: LiveTurn, settings: FeishuSettings, on_close: Callable[[], object]
    ) -> None:
        self._context = context
        self._turn = turn
        self._on_close = on_close
        self._over = asyncio.Event()
        self._requests: dict[str, tuple[str, str]] = {}  # The message's id and text, by the ask's id
        self._card = LiveCard(context, turn) if settings.reply == "card" else None
        if settings.reactions and not self._card and turn.envelope.route.get("message_id"):
            context.tasks.spawn(self._react(settings.reaction_delay))

    def changed(self) -> None:
        if self._card:
            self._card.changed()

    def settled(self, ask_id: str, outcome: AskOutcome) -> None:
        if closed := self.close_request(ask_id, outcome):
            api = self._context.api_for(self._turn.envelope.route)
            self._context.tasks.spawn(self._context.cleanups.run(ask_id, api, [patch_call(*closed)]))
        self.changed()

    def close_request(self, ask_id: str, outcome: AskOutcome) -> tuple[str, content.Content] | None:
        """The id of the request's message, and the card without buttons that is to replace it. Only once."""
        if ask_id not in self._requests:
            return None
        message_id, text = self._requests.pop(ask_id)
        return message_id, content.card(*map(content.literal_element, (text, self._context.say(f"ask.{outcome}"))))

    async def close(self, state: TurnState) -> None:
        """Clears up in the background, so that the conversation's next turn does not wait for Feishu."""
        self._on_close()
        self._over.set()
        for ask_id in list(self._requests):
            self.settled(ask_id, "cancelled")
        if self._card:
            self._context.tasks.spawn(self._card.close(state.value))

    async def take(self, reply: Reply) -> str | None:
        if ask := reply.ask:
            self.changed()
            if reply.whole and ask.choices and not ask.multiple:
                return await self._send_with_buttons(reply, ask)
        elif self._card and reply.kind == "answer" and not reply.file:
            return await self._card.finish(reply)
        return None

    async def _send_with_buttons(self, reply: Reply, ask: Ask) -> str:
        context = self._context
        try:
            receipt = await context.replies.send(context.api_for(reply.route), reply, content.ask_card(reply.text, ask))
        except ApiError as error:
            raise error.as_send_error() from None
        self._requests[ask.id] = receipt, reply.text
        return receipt

    async def _react(self, delay: float) -> None:
        """The reaction appears only after `delay`, so that a quick turn costs no calls."""
        async with at_most(delay):
            await self._over.wait()
            return
        context, route, key = self._context, self._turn.envelope.route, uuid.uuid4().hex
        api = context.api_for(route)
        if not (reaction := await add_reaction(api, route["message_id"], "Typing")):
            return
        removal = [
            Call(
                "DELETE", "im/v1/messages/{id}/reactions/{reaction}", {"id": route["message_id"], "reaction": reaction}
            )
        ]
        await context.cleanups.record(key, api, removal)
        await self._over.wait()
        await context.cleanups.run(key, context.api_for(route), removal)
