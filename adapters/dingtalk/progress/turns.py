"""Ties reactions and cards to the turns under way, and routes replies and presses to them."""

from collections.abc import Awaitable, Callable

from adapters.dingtalk.progress import wire
from adapters.dingtalk.progress.answer_card import AnswerCard
from adapters.dingtalk.progress.ask_card import AskCard
from adapters.dingtalk.progress.context import ProgressContext
from adapters.dingtalk.progress.reaction import Reaction
from adapters.dingtalk.settings import DingTalkSettings
from bridge.channel.host import AskOutcome, LiveTurn
from bridge.model import Ask, Json, Reply, Sender, TurnState

Send = Callable[[Reply], Awaitable[str]]


class TurnProgress:
    def __init__(
        self,
        context: ProgressContext,
        turn: LiveTurn,
        settings: DingTalkSettings,
        send: Send,
        on_close: Callable[[], object],
    ) -> None:
        self._context = context
        self._turn = turn
        self._send = send
        self._on_close = on_close
        envelope = turn.envelope
        self._asker = Sender(envelope.route.get("staff_id", ""), envelope.sender.name)
        self._wants_cards = settings.reply == "card" and bool(envelope.chat.is_group or self._asker.id)
        self._card = AnswerCard(context, turn, self._asker) if self._may_open_card else None
        self._asks: dict[str, AskCard] = {}
        reacts = settings.reactions and envelope.route.get("message_id") and context.allows(context.reactions)
        self._reaction = Reaction(context, envelope, settings.reaction_delay) if reacts else None

    def changed(self) -> None:
        if self._card:
            self._card.changed()

    def settled(self, ask_id: str, outcome: AskOutcome) -> None:
        if card := self._asks.pop(ask_id, None):
            card.settled(outcome)
        self.changed()

    async def close(self, state: TurnState) -> None:
        """Clears up in the background, so that the conversation's next turn does not wait for DingTalk."""
        self._on_close()
        for ask_id in list(self._asks):
            self.settled(ask_id, "cancelled")
        if self._reaction:
            self._reaction.remove()
        if self._card:
            self._context.tasks.spawn(self._card.close(state.value))

    async def take(self, reply: Reply) -> str | None:
        """The receipt if the reply is now in the chat, or None to leave it to `send`. May raise `SendError`."""
        if ask := reply.ask:
            self.changed()
            if reply.whole and self._needs_form(ask):
                return await self._send_with_form(reply, ask)
        elif self._card and reply.kind == "answer" and not reply.file:
            return await self._card.finish(reply.text, whole=reply.whole)
        return None

    def card(self, card_id: str) -> AnswerCard | AskCard | None:
        return next((card for card in (self._card, *self._asks.values()) if card and card.id == card_id), None)

    def _needs_form(self, ask: Ask) -> bool:
        is_open = any(each.id == ask.id for each in self._turn.asks)
        return is_open and bool(ask.choices) and ask.id not in self._asks and self._may_open_card

    async def _send_with_form(self, reply: Reply, ask: Ask) -> str:
        """The form opens only once the request has reached the chat, so that nobody can approve it unseen."""
        receipt = await self._send(reply)
        if self._needs_form(ask):
            card = self._asks[ask.id] = AskCard(self._context, reply, ask, self._asker)
            await card.receipt()
        return receipt

    @property
    def _may_open_card(self) -> bool:
        return self._wants_cards and self._context.allows(self._context.cards)


class OpenTurns:
    def __init__(self, context: ProgressContext, send: Send) -> None:
        self._send = send
        self._context = context
        self._turns: dict[int | None, TurnProgress] = {}
        self._topic = f"dingtalk/{context.channel}/press"
        context.host.nodes.answer(self._topic, self._pressed_here)

    def follow(self, turn: LiveTurn, settings: DingTalkSettings) -> TurnProgress:
        self._turns[turn.id] = TurnProgress(
            self._context, turn, settings, self._send, lambda: self._turns.pop(turn.id, None)
        )
        return self._turns[turn.id]

    async def close(self) -> None:
        for progress in list(self._turns.values()):
            await progress.close(TurnState.INTERRUPTED)
        await self._context.close()

    async def pressed(self, data: str) -> Json:
        """Answers a press with no call to DingTalk, which allows only two seconds. Any node may show the card."""
        self._context.allowances.spent("messages")
        if (answer := await self._pressed_here(data)) is None:
            answer = await self._context.host.nodes.ask(self._topic, data)
        return answer or {}

    async def _pressed_here(self, data: str) -> Json | None:
        """None if this node does not show the card."""
        press = wire.parse_press(data)
        card = next(filter(None, (progress.card(press.card_id) for progress in self._turns.values())), None)
        return card.pressed(press) if card and press.user else None
